//! Turns an agent's config and its CLI's spec into the process that the guest starts.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::acp::KnownProgram;
use super::spec;
use super::spec::{AgentSpec, Condition, Format, SettingsFile, When};
use super::template::Placeholders;
use super::{cli_of, login_folders, login_spec, opencode};
use crate::model::config::{Agent, Api, Auth, Kind};
use crate::model::names::Name;
use crate::model::skill::SkillFile;
use crate::protocol::login::{CLI_PROXY_USER, SHIM_DIR};
use crate::protocol::message::{File, Launch};
use crate::protocol::{
    GUEST, LOGIN_HOME, OUTPUT_DIR, RELAY_ADDRESS, REPO_DIR, RUN_HOME, SERVICES_PATH,
    TOKEN_VARIABLE, TOOLS_PATH, USER_HOME,
};
use crate::store::sessions::SavedSession;

/// Left to themselves, the CLIs retry a dead server for minutes.
const RETRIES: u32 = 3;

/// Where the skills of an agent that is not a vendor's CLI are put, in the run's home.
const COMMAND_FOLDER: &str = ".agents";

/// An interactive shell: bash if the image has it.
pub const SHELL: [&str; 3] = [
    "sh",
    "-c",
    "command -v bash >/dev/null && exec bash; exec sh",
];

pub struct LaunchRequest<'a> {
    pub name: &'a Name,
    pub agent: &'a Agent,
    pub task: &'a str,
    pub briefing: String,
    /// The session to go on with.
    pub session: Option<&'a SavedSession>,
    /// What the broker takes for a key.
    pub token: &'a str,
    /// What the proxy takes from a CLI with a login.
    pub cli_password: &'a str,
    /// The API that the broker speaks for this run.
    pub api: Option<Api>,
    /// It may ask questions and propose tasks.
    pub has_tools: bool,
    pub skills: &'a [SkillFile],
    pub mode: LaunchMode,
}

/// An MCP server that the broker serves to a run.
pub(super) struct BrokeredServer {
    pub name: String,
    /// On the relay's address.
    pub path: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum LaunchMode {
    Unattended,
    /// On a person's terminal: this command, or else the agent's own CLI.
    Interactive(Option<Vec<String>>),
    SignIn,
}

impl LaunchRequest<'_> {
    /// agentlab's own tools, if the run has them, and then the granted servers.
    pub(super) fn mcp_servers(&self) -> Vec<BrokeredServer> {
        let mut servers = Vec::new();
        if self.has_tools {
            servers.push(BrokeredServer {
                name: "agentlab".into(),
                path: TOOLS_PATH.into(),
            });
        }
        if self.mode != LaunchMode::SignIn {
            for name in self.agent.mcp.keys() {
                servers.push(BrokeredServer {
                    name: name.to_string(),
                    path: format!("{TOOLS_PATH}/{name}"),
                });
            }
        }
        servers
    }

    /// Whether the host gives the briefing and the MCP servers over the Agent Client Protocol.
    pub fn uses_acp(&self) -> bool {
        self.agent.kind == Kind::Acp && self.mode == LaunchMode::Unattended
    }
}

impl BrokeredServer {
    pub fn url(&self) -> String {
        format!("http://{RELAY_ADDRESS}{}", self.path)
    }
}

pub fn launch(request: LaunchRequest<'_>) -> Launch {
    let mut launch = Launch {
        scrub: login_folders(request.agent),
        ..Launch::default()
    };
    // The agent's own variables come first, so that none of them replaces one of agentlab's.
    for (name, value) in &request.agent.env {
        set(&mut launch.env, name, value);
    }
    let common = environment(request.name, request.task, Some(request.token));
    launch.env.extend(common);
    add_broker_variables(&mut launch.env, &request);
    add_skills(&mut launch, &request);
    add_session(&mut launch, &request);
    if let LaunchMode::Interactive(_) = request.mode {
        set(&mut launch.env, "AGENTLAB_BRIEFING", &briefing_file());
        let briefing = File::from(&request.briefing);
        launch.files.insert(briefing_file(), briefing);
    }

    match spec(request.agent.kind) {
        Some(spec) => CliLaunch::new(spec, &request).apply(&mut launch),
        None => apply_command(&mut launch, &request),
    }
    if let LaunchMode::Interactive(Some(command)) = &request.mode {
        launch.argv.clone_from(command);
    }
    launch.argv = [guest_wrappers(&request), launch.argv].concat();
    if request.uses_acp() {
        launch.keeps_stdin_open = true;
    } else {
        launch.stdin.push_str(&request.briefing);
    }
    launch
}

