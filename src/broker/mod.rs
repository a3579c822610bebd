//! What a run may reach: the model routes of its own provider, and nothing else.
//!
//! The run holds a random token. The real key is added here, on the host, and is masked in whatever
//! comes back, since vendors quote a rejected key in their errors.

mod routes;

use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use crate::documents::config::{Api, Provider};
use crate::pipe::mux;
use crate::pipe::redact::Redactor;
use crate::store::log::Log;
use crate::store::secrets::Secret;
use crate::text;

/// Anthropic's own limit; the others take less.
const MAX_REQUEST: usize = 32 << 20;
/// A shorter key is a placeholder for a local server, and masking it would mangle ordinary words.
const SHORTEST_KEY: usize = 8;

type Body = UnsyncBoxBody<Bytes, reqwest::Error>;

/// One run's access. Its token dies with it.
pub struct Broker {
    provider: Provider,
    key: Option<Secret>,
    token: String,
    log: Log,
    trouble: Mutex<Option<String>>,
}

impl Broker {
    pub fn new(provider: Provider, key: Option<Secret>, log: Log) -> Result<Arc<Self>> {
        let token = format!("agentlab-run-{}", text::random_hex(24)?);
        Ok(Arc::new(Self { provider, key, token, log, trouble: Mutex::default() }))
    }

    pub fn access(&self) -> (Api, &str) {
        (self.provider.api, &self.token)
    }

    /// Why the last model call failed, if it did. It explains a failure better than a CLI's own words.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().ok()?.clone()
    }

    /// Answers connections until the pipe closes. Dropping this cuts every one of them.
    pub async fn serve(self: &Arc<Self>, connections: &mut mux::Incoming) {
        let mut open = JoinSet::new();
        while let Some(connection) = connections.recv().await {
            while open.try_join_next().is_some() {}
            let broker = self.clone();
            let service = hyper::service::service_fn(move |request| {
                let broker = broker.clone();
                async move { Ok::<_, Infallible>(broker.answer(request).await) }
            });
            open.spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(connection), service),
            );
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (request, body) = request.into_parts();
        let Provider { name, api, base_url, .. } = &self.provider;
        // Digests, so that how long the comparison takes says nothing about the token.
        if !routes::credentials(&request)
            .any(|offered| text::digest([offered]) == text::digest([&self.token]))
        {
            return refusal(StatusCode::UNAUTHORIZED, "this is not the token of the run in progress");
        }
        let Some(route) = routes::allowed(*api, &request) else {
            let asked = text::short(&format!("{} {}", request.method, request.uri.path()), 200);
            self.log.write(crate::store::log::Kind::Error, format!("the broker refused {asked}"));
            return refusal(StatusCode::FORBIDDEN, &format!("{asked} is not a model route of {name}"));
        };
        let Ok(body) = Limited::new(body, MAX_REQUEST).collect().await else {
            return refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("a request may be up to {} MiB", MAX_REQUEST >> 20),
            );
        };

        let sent = async {
            let headers = routes::upstream_headers(*api, &request.headers, self.key.as_ref())?;
            let client = CLIENT.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
            anyhow::Ok(
                client
                    .post(format!("{base_url}{route}"))
                    .headers(headers)
                    .body(body.to_bytes())
                    .send()
                    .await?,
            )
        };
        match sent.await {
            Ok(response) => self.pass_on(response),
            Err(error) => {
                let trouble = format!("{name} cannot be reached at {base_url} ({})", error.root_cause());
                self.note(Some(trouble.clone()));
                refusal(StatusCode::BAD_GATEWAY, &trouble)
            }
        }
    }

    fn pass_on(&self, upstream: reqwest::Response) -> Response<Body> {
        let (name, status) = (&self.provider.name, upstream.status());
        let is_key_refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        self.note(match &self.provider.key {
            Some(variable) if is_key_refused => {
                Some(format!("{name} refused the key in {variable} ({status})"))
            }
            _ => (!status.is_success()).then(|| format!("{name} answered {status}")),
        });
        let key = self.key.as_ref().map(|key| key.expose().trim()).filter(|key| key.len() >= SHORTEST_KEY);
        let mut headers = routes::downstream_headers(upstream.headers(), key);
        if is_key_refused {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }

        let mut redactor = Redactor::new(key);
        let chunks = upstream.bytes_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
        let frames = chunks.map_ok(move |chunk| match chunk {
            Some(chunk) => Frame::data(redactor.push(&chunk).into()),
            None => Frame::data(redactor.finish().into()),
        });
        respond(status, headers, BodyExt::boxed_unsync(StreamBody::new(frames)))
    }

    fn note(&self, trouble: Option<String>) {
        if let Ok(mut last) = self.trouble.lock() {
            *last = trouble;
        }
    }
}

/// Shared between runs, so that connections to a provider stay warm.
static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    // A redirect would take the key to another host.
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(20))
        .build()
});

/// In a shape that all three CLIs show to the person.
fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"type": "error", "error": {"type": "agentlab", "code": status.as_u16(), "message": format!("agentlab: {message}")}});
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    respond(status, headers, Full::from(error.to_string()).map_err(|never| match never {}).boxed_unsync())
}

fn respond(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
