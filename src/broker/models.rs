//! A run's calls to its model provider.
//!
//! The real key is added here, and is masked in whatever comes back, since vendors quote a
//! rejected key in their errors.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::Instant;

use self::reply::Reply;
use super::allowlist::{self, Rejected};
use super::http::{Body, error_response, full, read_body, response, too_large};
use super::meter::{Meter, MeteredRequest, Pricing};
use super::monitor::{Cutoff, RunMonitor};
use super::refusals::Refusal;
use super::routes;
use super::tier::Tier;
use crate::base::{clock, text};
use crate::model::config::{Config, Provider};
use crate::model::records::Way;
use crate::store::log::Kind;
use crate::store::secrets::Secret;

/// For a reply that agentlab reads itself.
const MAX_REPLY: usize = 4 << 20;
/// A limit that ends this soon is waited out, since stopping the run would cost it its
/// conversation. Gemini CLI waits only a minute for a reply's headers.
const MAX_LIMIT_WAIT: Duration = Duration::from_secs(45);
const MIN_LIMIT_WAIT: Duration = Duration::from_secs(1);
const MAX_WAITS: usize = 3;

pub struct Models {
    pub config: Arc<Config>,
    pub provider: Provider,
    pub key: Option<Secret>,
    pub meter: Arc<Meter>,
}

/// A request that has passed its checks.
struct ModelCall<'a> {
    route: &'a str,
    headers: &'a HeaderMap,
    body: Bytes,
    /// How many tokens of output it counts as if it is abandoned before any reply.
    assumed_output: u64,
}

/// The fields of a request that its price depends on.
#[derive(Deserialize)]
struct PricedFields {
    model: Option<String>,
    #[serde(alias = "serviceTier")]
    service_tier: Option<String>,
    speed: Option<String>,
    background: Option<bool>,
}

impl Models {
    /// With `has_web`, the request may ask the provider for anything.
    pub async fn answer(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        has_web: bool,
        head: Parts,
        body: Incoming,
    ) -> Response<Body> {
        let Some(route) = routes::allowed(self.provider.api, &head) else {
            let asked = text::short(&format!("{} {}", head.method, head.uri.path()), 200);
            let line = format!("the broker refused {asked}");
            monitor.log.write(Kind::Error, line);
            let message = format!("{asked} is not a model route of {}", self.provider.name);
            return error_response(StatusCode::FORBIDDEN, &message);
        };
        let Some(body) = read_body(body).await else {
            return too_large();
        };
        if !has_web && let Err(rejected) = self.check_allowlist(&route, &body) {
            return deny(monitor, rejected);
        }
        let call = ModelCall {
            route: &route,
            headers: &head.headers,
            body,
            assumed_output: 0,
        };
        self.call(monitor, call).await
    }

