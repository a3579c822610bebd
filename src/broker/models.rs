//! A run's calls to its model provider.
//!
//! The real key is added here, and is masked in whatever comes back, since vendors quote a rejected key in
//! their errors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::meter::{Meter, MeteredRequest, Pricing};
use super::notes::{Cutoff, RunMonitor};
use super::reach::{self, Rejected};
use super::refusals::{Refusal, classify};
use super::usage::Scanner;
use super::{Body, boxed, read_whole, refusal, respond, routes, tier, too_large, whole};
use crate::base::{clock, text};
use crate::model::config::{Config, Provider};
use crate::model::records::Way;
use crate::protocol::redact::Redactor;
use crate::store::log::Kind;
use crate::store::secrets::Secret;

const MAX_ERROR: usize = 1 << 20;
const MAX_REPLY: usize = 4 << 20;
/// A limit that ends this soon is waited out, since stopping the run would cost it its conversation.
/// Gemini CLI waits a minute for a reply's headers.
const TIMEOUT: Duration = Duration::from_secs(45);
const MAX_WAITS: usize = 3;

pub struct Models {
    pub config: Arc<Config>,
    pub provider: Provider,
    pub key: Option<Secret>,
    pub meter: Arc<Meter>,
}

/// What a request's price depends on.
#[derive(Deserialize)]
struct Order {
    model: Option<String>,
    #[serde(alias = "serviceTier")]
    service_tier: Option<String>,
    speed: Option<String>,
    background: Option<bool>,
}

/// A reply on its way to the agent.
struct Relay {
    models: Arc<Models>,
    notes: Arc<RunMonitor>,
    upstream: reqwest::Response,
    scanner: Scanner,
    redactor: Redactor,
    tab: Option<MeteredRequest>,
}

impl Models {
    /// With `has_web`, the request may ask the provider for anything.
    pub async fn answer(
        self: &Arc<Self>,
        notes: &Arc<RunMonitor>,
        has_web: bool,
        request: Parts,
        body: Incoming,
    ) -> Response<Body> {
        let Provider { name, api, .. } = &self.provider;
        let Some(route) = routes::allowed(*api, &request) else {
            let asked = text::short(&format!("{} {}", request.method, request.uri.path()), 200);
            notes
                .log
                .write(Kind::Error, format!("the broker refused {asked}"));
            return refusal(
                StatusCode::FORBIDDEN,
                &format!("{asked} is not a model route of {name}"),
            );
        };
        let Some(body) = read_whole(body).await else {
            return too_large();
        };
        if !has_web && let Some(refused) = self.check_reach(notes, &route, &body) {
            return refused;
        }
        self.call(notes, &route, &request.headers, body, 0).await
    }

    /// The refusal, if the request might make the provider reach a host.
    fn check_reach(&self, notes: &RunMonitor, route: &str, body: &[u8]) -> Option<Response<Body>> {
        let checked = reach::check_model(routes::model(route).unwrap_or_default())
            .and_then(|()| reach::check(self.provider.api, body));
        let (status, message) = match checked.err()? {
            Rejected::Unreadable(cause) => (
                StatusCode::BAD_REQUEST,
                format!("the request cannot be checked: {cause}"),
            ),
            Rejected::Unlisted(what) => {
                let why = "it might make the provider reach another host, which needs `web: true`";
                notes.reached(Way::Web, &what, Some(why));
                (
                    StatusCode::FORBIDDEN,
                    format!("a request with `{what}` is denied: {why}"),
                )
            }
        };
        notes.trouble(Some(notes.log.mask.apply(&message).to_string()), true);
        Some(refusal(status, &message))
    }

    /// A call of agentlab's own, with a reply that is not streamed. `notes` say why one fails.
    ///
    /// If it is abandoned, it counts as `longest` tokens of output.
    pub async fn ask(
        self: &Arc<Self>,
        notes: &Arc<RunMonitor>,
        route: &str,
        headers: &HeaderMap,
        body: &Value,
        longest: u64,
    ) -> Option<Value> {
        let (request, ()) = hyper::Request::post(route)
            .body(())
            .unwrap_or_default()
            .into_parts();
        if routes::allowed(self.provider.api, &request).as_deref() != Some(route)
            || routes::is_free(route)
        {
            notes.trouble(Some("that cannot be a model's name".into()), true);
            return None;
        }
        let body = Bytes::from(body.to_string());
        if self.check_reach(notes, route, &body).is_some() {
            return None;
        }
        let reply = self.call(notes, route, headers, body, longest).await;
        let is_success = reply.status().is_success();
        let bytes = axum::body::to_bytes(axum::body::Body::new(reply.into_body()), MAX_REPLY)
            .await
            .ok()?;
        serde_json::from_slice(&bytes).ok().filter(|_| is_success)
    }

