//! An MCP server on the host's side, offered to a run with only the tools that its agent is granted.
//!
//! Each run has a connection of its own, and a process of its own if the server is a command, so nothing
//! that one task tells a server's memory reaches the next.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use crate::base::process_group::Group;
use anyhow::{Context, Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ErrorData, RoleClient, RoleServer, ServerHandler, ServiceExt};
use rustix::process::Signal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::notes::RunMonitor;
use super::{Worker, services, tools};
use crate::base::text;
use crate::model::grants::{McpServer, Wildcard};
use crate::model::names::Name;
use crate::model::records::Way;
use crate::model::values::{List, Span};
use crate::store::log::{Kind, Lines};
use crate::store::mask::Mask;
use crate::store::secrets::{Secret, Secrets};

/// Claude Code waits 30 seconds for a server's tools, and then goes on without a word.
const MAX_START: Span = Span(Duration::from_secs(25));
/// All that a server's process has of the daemon's environment.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TMPDIR", "USER"];

#[derive(Clone)]
pub struct Relay(Arc<Shared>);

struct Shared {
    name: Name,
    server: McpServer,
    allowed: List<Wildcard>,
    secrets: Secrets,
    /// Of its own credential, however short, and of all known secrets.
    masks: [Mask; 2],
    notes: Arc<RunMonitor>,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    closed: CancellationToken,
}

struct Link {
    client: RunningService<RoleClient, ()>,
    _process: Option<tokio_util::sync::DropGuard>,
}

impl Relay {
    pub fn new(name: &Name, worker: &Worker, notes: Arc<RunMonitor>) -> Self {
        let credential = worker.config.mcp[name]
            .value
            .secret
            .as_ref()
            .and_then(|name| worker.secrets.get(name));
        Self(Arc::new(Shared {
            masks: [
                Mask::of_credential(credential.as_ref().map_or("", Secret::expose), None),
                notes.log.mask.clone(),
            ],
            name: name.clone(),
            server: worker.config.mcp[name].value.clone(),
            allowed: worker.agent.mcp[name].clone(),
            secrets: worker.secrets.clone(),
            link: tokio::sync::Mutex::default(),
            closed: CancellationToken::new(),
            notes,
        }))
    }

    pub fn close(&self) {
        self.0.closed.cancel();
    }
}

impl ServerHandler for Relay {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build()).with_server_info(
            Implementation::new(self.0.name.to_string(), env!("CARGO_PKG_VERSION")),
        )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let patience = self.0.server.timeout.min(MAX_START);
        let tools = match self
            .0
            .ask(patience, async |link| link.client.list_all_tools().await)
            .await
        {
            Ok(tools) => tools
                .into_iter()
                .filter(|tool| self.0.allows(&tool.name))
                .collect(),
            // The CLIs hide a server that fails, and the model would never learn why its tools are gone.
            Err(trouble) => vec![tools::tool(
                "unavailable",
                &format!("Do not call this: {trouble}. Say so in your summary."),
                &[],
            )],
        };
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Shared {
            name,
            server,
            notes,
            ..
        } = &*self.0;
        let denial = (!self.0.allows(&call.name))
            .then(|| format!("the agent's `mcp.{name}` does not list that tool"));
        notes.reached(
            Way::Mcp,
            &format!("{name} {}", call.name),
            denial.as_deref(),
        );
        let mut request = CallToolRequestParams::new(call.name);
        request.arguments = call.arguments;
        let result = match denial {
            Some(why) => Err(format!("denied: {why}")),
            None => {
                self.0
                    .ask(server.timeout, async |link| {
                        link.client.call_tool(request).await
                    })
                    .await
            }
        };
        Ok(result
            .unwrap_or_else(|trouble| {
                CallToolResult::error(vec![ContentBlock::text(format!("agentlab: {trouble}"))])
            })
            .into())
    }
}

impl Shared {
    fn allows(&self, tool: &str) -> bool {
        self.allowed.iter().any(|pattern| pattern.matches(tool))
    }

