//! What a session is opened with: its MCP servers and its model.

use std::time::Duration;

use agent_client_protocol::v1::schema::{
    EnvVariable, HttpHeader, McpCapabilities, McpServer, McpServerHttp, McpServerStdio,
    NewSessionRequest, NewSessionResponse, SessionConfigKind, SessionConfigOptionCategory,
    SessionConfigSelect, SessionConfigSelectOption, SessionConfigSelectOptions,
    SetSessionConfigOptionRequest,
};

use super::KnownProgram;
use super::failure::Failure;
use crate::agents::launch::{BrokeredServer, LaunchRequest};
use crate::protocol::{GUEST, REPO_DIR, TOKEN_VARIABLE};

/// An agent on a busy machine can take most of a minute to start.
const MAX_GREETING_TIMEOUT: Duration = Duration::from_secs(120);

/// All that the client needs to know of a run.
pub struct SessionRequest {
    pub(super) briefing: String,
    /// The id of the session to go on with.
    pub(super) earlier_session: Option<String>,
    pub(super) program: Option<KnownProgram>,
    /// The model that the client has to choose. A known program is given it in its settings.
    pub(super) model: Option<String>,
    pub(super) greeting_timeout: Duration,
    servers: Vec<BrokeredServer>,
    token: String,
}

impl SessionRequest {
    pub fn new(request: &LaunchRequest<'_>) -> Self {
        let agent = request.agent;
        let program = KnownProgram::of(agent);
        let model = match program {
            Some(_) => None,
            None => agent.model.clone(),
        };
        Self {
            briefing: request.briefing.clone(),
            earlier_session: request.session.map(|session| session.id.clone()),
            program,
            model,
            // This ends before `stall` does, because it can say more about the cause.
            greeting_timeout: MAX_GREETING_TIMEOUT.min(agent.stall.0 / 2),
            servers: request.mcp_servers(),
            token: request.token.into(),
        }
    }

    pub(super) fn new_session(&self, capabilities: &McpCapabilities) -> NewSessionRequest {
        let mut servers = Vec::new();
        for server in &self.servers {
            if capabilities.http {
                servers.push(self.over_http(server));
            } else {
                servers.push(self.over_stdio(server));
            }
        }
        NewSessionRequest::new(REPO_DIR).mcp_servers(servers)
    }

    fn over_http(&self, server: &BrokeredServer) -> McpServer {
        let authorization = HttpHeader::new("Authorization", format!("Bearer {}", self.token));
        let server = McpServerHttp::new(&server.name, server.url());
        McpServer::Http(server.headers(vec![authorization]))
    }

    /// Every agent must be able to start a server as a command. The guest then relays for it.
    fn over_stdio(&self, server: &BrokeredServer) -> McpServer {
        let relay = McpServerStdio::new(&server.name, GUEST)
            .args(vec!["mcp".into(), server.path.clone()])
            .env(vec![EnvVariable::new(TOKEN_VARIABLE, &self.token)]);
        McpServer::Stdio(relay)
    }
}

/// The request that switches a session to the `wanted` model. `None`: it offers no choice.
pub(super) fn choose_model(
    session: &NewSessionResponse,
    wanted: &str,
) -> Result<Option<SetSessionConfigOptionRequest>, Failure> {
    for option in session.config_options.iter().flatten() {
        if option.category == Some(SessionConfigOptionCategory::Model)
            && let SessionConfigKind::Select(select) = &option.kind
        {
            let model = find_model(select, wanted)?;
            return Ok(Some(SetSessionConfigOptionRequest::new(
                session.session_id.clone(),
                option.id.clone(),
                model.value.clone(),
            )));
        }
    }
    Ok(None)
}

/// An agent that serves several providers names its models as `provider/model`.
fn find_model<'a>(
    select: &'a SessionConfigSelect,
    wanted: &str,
) -> Result<&'a SessionConfigSelectOption, Failure> {
    let models: Vec<&SessionConfigSelectOption> = match &select.options {
        SessionConfigSelectOptions::Ungrouped(models) => models.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    };
    let offered: Vec<String> = models.iter().map(|model| model.value.to_string()).collect();
    let ending = format!("/{wanted}");
    let exact = offered.iter().position(|name| name == wanted);
    let qualified = offered.iter().position(|name| name.ends_with(&ending));
    match exact.or(qualified) {
        Some(index) => Ok(models[index]),
        None => Err(Failure::UnknownModel {
            wanted: wanted.into(),
            offered,
        }),
    }
}