    async fn call(
        self: &Arc<Self>,
        notes: &Arc<RunMonitor>,
        route: &str,
        headers: &HeaderMap,
        body: Bytes,
        unseen: u64,
    ) -> Response<Body> {
        let Provider { name, base_url, .. } = &self.provider;
        let order = match serde_json::from_slice::<Order>(&body) {
            Ok(order) if order.background != Some(true) => order,
            Ok(_) => {
                return refusal(
                    StatusCode::BAD_REQUEST,
                    "a request in the background cannot be metered",
                );
            }
            Err(error) => {
                return refusal(
                    StatusCode::BAD_REQUEST,
                    &format!("the request cannot be priced: {error}"),
                );
            }
        };

        let body = if route == "/v1/chat/completions" {
            with_usage(body)
        } else {
            body
        };

        let gives_up = tokio::time::Instant::now() + TIMEOUT;
        for waits in 0.. {
            let mut tab = match self.open_tab(notes, route, &order, body.len()) {
                Ok(tab) => tab,
                Err(cutoff) => {
                    notes.cut_off(cutoff.clone());
                    return refusal(StatusCode::PAYMENT_REQUIRED, &cutoff.to_string());
                }
            };
            tab.iter_mut().for_each(|tab| tab.expect(unseen));
            notes.trouble(Some(format!("{name} had not answered")), false);
            let upstream = self.send(route, headers, body.clone()).await;
            if !upstream
                .as_ref()
                .is_ok_and(|upstream| upstream.status().is_success())
            {
                tab.iter_mut().for_each(MeteredRequest::void);
            }
            let mut relay = match upstream {
                Ok(upstream) => {
                    let redactor = notes.log.mask.redactor();
                    let scanner = Scanner::new(self.provider.api);
                    Relay {
                        models: self.clone(),
                        notes: notes.clone(),
                        upstream,
                        scanner,
                        redactor,
                        tab,
                    }
                }
                Err(error) => {
                    let trouble = format!(
                        "{name} cannot be reached at {base_url} ({})",
                        error.root_cause()
                    );
                    notes.trouble(Some(trouble.clone()), false);
                    return refusal(StatusCode::BAD_GATEWAY, &trouble);
                }
            };
            let status = relay.upstream.status();
            let headers = routes::downstream_headers(relay.upstream.headers(), &notes.log.mask);
            if status.is_success() {
                notes.trouble(Some(format!("{name} had not finished its reply")), false);
                return respond(status, headers, relay.into_body());
            }

            let error = relay.read_error().await;
            let refused = relay.refusal();
            if let Some(Refusal::Limit(Some(reset))) = refused.filter(|_| waits < MAX_WAITS) {
                let wait =
                    Duration::try_from(clock::now().duration_until(reset)).unwrap_or_default();
                let resumes = tokio::time::Instant::now() + wait.max(Duration::from_secs(1));
                if resumes <= gives_up {
                    notes.log.note(format!(
                        "{name} is rate limiting; waiting {:.0}s",
                        wait.as_secs_f64()
                    ));
                    tokio::time::sleep_until(resumes).await;
                    continue;
                }
            }
            relay.note_error(refused);
            return respond(status, headers, whole(error));
        }
        unreachable!("the number of waits is bounded")
    }

    /// `None`: the route only counts tokens, which is free.
    fn open_tab(
        &self,
        notes: &RunMonitor,
        route: &str,
        order: &Order,
        bytes: usize,
    ) -> Result<Option<MeteredRequest>, Cutoff> {
        notes.taken().cutoff.clone().map_or(Ok(()), Err)?;
        if routes::is_free(route) {
            return Ok(None);
        }
        let model = text::short(
            routes::model(route)
                .or(order.model.as_deref())
                .unwrap_or("(unnamed)"),
            100,
        );
        let asked = tier::Tier {
            service_tier: order.service_tier.as_deref(),
            speed: order.speed.as_deref(),
        };
        let factor = asked.requested_factor(self.provider.api);
        let pricing = Pricing {
            config: self.config.clone(),
            provider: self.provider.clone(),
            model,
            factor,
        };
        self.meter
            .open(pricing, bytes)
            .map(Some)
            .map_err(Cutoff::Budget)
    }