    /// A call of agentlab's own, with a reply that is not streamed. `monitor` says why one fails.
    ///
    /// If it is abandoned, it counts as `max_output` tokens of output.
    pub async fn ask(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        route: &str,
        headers: &HeaderMap,
        body: &Value,
        max_output: u64,
    ) -> Option<Value> {
        // Gemini's routes hold the model's name, which could otherwise make one into another.
        let (head, ()) = Request::post(route)
            .body(())
            .unwrap_or_default()
            .into_parts();
        let is_model_route = routes::allowed(self.provider.api, &head).as_deref() == Some(route);
        if !is_model_route || routes::is_free(route) {
            monitor.set_lasting_failure("that cannot be a model's name".into());
            return None;
        }
        let body = Bytes::from(body.to_string());
        if let Err(rejected) = self.check_allowlist(route, &body) {
            deny(monitor, rejected);
            return None;
        }
        let call = ModelCall {
            route,
            headers,
            body,
            assumed_output: max_output,
        };
        let reply = self.call(monitor, call).await;
        if !reply.status().is_success() {
            return None;
        }
        let body = axum::body::Body::new(reply.into_body());
        let bytes = axum::body::to_bytes(body, MAX_REPLY).await.ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Rejects a request that might make the provider reach a host.
    fn check_allowlist(&self, route: &str, body: &[u8]) -> Result<(), Rejected> {
        if let Some(model) = routes::model(route) {
            allowlist::check_model(model)?;
        }
        allowlist::check(self.provider.api, body)
    }

    async fn call(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        mut call: ModelCall<'_>,
    ) -> Response<Body> {
        let fields = match PricedFields::read(&call.body) {
            Ok(fields) => fields,
            Err(message) => return error_response(StatusCode::BAD_REQUEST, &message),
        };
        if call.route == "/v1/chat/completions" {
            call.body = asking_for_usage(call.body);
        }

        let name = &self.provider.name;
        let deadline = Instant::now() + MAX_LIMIT_WAIT;
        let mut waits = 0;
        loop {
            let mut reply = match self.attempt(monitor, &call, &fields).await {
                Ok(reply) => reply,
                Err(failure) => return error_response(failure.status, &failure.message),
            };
            let status = reply.status();
            let headers = reply.headers();
            if status.is_success() {
                monitor.set_failure(format!("{name} had not finished its reply"));
                return response(status, headers, reply.into_body().await);
            }

            let error = reply.read_error().await;
            let refusal = reply.refusal();
            if let Some(Refusal::Limit(Some(reset))) = refusal
                && waits < MAX_WAITS
            {
                let wait =
                    Duration::try_from(clock::now().duration_until(reset)).unwrap_or_default();
                let resume_at = Instant::now() + wait.max(MIN_LIMIT_WAIT);
                if resume_at <= deadline {
                    let seconds = wait.as_secs_f64();
                    let line = format!("{name} is rate limiting; waiting {seconds:.0}s");
                    monitor.log.note(line);
                    tokio::time::sleep_until(resume_at).await;
                    waits += 1;
                    continue;
                }
            }
            reply.report_error(refusal);
            return response(status, headers, full(error));
        }
    }

    /// Sends the request once, if the run may still spend.
    async fn attempt(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        call: &ModelCall<'_>,
        fields: &PricedFields,
    ) -> Result<Reply, NoReply> {
        let mut metered = match self.start_metering(monitor, call, fields) {
            Ok(metered) => metered,
            Err(cutoff) => {
                let message = cutoff.to_string();
                monitor.cut_off(cutoff);
                let status = StatusCode::PAYMENT_REQUIRED;
                return Err(NoReply { status, message });
            }
        };
        let Provider { name, base_url, .. } = &self.provider;
        monitor.set_failure(format!("{name} had not answered"));
        let sent = self.send(call).await;
        let is_accepted = sent.as_ref().is_ok_and(|reply| reply.status().is_success());
        if !is_accepted && let Some(metered) = &mut metered {
            metered.mark_refused();
        }
        match sent {
            Ok(upstream) => Ok(Reply::new(self.clone(), monitor.clone(), upstream, metered)),
            Err(error) => {
                let cause = error.root_cause();
                let message = format!("{name} cannot be reached at {base_url} ({cause})");
                monitor.set_failure(message.clone());
                let status = StatusCode::BAD_GATEWAY;
                Err(NoReply { status, message })
            }
        }
    }

    /// `None`: the route only counts tokens, which is free.
    fn start_metering(
        &self,
        monitor: &RunMonitor,
        call: &ModelCall<'_>,
        fields: &PricedFields,
    ) -> Result<Option<MeteredRequest>, Cutoff> {
        if let Some(cutoff) = monitor.cutoff() {
            return Err(cutoff);
        }
        if routes::is_free(call.route) {
            return Ok(None);
        }
        let model = routes::model(call.route)
            .or(fields.model.as_deref())
            .unwrap_or("(unnamed)");
        let tier = Tier {
            service_tier: fields.service_tier.as_deref(),
            speed: fields.speed.as_deref(),
        };
        let pricing = Pricing {
            config: self.config.clone(),
            provider: self.provider.clone(),
            model: text::short(model, 100),
            factor: tier.requested_factor(self.provider.api),
        };
        let mut metered = self
            .meter
            .start(pricing, call.body.len())
            .map_err(Cutoff::Budget)?;
        metered.assume_output(call.assumed_output);
        Ok(Some(metered))
    }

    async fn send(&self, call: &ModelCall<'_>) -> Result<reqwest::Response> {
        let headers = routes::upstream_headers(self.provider.api, call.headers, self.key.as_ref())?;
        let request = crate::base::http::client()?
            .post(format!("{}{}", self.provider.base_url, call.route))
            .headers(headers)
            .body(call.body.clone());
        Ok(request.send().await?)
    }
}

/// Why the broker answers in the provider's place.
struct NoReply {
    status: StatusCode,
    message: String,
}

impl PricedFields {
    fn read(body: &[u8]) -> Result<Self, String> {
        let fields: Self = serde_json::from_slice(body)
            .map_err(|error| format!("the request cannot be priced: {error}"))?;
        if fields.background == Some(true) {
            return Err("a request in the background cannot be metered".into());
        }
        Ok(fields)
    }
}

/// Records a rejected request, and makes the answer to it.
fn deny(monitor: &RunMonitor, rejected: Rejected) -> Response<Body> {
    let (status, message) = match rejected {
        Rejected::Unreadable(cause) => {
            let message = format!("the request cannot be checked: {cause}");
            (StatusCode::BAD_REQUEST, message)
        }
        Rejected::Unlisted(what) => {
            let why = "it might make the provider reach another host, which needs `web: true`";
            monitor.record_denied(Way::Web, &what, why);
            let message = format!("a request with `{what}` is denied: {why}");
            (StatusCode::FORBIDDEN, message)
        }
    };
    monitor.set_lasting_failure(monitor.log.mask.apply(&message));
    error_response(status, &message)
}

/// A stream of Chat Completions says what it used only if it is asked to.
fn asking_for_usage(body: Bytes) -> Bytes {
    let Ok(mut request) = serde_json::from_slice::<Value>(&body) else {
        return body;
    };
    if request["stream"] != true {
        return body;
    }
    let options = &mut request["stream_options"];
    if !options.is_object() {
        *options = Map::new().into();
    }
    options["include_usage"] = true.into();
    request.to_string().into()
}
