//! What a run may reach: its provider's models, agentlab's tools, what the config grants it, and
//! nothing else.

mod allowlist;
mod egress;
mod guard;
mod http;
mod mcp;
mod meter;
mod models;
mod monitor;
mod operator_notes;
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
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::http::{Body, boxed, error_response, full};
use crate::agents::acp::ToolUse;
use crate::base::text;
use crate::gate::linked::Linked;
use crate::model::config::{Agent, Api, Config};
use crate::model::egress::Grant;
use crate::model::names::TaskId;
use crate::protocol::{GUARD_PATH, NOTES_PATH, SERVICES_PATH, TOOLS_PATH, mux};
use crate::store::log::Log;
use crate::store::secrets::Secrets;

#[cfg(feature = "bench")]
pub use self::allowlist::passes_the_check_of_reach;
pub use self::meter::Meter;
pub use self::models::Models;
pub use self::monitor::{Cutoff, RunMonitor, RunObservations};
pub use self::operator_notes::OperatorNotes;
pub use self::refusals::{FURTHEST_RESET, Refusal};
pub use self::subscription::Subscription;
pub use self::tools::Goal;
#[cfg(any(test, feature = "fuzz"))]
pub use self::{shell::actions as shell_actions, usage::Scanner as UsageScanner};

/// The pipe to the guest has room for only so many connections, so an idle one is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What a run may reach. By default, nothing.
#[derive(Default)]
pub struct Grants {
    pub models: Option<Models>,
    pub egress: Vec<Grant>,
    /// The hosts of its vendor, if it has a login.
    pub login_hosts: Vec<Grant>,
    /// It may ask questions and propose tasks.
    pub has_tools: bool,
    /// It is set if the run is to propose a graph of tasks.
    pub goal: Option<Goal>,
    pub operator_notes: Arc<OperatorNotes>,
    /// Without this, no service, MCP server or guard applies.
    pub worker: Option<Worker>,
}

/// The agent that a run is for, and what is needed to apply its grants and guards.
pub struct Worker {
    pub config: Arc<Config>,
    pub linked: Linked,
    pub agent: Agent,
    pub task: TaskId,
    pub secrets: Secrets,
}

/// One run's access. Its token is good only while this exists.
pub struct Broker {
    pub token: String,
    /// A password for the proxy that also opens the hosts of a login. Only the CLI's own process
    /// has it.
    pub cli_password: String,
    pub notes: Arc<RunMonitor>,
    models: Option<Arc<Models>>,
    operator_notes: Arc<OperatorNotes>,
    proxy: egress::Proxy,
    worker: Option<Worker>,
    tools: Option<tools::Service<tools::Tools>>,
    /// By the server's name in the config.
    mcp_servers: HashMap<String, tools::Service<mcp::Relay>>,
    connections: tokio::sync::Mutex<JoinSet<hyper::Result<()>>>,
    /// Ends the tunnels and the MCP servers, which outlive the requests that started them.
    closed: CancellationToken,
}

impl Broker {
    pub fn new(grants: Grants, log: Log) -> Result<Arc<Self>> {
        let monitor = Arc::new(RunMonitor::new(log));
        let closed = CancellationToken::new();

        let mut tools = None;
        if grants.has_tools {
            tools = Some(tools::service(tools::Tools::new(
                monitor.clone(),
                grants.goal,
            )));
        }
        let mut mcp_servers = HashMap::new();
        if let Some(worker) = &grants.worker {
            for name in worker.agent.mcp.keys() {
                let relay = mcp::Relay::new(name, worker, monitor.clone(), closed.clone());
                mcp_servers.insert(name.to_string(), tools::service(relay));
            }
        }
        let proxy = egress::Proxy::new(
            grants.egress,
            grants.login_hosts,
            monitor.clone(),
            closed.clone(),
        );
        Ok(Arc::new(Self {
            token: format!("agentlab-run-{}", text::random_hex(24)?),
            cli_password: text::random_hex(24)?,
            notes: monitor,
            models: grants.models.map(Arc::new),
            operator_notes: grants.operator_notes,
            proxy,
            worker: grants.worker,
            tools,
            mcp_servers,
            connections: tokio::sync::Mutex::default(),
            closed,
        }))
    }

    pub fn api(&self) -> Option<Api> {
        self.models.as_ref().map(|models| models.provider.api)
    }

    /// Judges a tool call that an ACP agent asks permission for. An error is for its model.
    pub fn permit(&self, tool_use: &ToolUse) -> Result<(), String> {
        match &self.worker {
            Some(worker) => guard::permit(worker, &self.notes, tool_use),
            None => Ok(()),
        }
    }

