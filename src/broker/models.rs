//! A run's calls to its model provider.
//!
//! The real key is added here, and is masked in whatever comes back, since vendors quote a
//! rejected key in their errors.

mod credentials;
mod errors;
mod reply;
mod waits;

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::credentials::Credentials;
use self::reply::Reply;
use self::waits::Waits;
use super::allowlist::{self, Rejected};
use super::http::{Body, error_response, full, read_body, response, too_large};
use super::meter::{Meter, MeteredRequest, Pricing};
use super::monitor::{Cutoff, RunMonitor};
use super::refusals::Refusal;
use super::routes;
use super::tier::Tier;
use crate::base::text;
use crate::model::config::{Config, Provider};
use crate::model::records::Way;
use crate::store::log::Kind;
use crate::store::secrets::{Secret, Secrets};

/// For a reply that agentlab reads itself.
const MAX_REPLY: usize = 4 << 20;

pub struct Models {
    pub config: Arc<Config>,
    pub provider: Provider,
    pub meter: Arc<Meter>,
    /// The model that the agent does its work with, if that is known.
    pub own_model: Option<String>,
    credentials: Credentials,
    waits: Waits,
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
    /// Fails if a secret that the provider needs is not set.
    pub fn new(
        config: Arc<Config>,
        provider: Provider,
        secrets: &Secrets,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        Ok(Self {
            credentials: Credentials::load(&provider, secrets)?,
            own_model: None,
            waits: Waits::default(),
            config,
            provider,
            meter,
        })
    }

    /// With a key that is not among the secrets, and no other header.
    pub fn with_key(
        config: Arc<Config>,
        provider: Provider,
        key: &Secret,
        meter: Arc<Meter>,
    ) -> Self {
        Self {
            credentials: Credentials::of_key(&provider, key),
            own_model: None,
            waits: Waits::default(),
            config,
            provider,
            meter,
        }
    }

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

    /// A call of agentlab's own. It returns as soon as a successful reply begins, and `monitor` says
    /// why any other fails.
    ///
    /// If it is abandoned, it counts as `max_output` tokens of output.
    pub async fn ask(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        route: &str,
        headers: &HeaderMap,
        body: &Value,
        max_output: u64,
    ) -> Option<Response<axum::body::Body>> {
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
        Some(reply.map(|body| axum::body::Body::new(http_body_util::Limited::new(body, MAX_REPLY))))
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

        loop {
            match self.wait_and_ask(monitor, &call, &fields).await {
                Ok(Some(response)) => return response,
                Ok(None) => {}
                Err(failure) => return error_response(failure.status, &failure.message),
            }
        }
    }

    /// `None`: the provider has refused the call for now, and it is to be made again.
    async fn wait_and_ask(
        self: &Arc<Self>,
        monitor: &Arc<RunMonitor>,
        call: &ModelCall<'_>,
        fields: &PricedFields,
    ) -> Result<Option<Response<Body>>, NoReply> {
        let streak = self.waits.streak(fields.model_for(call.route));
        if let Some(streak) = streak {
            tokio::time::sleep_until(streak.resume_at).await;
        }
        let mut reply = self.attempt(monitor, call, fields).await?;
        let status = reply.status();
        let headers = reply.headers();
        if !status.is_success() {
            let error = reply.read_error().await;
            if reply.schedule_retry().is_some() {
                return Ok(None);
            }
            reply.report_error();
            return Ok(Some(response(status, headers, full(error))));
        }

        let name = &self.provider.name;
        monitor.set_failure(format!("{name} had not finished its reply"));
        if streak.is_some_and(|streak| streak.has_error_in_stream) {
            reply.hold_back().await;
        } else {
            reply.read_start().await;
        }
        if reply.schedule_retry().is_some() {
            return Ok(None);
        }
        Ok(Some(response(status, headers, reply.into_body())))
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
            Ok(upstream) => {
                let model = fields.model_for(call.route);
                Ok(Reply::new(
                    self.clone(),
                    monitor.clone(),
                    model,
                    upstream,
                    metered,
                ))
            }
            Err(error) => {
                let cause = error.root_cause();
                let message = format!("{name} cannot be reached at {base_url} ({cause})");
                let has_an_answer = monitor.taken().has_an_answer;
                // A connection that is dropped later in a run may be the fault of one request.
                if is_failure_to_connect(&error) || !has_an_answer {
                    monitor.set_refusal(Cutoff::Provider(Refusal::Unreachable, message.clone()));
                } else {
                    monitor.set_failure(message.clone());
                }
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
        let tier = Tier {
            service_tier: fields.service_tier.as_deref(),
            speed: fields.speed.as_deref(),
        };
        let pricing = Pricing {
            config: self.config.clone(),
            provider: self.provider.clone(),
            model: text::short(fields.model_for(call.route), 100),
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
        let mut headers = routes::upstream_headers(call.headers);
        self.credentials.add_to(&mut headers)?;
        let request = crate::base::http::client()?
            .post(self.provider.url(call.route))
            .headers(headers)
            .body(call.body.clone());
        Ok(request.send().await?)
    }
}

fn is_failure_to_connect(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<reqwest::Error>();
    error.is_some_and(reqwest::Error::is_connect)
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

    fn model_for<'a>(&'a self, route: &'a str) -> &'a str {
        let named = routes::model(route).or(self.model.as_deref());
        named.unwrap_or("(unnamed)")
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
