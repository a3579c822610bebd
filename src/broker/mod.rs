//! What a run may reach: its provider's models, agentlab's tools, what the config grants it, and nothing else.

mod egress;
mod guard;
mod mcp;
mod meter;
mod models;
mod notes;
mod reach;
mod refusals;
mod routes;
mod services;
mod shell;
mod subscription;
mod tier;
mod tools;
mod usage;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
pub use meter::Meter;
pub use models::Models;
pub use notes::{Cutoff, RunMonitor, RunObservations};
#[cfg(feature = "bench")]
pub use reach::passes_the_check_of_reach;
pub use refusals::{FURTHEST_RESET, Refusal};
pub use subscription::Subscription;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::base::text;
use crate::gate::linked::Linked;
use crate::model::config::{Agent, Api, Config};
use crate::model::egress::Grant;
use crate::model::names::TaskId;
use crate::protocol::{GUARD_PATH, SERVICES_PATH, TOOLS_PATH, mux};
use crate::store::log::Log;
use crate::store::secrets::Secrets;

type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;

/// Anthropic's own limit; the others take less.
const MAX_REQUEST: usize = 32 << 20;

/// By default, nothing.
#[derive(Default)]
pub struct Grants {
    pub models: Option<Models>,
    pub egress: Vec<Grant>,
    /// The hosts of its vendor, if it has a login.
    pub login_hosts: Vec<Grant>,
    /// It may ask questions and propose tasks.
    pub has_tools: bool,
    /// Whose services, MCP servers and guards apply.
    pub worker: Option<Worker>,
}

pub struct Worker {
    pub config: Arc<Config>,
    pub linked: Linked,
    pub agent: Agent,
    pub task: TaskId,
    pub secrets: Secrets,
}

/// One run's access. Its token dies with it.
pub struct Broker {
    pub token: String,
    /// A password for the proxy that also opens the hosts of a login. Only the CLI's own process has it.
    pub cli_password: String,
    pub notes: Arc<RunMonitor>,
    models: Option<Arc<Models>>,
    proxy: egress::Proxy,
    worker: Option<Worker>,
    tools: Option<tools::Service<tools::Tools>>,
    servers: HashMap<String, (mcp::Relay, tools::Service<mcp::Relay>)>,
    connections: tokio::sync::Mutex<JoinSet<hyper::Result<()>>>,
    /// Ends the tunnels, which outlive the requests that opened them.
    closed: CancellationToken,
}

impl Broker {
    pub fn new(
        Grants {
            models,
            egress,
            login_hosts,
            has_tools,
            worker,
        }: Grants,
        log: Log,
    ) -> Result<Arc<Self>> {
        let (notes, closed) = (Arc::new(RunMonitor::new(log)), CancellationToken::new());
        let relays = worker.iter().flat_map(|worker| {
            worker
                .agent
                .mcp
                .keys()
                .map(|name| (name, mcp::Relay::new(name, worker, notes.clone())))
        });
        let servers = relays
            .map(|(name, relay)| (format!("/{name}"), (relay.clone(), tools::service(relay))))
            .collect();
        Ok(Arc::new(Self {
            token: format!("agentlab-run-{}", text::random_hex(24)?),
            cli_password: text::random_hex(24)?,
            models: models.map(Arc::new),
            proxy: egress::Proxy {
                granted: egress,
                login_hosts,
                notes: notes.clone(),
                closed: closed.clone(),
                tunnels: Arc::new(tokio::sync::Semaphore::new(egress::MAX_TUNNELS)),
            },
            tools: has_tools.then(|| tools::service(tools::Tools(notes.clone()))),
            connections: tokio::sync::Mutex::default(),
            servers,
            worker,
            notes,
            closed,
        }))
    }

    pub fn api(&self) -> Option<Api> {
        self.models.as_ref().map(|models| models.provider.api)
    }

    /// Answers connections for as long as `work` takes, and then cuts them all.
    ///
    /// Once this returns, all that the run spent has been counted.
    pub async fn during<T>(
        self: &Arc<Self>,
        incoming: &mut mux::Incoming,
        work: impl Future<Output = T>,
    ) -> (T, RunObservations) {
        // These were made before the run.
        while incoming.try_recv().is_ok() {}
        let result = tokio::select! {
            result = work => result,
            never = self.serve(incoming) => match never {},
        };
        self.closed.cancel();
        self.connections.lock().await.shutdown().await;
        self.servers.values().for_each(|(relay, _)| relay.close());
        if let Some(models) = &self.models {
            models.meter.save().await;
        }
        (result, std::mem::take(&mut self.notes.taken()))
    }