    /// What the operator has said that the agent has not yet been given.
    pub fn take_operator_notes(&self) -> Option<String> {
        self.operator_notes.take(&self.notes.log)
    }

    /// Answers connections for as long as `work` takes, and then cuts them all.
    ///
    /// Once this returns, all that the run spent has been counted.
    pub async fn during<T>(
        self: &Arc<Self>,
        incoming: &mut mux::Incoming,
        work: impl Future<Output = T>,
    ) -> (T, RunObservations) {
        // Connections that are already waiting were made before the run, and are discarded.
        while incoming.try_recv().is_ok() {}
        let result = tokio::select! {
            result = work => result,
            never = self.serve(incoming) => match never {},
        };
        self.closed.cancel();
        self.connections.lock().await.shutdown().await;
        if let Some(models) = &self.models {
            models.meter.save().await;
        }
        (result, std::mem::take(&mut self.notes.taken()))
    }

    async fn serve(self: &Arc<Self>, incoming: &mut mux::Incoming) -> Infallible {
        let save_spending = async {
            if let Some(models) = &self.models {
                models.meter.keep_saved().await;
            }
        };
        tokio::join!(self.accept(incoming), save_spending);
        std::future::pending().await
    }

    async fn accept(self: &Arc<Self>, incoming: &mut mux::Incoming) {
        let mut connections = self.connections.lock().await;
        while let Some(stream) = incoming.recv().await {
            // This forgets the connections that have ended.
            while connections.try_join_next().is_some() {}
            let broker = self.clone();
            let service = service_fn(move |request| {
                let broker = broker.clone();
                async move { Ok::<_, Infallible>(broker.answer(request).await) }
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            connections.spawn(connection);
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        if head.method == Method::CONNECT || head.uri.scheme().is_some() {
            return self.answer_as_proxy(head, body).await;
        }
        let path = head.uri.path().to_owned();
        if let Some(worker) = &self.worker {
            // A CLI may keep the token from its hooks, and asking the guard opens nothing.
            if path == GUARD_PATH {
                return guard::answer(worker, &self.notes, body).await;
            }
            if path == NOTES_PATH {
                return Response::new(full(self.take_operator_notes().unwrap_or_default()));
            }
            if let Some(route) = self.service_route(&path) {
                return services::answer(worker, &self.notes, route, head, body).await;
            }
        }
        if !self.has_token(&head) {
            let message = "this is not the token of the run in progress";
            return error_response(StatusCode::UNAUTHORIZED, message);
        }
        if let Some(rest) = path.strip_prefix(TOOLS_PATH) {
            return self.answer_mcp(rest, Request::from_parts(head, body)).await;
        }
        let Some(models) = &self.models else {
            return error_response(StatusCode::FORBIDDEN, "this agent has no `provider`");
        };
        let has_web = self.worker.as_ref().is_some_and(|worker| worker.agent.web);
        models.answer(&self.notes, has_web, head, body).await
    }

    async fn answer_as_proxy(&self, head: Parts, body: Incoming) -> Response<Body> {
        let password = egress::password(&head.headers).unwrap_or_default();
        let is_cli = is_same_secret(&password, &self.cli_password);
        if !is_cli && !self.has_token(&head) && !is_same_secret(&password, &self.token) {
            return egress::challenge();
        }
        let request = Request::from_parts(head, body);
        self.proxy.answer(request, is_cli).await
    }

    /// `path` is empty for agentlab's own tools, and `/NAME` for a server of the config.
    async fn answer_mcp(&self, path: &str, request: Request<Incoming>) -> Response<Body> {
        if path.is_empty() {
            return match &self.tools {
                Some(tools) => tools.handle(request).await.map(boxed),
                None => error_response(StatusCode::FORBIDDEN, "this run has no tools"),
            };
        }
        let name = path.strip_prefix('/');
        match name.and_then(|name| self.mcp_servers.get(name)) {
            Some(server) => server.handle(request).await.map(boxed),
            None => error_response(
                StatusCode::FORBIDDEN,
                "this agent's `mcp` does not list that server",
            ),
        }
    }

    /// What follows the token in a service's address, if that is this run's token.
    fn service_route<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(SERVICES_PATH)?.strip_prefix('/')?;
        let (token, route) = rest.split_once('/')?;
        is_same_secret(token, &self.token).then_some(route)
    }

    fn has_token(&self, head: &Parts) -> bool {
        routes::credentials(head).any(|offered| is_same_secret(offered, &self.token))
    }
}

/// Compares digests, so that how long the comparison takes says nothing about the secret.
fn is_same_secret(offered: &str, secret: &str) -> bool {
    Sha256::digest(offered) == Sha256::digest(secret)
}