/// Where a run by hand has its briefing.
pub(super) fn briefing_file() -> String {
    format!("{RUN_HOME}/briefing.md")
}

/// The variables that an agent, its set-up and its checks all have. With a token, the proxy's too.
pub fn environment(agent: &Name, task: &str, token: Option<&str>) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    let cache = format!("{USER_HOME}/.cache");
    set(&mut env, "AGENTLAB_TASK", task);
    set(&mut env, "AGENTLAB_AGENT", agent);
    set(&mut env, "AGENTLAB_OUTPUT", OUTPUT_DIR);
    set(&mut env, "XDG_CACHE_HOME", &cache);
    // npm and Go would keep their caches under HOME, which is wiped.
    set(&mut env, "npm_config_cache", &format!("{cache}/npm"));
    set(&mut env, "GOMODCACHE", &format!("{cache}/go-mod"));
    set(&mut env, "npm_config_prefer_offline", "true");
    set(&mut env, "npm_config_update_notifier", "false");
    if let Some(token) = token {
        let proxy = format!("http://run:{token}@{RELAY_ADDRESS}");
        set(&mut env, TOKEN_VARIABLE, token);
        set_in_both_cases(&mut env, "http_proxy", &proxy);
        set_in_both_cases(&mut env, "https_proxy", &proxy);
        set_in_both_cases(&mut env, "no_proxy", "127.0.0.1,localhost");
    }
    env
}

/// Points the vendors' SDKs, the agent's services and a login's traffic at the broker.
fn add_broker_variables(env: &mut BTreeMap<String, String>, request: &LaunchRequest<'_>) {
    let relay = format!("http://{RELAY_ADDRESS}");
    let token = request.token;
    match request.api {
        Some(Api::Anthropic) => {
            set(env, "ANTHROPIC_BASE_URL", &relay);
            set(env, "ANTHROPIC_API_KEY", token);
        }
        Some(Api::OpenAi) => {
            set(env, "OPENAI_BASE_URL", &format!("{relay}/v1"));
            set(env, "OPENAI_API_KEY", token);
        }
        Some(Api::Gemini) => {
            set(env, "GOOGLE_GEMINI_BASE_URL", &relay);
            set(env, "GEMINI_API_KEY", token);
        }
        None => {}
    }
    for name in request.agent.services.iter() {
        let url = format!("{relay}{SERVICES_PATH}/{token}/{name}");
        set(env, &name.service_variable(), &url);
    }
    if request.agent.auth == Auth::Login {
        let password = request.cli_password;
        let proxy = format!("http://{CLI_PROXY_USER}:{password}@{RELAY_ADDRESS}");
        set_in_both_cases(env, "https_proxy", &proxy);
    }
}

fn add_skills(launch: &mut Launch, request: &LaunchRequest<'_>) {
    if request.skills.is_empty() {
        return;
    }
    let folder = cli_folder(request.agent);
    for skill in request.skills {
        let file = File {
            is_executable: skill.is_executable,
            ..File::from(&skill.bytes)
        };
        launch
            .files
            .insert(format!("{folder}/{}", skill.path), file);
    }
    let skills = skills_folder(request.agent);
    set(&mut launch.env, "AGENTLAB_SKILLS", &skills);
}

fn add_session(launch: &mut Launch, request: &LaunchRequest<'_>) {
    let Some(folder) = session_folder(request.agent) else {
        return;
    };
    for (path, file) in request.session.iter().flat_map(|session| &session.files) {
        launch
            .files
            .insert(format!("{folder}/{path}"), file.clone());
    }
    // A session that could not be resumed may still be there.
    if login_spec(request.agent).is_none() {
        launch.scrub.push((folder, Vec::new()));
    }
}