    async fn send(
        &self,
        route: &str,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<reqwest::Response> {
        let headers = routes::upstream_headers(self.provider.api, headers, self.key.as_ref())?;
        let client = crate::base::http::client()?;
        Ok(client
            .post(format!("{}{route}", self.provider.base_url))
            .headers(headers)
            .body(body)
            .send()
            .await?)
    }
}

/// A stream of Chat Completions says what it used only if it is asked to.
fn with_usage(body: Bytes) -> Bytes {
    let Some(mut order) = serde_json::from_slice::<Value>(&body)
        .ok()
        .filter(|order| order["stream"] == true)
    else {
        return body;
    };
    let mut options = order["stream_options"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    options.insert("include_usage".into(), true.into());
    order["stream_options"] = options.into();
    order.to_string().into()
}

impl Relay {
    fn into_body(self) -> Body {
        let frames = stream::unfold(Some(self), async |relay| {
            let mut relay = relay?;
            let (name, notes) = (relay.models.provider.name.clone(), relay.notes.clone());
            match relay.next().await {
                Ok(Some(chunk)) => Some((Ok(Frame::data(chunk.into())), Some(relay))),
                Ok(None) => {
                    if relay.scanner.error.is_none() {
                        let is_unreported = relay
                            .tab
                            .as_ref()
                            .is_some_and(MeteredRequest::has_reported_nothing);
                        notes.trouble(
                            is_unreported.then(|| {
                                format!("{name} sent a reply that is not in its API's form")
                            }),
                            false,
                        );
                    }
                    Some((Ok(Frame::data(relay.redactor.finish().into())), None))
                }
                Err(error) => {
                    notes.trouble(Some(format!("{name} cut its reply short")), false);
                    Some((Err(error), None))
                }
            }
        });
        boxed(StreamBody::new(frames))
    }

    /// Counts a chunk before the agent has it, so that the agent's next request meets the true total.
    async fn next(&mut self) -> reqwest::Result<Option<Vec<u8>>> {
        let Some(chunk) = self.upstream.chunk().await? else {
            self.scanner.finish();
            self.count(0);
            return Ok(None);
        };
        self.notes.alive();
        let had_error = self.scanner.error.is_some();
        self.scanner.push(&chunk);
        self.count(chunk.len());
        if self.scanner.error.is_some() && !had_error {
            self.tab.iter_mut().for_each(MeteredRequest::void);
            self.note_error(self.refusal());
        }
        Ok(Some(self.redactor.push(&chunk)))
    }

    fn count(&mut self, new_bytes: usize) {
        if let Some(tab) = &mut self.tab {
            tab.update(self.scanner.reading(), new_bytes);
        }
    }

    async fn read_error(&mut self) -> Vec<u8> {
        let mut error = Vec::new();
        while let (true, Ok(Some(chunk))) = (error.len() < MAX_ERROR, self.upstream.chunk().await) {
            self.scanner.push(&chunk);
            error.extend(self.redactor.push(&chunk));
        }
        [error, self.redactor.finish()].concat()
    }

    fn refusal(&self) -> Option<Refusal> {
        let error = self.scanner.error.as_ref().unwrap_or(&Value::Null);
        classify(
            self.upstream.status(),
            self.upstream.headers(),
            error,
            clock::now(),
        )
    }

    fn note_error(&self, refused: Option<Refusal>) {
        let (Provider { name, key, .. }, status) = (&self.models.provider, self.upstream.status());
        let cause = match (refused, key) {
            (Some(Refusal::Limit(_)), _) => format!("{name}'s usage limit is reached"),
            (Some(Refusal::NoCredit), _) => {
                format!("the {name} account is out of credit or over its quota")
            }
            (Some(Refusal::Key), Some(key)) => {
                format!("{name} refused the key in {key}; `agentlab secret set {key}` replaces it")
            }
            (Some(Refusal::Key), None) => format!("{name} wants a key, and its config names none"),
            (None, _) => {
                let said = self
                    .scanner
                    .error
                    .as_ref()
                    .and_then(|error| error["message"].as_str())
                    .unwrap_or("no reason given");
                let said = self.notes.log.mask.apply(said);
                let status = if status.is_success() {
                    "with an error".into()
                } else {
                    status.as_u16().to_string()
                };
                format!("{name} answered {status} ({})", text::short(&said, 200))
            }
        };
        match refused {
            Some(refused) => self.notes.cut_off(Cutoff::Provider(refused, cause)),
            None => self.notes.trouble(
                Some(cause),
                status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT,
            ),
        }
    }
}