    async fn serve(self: &Arc<Self>, incoming: &mut mux::Incoming) -> Infallible {
        let accept = async {
            let mut open = self.connections.lock().await;
            while let Some(connection) = incoming.recv().await {
                while open.try_join_next().is_some() {}
                let broker = self.clone();
                let service = hyper::service::service_fn(move |request| {
                    let broker = broker.clone();
                    async move { Ok::<_, Infallible>(broker.answer(request).await) }
                });
                let mut server = hyper::server::conn::http1::Builder::new();
                // The pipe has room for only so many, so an idle one is closed.
                server
                    .timer(hyper_util::rt::TokioTimer::new())
                    .header_read_timeout(Duration::from_secs(120));
                open.spawn(
                    server
                        .serve_connection(TokioIo::new(connection), service)
                        .with_upgrades(),
                );
            }
        };
        let save = async {
            if let Some(models) = &self.models {
                models.meter.keep_saved().await;
            }
        };
        tokio::join!(accept, save);
        std::future::pending().await
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (request, body) = request.into_parts();
        // Digests, so that how long the comparison takes says nothing about the token.
        let is_token = |offered: &str| text::digest([offered]) == text::digest([&self.token]);
        let has_token = routes::credentials(&request).any(is_token);
        if request.method == Method::CONNECT || request.uri.scheme().is_some() {
            let password = egress::password(&request.headers).unwrap_or_default();
            let is_cli = text::digest([&password]) == text::digest([&self.cli_password]);
            if !is_cli && !has_token && !is_token(&password) {
                return egress::challenge();
            }
            return self
                .proxy
                .answer(Request::from_parts(request, body), is_cli)
                .await;
        }
        let path = request.uri.path().to_owned();
        let service = path
            .strip_prefix(SERVICES_PATH)
            .and_then(|rest| rest.strip_prefix('/')?.split_once('/'));
        match (&self.worker, service, path.strip_prefix(TOOLS_PATH)) {
            // A CLI may keep the token from its hooks, and asking opens nothing.
            (Some(worker), ..) if path == GUARD_PATH => {
                guard::answer(worker, &self.notes, body).await
            }
            (Some(worker), Some((token, rest)), _) if is_token(token) => {
                services::answer(worker, &self.notes, rest, request, body).await
            }
            _ if !has_token => refusal(
                StatusCode::UNAUTHORIZED,
                "this is not the token of the run in progress",
            ),
            (.., Some("")) => match &self.tools {
                Some(tools) => tools
                    .handle(Request::from_parts(request, body))
                    .await
                    .map(boxed),
                None => refusal(StatusCode::FORBIDDEN, "this run has no tools"),
            },
            (.., Some(server)) => match self.servers.get(server) {
                Some((_, service)) => service
                    .handle(Request::from_parts(request, body))
                    .await
                    .map(boxed),
                None => refusal(
                    StatusCode::FORBIDDEN,
                    "this agent's `mcp` does not list that server",
                ),
            },
            _ => match &self.models {
                Some(models) => {
                    let has_web = self.worker.as_ref().is_some_and(|worker| worker.agent.web);
                    models.answer(&self.notes, has_web, request, body).await
                }
                None => refusal(StatusCode::FORBIDDEN, "this agent has no `provider`"),
            },
        }
    }
}

/// `None`: it is too large, or broke off.
async fn read_whole(body: Incoming) -> Option<Bytes> {
    Limited::new(body, MAX_REQUEST)
        .collect()
        .await
        .ok()
        .map(|body| body.to_bytes())
}

fn too_large() -> Response<Body> {
    refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        &format!("a request may be up to {} MiB", MAX_REQUEST >> 20),
    )
}

/// In a shape that all three CLIs show to the person.
fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"type": "agentlab", "code": status.as_u16(), "message": format!("agentlab: {message}")});
    let headers =
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    respond(
        status,
        headers,
        whole(serde_json::json!({"type": "error", "error": error}).to_string()),
    )
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

fn boxed(
    body: impl hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync + 'static>
    + Send
    + 'static,
) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

fn respond(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