/// Where in the workspace the agent keeps its sessions, if that is known.
pub fn session_folder(agent: &Agent) -> Option<String> {
    if let Some(spec) = cli_of(agent) {
        return Some(format!("{}/{}", cli_folder(agent), spec.session_folder));
    }
    let in_home = match (&agent.sessions, KnownProgram::of(agent)) {
        (Some(folder), _) => folder,
        (None, Some(KnownProgram::OpenCode)) => opencode::SESSION_FOLDER,
        (None, _) => return None,
    };
    Some(format!("{RUN_HOME}/{in_home}"))
}

pub(super) fn skills_folder(agent: &Agent) -> String {
    format!("{}/skills", cli_folder(agent))
}

/// For an agent of `kind: command` or `kind: acp`.
fn apply_command(launch: &mut Launch, request: &LaunchRequest<'_>) {
    launch.argv = if request.mode == LaunchMode::Unattended {
        request.agent.argv()
    } else {
        SHELL.map(String::from).into()
    };
    if let Some(model) = &request.agent.model {
        set(&mut launch.env, "AGENTLAB_MODEL", model);
    }
    match KnownProgram::of(request.agent) {
        Some(KnownProgram::OpenCode) => opencode::configure(launch, request),
        Some(KnownProgram::Gemini) => configure_gemini(launch, request),
        None => {}
    }
}

/// The command line is the operator's, so variables say what arguments do for `kind: gemini`.
fn configure_gemini(launch: &mut Launch, request: &LaunchRequest<'_>) {
    if let Some(spec) = cli_of(request.agent) {
        CliLaunch::new(spec, request).apply_settings(launch);
    }
    // It connects to no MCP server in a folder that it does not trust.
    set(&mut launch.env, "GEMINI_CLI_TRUST_WORKSPACE", "true");
    if let Some(model) = &request.agent.model {
        set(&mut launch.env, "GEMINI_MODEL", model);
    }
}

/// The guest's own commands that go before the agent's: `hold` waits for a terminal to attach,
/// and `with-login` keeps the credential from what the CLI runs.
fn guest_wrappers(request: &LaunchRequest<'_>) -> Vec<String> {
    let mut argv = Vec::new();
    if request.mode != LaunchMode::Unattended {
        argv.extend([GUEST.into(), "hold".into()]);
    }
    if request.mode != LaunchMode::SignIn
        && let Some(spec) = login_spec(request.agent)
    {
        argv.extend([GUEST.into(), "with-login".into(), spec.credential()]);
    }
    argv
}

/// The folder that holds the CLI's own. With a login it outlasts the run.
fn cli_home(agent: &Agent) -> &'static str {
    match login_spec(agent) {
        Some(_) => LOGIN_HOME,
        None => RUN_HOME,
    }
}

fn cli_folder(agent: &Agent) -> String {
    let name = cli_of(agent).map_or(COMMAND_FOLDER, |spec| spec.folder);
    format!("{}/{name}", cli_home(agent))
}

/// A spec, as it applies to one request.
struct CliLaunch<'a> {
    spec: &'static AgentSpec,
    request: &'a LaunchRequest<'a>,
    placeholders: Placeholders,
    denies_tools: bool,
}

impl<'a> CliLaunch<'a> {
    fn new(spec: &'static AgentSpec, request: &'a LaunchRequest<'a>) -> Self {
        let mut cli = Self {
            spec,
            request,
            placeholders: basic_placeholders(spec, request),
            denies_tools: false,
        };
        let denied_tools: Vec<String> = cli
            .applicable(spec.denied_tools)
            .map(|tool| cli.placeholders.fill(tool))
            .collect();
        cli.denies_tools = !denied_tools.is_empty();
        cli.placeholders.set("denied_tools", denied_tools.join(","));

        let mut servers = Vec::new();
        if !request.uses_acp() {
            for server in request.mcp_servers() {
                servers.push(cli.mcp_server(&server));
            }
        }
        let servers = servers.join(spec.mcp_server.separator);
        cli.placeholders.set("mcp_servers", servers);
        cli
    }