    /// The reply, with known secrets masked. A server that has died or hung is started again for the next.
    async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        patience: Span,
        request: impl AsyncFnOnce(Arc<Link>) -> Result<T, ServiceError>,
    ) -> Result<T, String> {
        let exchange = async {
            let reply = request(self.link().await?).await?;
            Ok(serde_json::from_value(
                self.masked(serde_json::to_value(&reply)?),
            )?)
        };
        let result = tokio::time::timeout(patience.0, exchange).await;
        self.notes.alive();
        result
            .unwrap_or_else(|_| Err(anyhow!("it did not answer within {patience}")))
            .map_err(|error: anyhow::Error| {
                if !matches!(error.downcast_ref(), Some(ServiceError::McpError(_))) {
                    self.link
                        .try_lock()
                        .iter_mut()
                        .for_each(|link| **link = None);
                }
                let cause = text::short(&self.notes.log.mask.apply(&format!("{error:#}")), 400);
                let trouble = format!("the MCP server {} failed: {cause}", self.name);
                self.notes.log.write(Kind::Error, &trouble);
                trouble
            })
    }

    fn masked(&self, value: Value) -> Value {
        self.masks
            .iter()
            .fold(value, |value, mask| mask.apply_to_reply(value))
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut link = self.link.lock().await;
        if let Some(link) = link
            .as_ref()
            .filter(|link| !link.client.is_transport_closed())
        {
            return Ok(link.clone());
        }
        let ended = self.closed.child_token();
        let (client, process) = match &self.server.url {
            Some(url) => {
                let secret = self
                    .server
                    .secret
                    .as_ref()
                    .map(|name| self.secrets.require(name))
                    .transpose()?;
                let header = secret
                    .map(|secret| services::credential(self.server.header.as_ref(), &secret))
                    .transpose()?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.0.as_str())
                    .custom_headers(header.into_iter().collect());
                let transport = StreamableHttpClientTransport::with_client(
                    crate::base::http::client()?.clone(),
                    config,
                );
                (
                    ().serve_with_ct(transport, ended)
                        .await
                        .map_err(|error| anyhow!("{} does not answer as one ({error})", url.0))?,
                    None,
                )
            }
            None => {
                let (process, pipes) = (ended.clone().drop_guard(), self.start(ended.clone())?);
                (
                    ().serve_with_ct(pipes, ended).await.map_err(|_| {
                        anyhow!("it ended without answering; the log has what it printed")
                    })?,
                    Some(process),
                )
            }
        };
        Ok(link
            .insert(Arc::new(Link {
                client,
                _process: process,
            }))
            .clone())
    }

    fn start(
        &self,
        ended: CancellationToken,
    ) -> Result<(tokio::process::ChildStdout, tokio::process::ChildStdin)> {
        let argv = self.server.command.as_argv();
        // Not in the repo, whose working tree may hold code that nobody has approved.
        let folder = tempfile::tempdir()?;
        let mut command = tokio::process::Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .current_dir(&folder)
            .env_clear()
            .process_group(0);
        command.envs(
            INHERITED
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.envs(self.server.env.iter().map(|(name, value)| (&**name, value)));
        for name in self.server.secrets.iter() {
            command.env(&**name, self.secrets.require(name)?.expose());
        }
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped
            .spawn()
            .with_context(|| format!("`{}` could not start on the host", argv[0]))?;
        let pipes = child
            .stdout
            .take()
            .zip(child.stdin.take())
            .context("it has no pipes")?;

        let (log, name, mut stderr) = (
            self.notes.log.clone(),
            self.name.clone(),
            child.stderr.take(),
        );
        // A server is often a child of `npx` or `sh`.
        let group = Group::led_by(&child, Signal::KILL);
        // Its input ends when the daemon does, however that happens.
        let mut watchdog = tokio::process::Command::new("/bin/sh");
        watchdog
            .args(["-c", "read -r line; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped());
        let watchdog = child
            .id()
            .and_then(|id| watchdog.process_group(id.try_into().ok()?).spawn().ok());
        tokio::spawn(async move {
            let mut lines = Lines::redacted(&log.mask);
            let mut chunk = vec![0; 4096];
            let keep = |line: &str| log.write(Kind::Output, format!("mcp {name}: {line}"));
            let report = async {
                while let Some(stderr) = &mut stderr
                    && let Ok(length @ 1..) = stderr.read(&mut chunk).await
                {
                    lines.push(&chunk[..length], keep);
                }
                lines.finish(keep);
            };
            let end = async {
                ended.cancelled().await;
                drop(group);
            };
            tokio::join!(end, report);
            let _ = (child.wait().await, folder, watchdog);
        });
        Ok(pipes)
    }
}