    fn apply(&self, launch: &mut Launch) {
        let fill = |template| self.placeholders.fill(template);
        launch.argv = vec![self.spec.program.into()];
        for arguments in self.applicable(self.spec.arguments) {
            launch.argv.extend(arguments.iter().copied().map(fill));
        }
        if self.request.agent.model.is_some() && self.holds(Condition::NotSigningIn) {
            launch.argv.push(fill(self.spec.model_argument));
        }
        launch.stdin = self.spec.briefing_prefix.into();
        self.apply_settings(launch);
    }

    fn apply_settings(&self, launch: &mut Launch) {
        let fill = |template| self.placeholders.fill(template);
        for variable in self.applicable(self.spec.environment) {
            launch
                .env
                .insert(variable.name.into(), fill(variable.value));
        }
        for file in self.applicable(self.spec.files) {
            launch
                .files
                .insert(fill(file.path), self.content(file).into());
        }
    }

    fn mcp_server(&mut self, server: &BrokeredServer) -> String {
        self.placeholders.set("name", &server.name);
        self.placeholders.set("url", server.url());
        self.placeholders.fill(self.spec.mcp_server.entry)
    }

    fn content(&self, file: &SettingsFile) -> String {
        let parts = self
            .applicable(file.parts)
            .map(|part| self.placeholders.fill(part));
        match file.format {
            Format::Text => parts.collect(),
            Format::Json => {
                let mut object = Map::new();
                for part in parts {
                    // Names, paths and tokens have no character that JSON would have to escape.
                    let keys: Map<String, Value> =
                        serde_json::from_str(&part).expect("a spec's JSON is valid");
                    object.extend(keys);
                }
                Value::Object(object).to_string()
            }
        }
    }

    fn applicable<T>(&self, items: &'static [When<T>]) -> impl Iterator<Item = &'static T> {
        items
            .iter()
            .filter(|item| {
                item.conditions
                    .iter()
                    .all(|&condition| self.holds(condition))
            })
            .map(|item| &item.value)
    }

    fn holds(&self, condition: Condition) -> bool {
        let LaunchRequest { agent, mode, .. } = self.request;
        match condition {
            Condition::Unattended => *mode == LaunchMode::Unattended,
            Condition::Interactive => matches!(mode, LaunchMode::Interactive(_)),
            Condition::Resuming => self.request.session.is_some(),
            Condition::SigningIn => *mode == LaunchMode::SignIn,
            Condition::NotSigningIn => *mode != LaunchMode::SignIn,
            Condition::Login => agent.auth == Auth::Login,
            Condition::Key => agent.auth == Auth::Key,
            Condition::Web => agent.web,
            Condition::NoWeb => !agent.web,
            Condition::DeniesTools => self.denies_tools,
        }
    }
}

/// The placeholders that do not depend on another.
fn basic_placeholders(spec: &AgentSpec, request: &LaunchRequest<'_>) -> Placeholders {
    let token = request.token;
    // A JSON string is also a TOML string, unless it has the character DEL.
    let briefing_toml = Value::from(request.briefing.replace('\u{7f}', "")).to_string();

    let mut placeholders = Placeholders::default();
    placeholders.set("folder", cli_folder(request.agent));
    placeholders.set("cli_home", cli_home(request.agent));
    placeholders.set("home", RUN_HOME);
    placeholders.set("repo", REPO_DIR);
    placeholders.set("credential", spec.credential());
    placeholders.set("shim_dir", SHIM_DIR);
    placeholders.set("relay", RELAY_ADDRESS);
    placeholders.set("token", token);
    placeholders.set("token_end", &token[token.len().saturating_sub(20)..]);
    placeholders.set("token_variable", TOKEN_VARIABLE);
    placeholders.set("retries", RETRIES.to_string());
    placeholders.set("briefing", &request.briefing);
    placeholders.set("briefing_toml", briefing_toml);
    if let Some(session) = request.session {
        placeholders.set("session", &session.id);
    }
    if let Some(model) = &request.agent.model {
        placeholders.set("model", model);
    }
    placeholders
}

fn set(env: &mut BTreeMap<String, String>, name: &str, value: &str) {
    env.insert(name.into(), value.into());
}

/// Programs differ on which spelling of a proxy's variable they read.
fn set_in_both_cases(env: &mut BTreeMap<String, String>, name: &str, value: &str) {
    set(env, name, value);
    set(env, &name.to_uppercase(), value);
}
