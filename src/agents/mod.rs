//! The agent kinds: how each is started, and how what it prints becomes one readable log.

pub mod aliases;
mod claude;
mod codex;
mod command;
mod gemini;
pub mod stand_in;
mod transcript;

use std::collections::BTreeMap;

pub use transcript::{Billing, Claims, Refused, Transcript};

use crate::app::briefing::skills::SkillFile;
use crate::model::config::{Agent, Api, Auth, Kind};
use crate::model::egress::Grant;
use crate::model::names::Name;
use crate::protocol::login::CLI_PROXY_USER;
use crate::protocol::message::{File, Launch};
use crate::protocol::{
    GUEST, LOGIN_HOME, OUTPUT_DIR, RELAY_ADDRESS, RUN_HOME, SERVICES_PATH, TOKEN_VARIABLE,
    TOOLS_PATH, USER_HOME,
};

/// The program of each vendor's CLI, and the version that the tests run.
pub const TESTED: [(Kind, &str, &str); 3] = [
    (Kind::Claude, "claude", "2.1.358"),
    (Kind::Codex, "codex", "0.177.3"),
    (Kind::Gemini, "gemini", "0.72.0"),
];

/// Left to themselves, the CLIs retry a dead server for minutes.
const RETRIES: u32 = 3;

pub const SHELL: [&str; 3] = [
    "sh",
    "-c",
    "command -v bash >/dev/null && exec bash; exec sh",
];

pub struct Assignment<'a> {
    pub name: &'a Name,
    pub agent: &'a Agent,
    pub task: &'a str,
    pub briefing: String,
    /// What the broker takes for a key.
    pub token: &'a str,
    /// What the proxy takes from a CLI with a login.
    pub cli_password: &'a str,
    /// The API that the broker speaks for this run.
    pub api: Option<Api>,
    /// It may ask questions and propose tasks.
    pub has_tools: bool,
    pub skills: &'a [SkillFile],
    pub manner: Manner,
}

#[derive(Clone, PartialEq)]
pub enum Manner {
    Unattended,
    /// On a person's terminal: this command, or else the agent's own CLI.
    ByHand(Option<Vec<String>>),
    SignIn,
}

/// Where a vendor's CLI keeps its settings and its login, and whom it talks to with one.
pub struct Vendor {
    folder: &'static str,
    /// The first is the credential.
    pub login_files: &'static [&'static str],
    hosts: &'static [&'static str],
}

/// What each kind needs to know to write its settings.
struct Setting<'a> {
    /// The CLI's own folder.
    folder: String,
    has_login: bool,
    /// The provider may search and fetch for it.
    has_web: bool,
    manner: &'a Manner,
    /// MCP servers, each with its address.
    servers: Vec<(&'a str, String)>,
    token: &'a str,
}

pub fn launch(assignment: Assignment<'_>) -> Launch {
    let Assignment {
        name,
        agent,
        task,
        briefing,
        token,
        cli_password,
        api,
        has_tools,
        skills,
        manner,
    } = assignment;
    let (relay, has_login) = (format!("http://{RELAY_ADDRESS}"), agent.auth == Auth::Login);
    let mut launch = Launch {
        env: environment(name, task, Some(token)),
        stdin: briefing,
        ..Launch::default()
    };
    launch.env.extend(match api {
        Some(Api::Anthropic) => {
            variables([("ANTHROPIC_BASE_URL", &relay), ("ANTHROPIC_API_KEY", token)])
        }
        Some(Api::OpenAi) => variables([
            ("OPENAI_BASE_URL", &format!("{relay}/v1")),
            ("OPENAI_API_KEY", token),
        ]),
        Some(Api::Gemini) => variables([
            ("GOOGLE_GEMINI_BASE_URL", &relay),
            ("GEMINI_API_KEY", token),
        ]),
        None => BTreeMap::new(),
    });
    launch.env.extend(agent.services.iter().map(|name| {
        (
            name.service_variable(),
            format!("{relay}{SERVICES_PATH}/{token}/{name}"),
        )
    }));

    if has_login {
        let proxy = format!("http://{CLI_PROXY_USER}:{cli_password}@{RELAY_ADDRESS}");
        launch.env.extend(variables([
            ("https_proxy", &proxy),
            ("HTTPS_PROXY", &proxy),
        ]));
    }

    let in_run_home = || {
        format!(
            "{RUN_HOME}/{}",
            vendor(agent.kind).map_or(".agents", |vendor| vendor.folder)
        )
    };
    launch.scrub = login_folders(agent);
    let folder = launch
        .scrub
        .last()
        .map_or_else(in_run_home, |(folder, _)| folder.clone());
    for SkillFile {
        path,
        bytes,
        is_executable,
    } in skills
    {
        launch.files.insert(
            format!("{folder}/{path}"),
            File {
                is_executable: *is_executable,
                ..bytes.into()
            },
        );
    }
    launch.env.extend(
        (!skills.is_empty()).then(|| ("AGENTLAB_SKILLS".into(), format!("{folder}/skills"))),
    );
    if let Manner::ByHand(_) = manner {
        let path = format!("{RUN_HOME}/briefing.md");
        launch
            .files
            .insert(path.clone(), launch.stdin.as_str().into());
        launch.env.insert("AGENTLAB_BRIEFING".into(), path);
    }

    let own = has_tools.then(|| ("agentlab", format!("{relay}{TOOLS_PATH}")));
    let granted = agent
        .mcp
        .keys()
        .filter(|_| manner != Manner::SignIn)
        .map(|name| (&**name, format!("{relay}{TOOLS_PATH}/{name}")));
    let setting = Setting {
        folder,
        has_login,
        has_web: agent.web,
        manner: &manner,
        servers: own.into_iter().chain(granted).collect(),
        token,
    };
    match agent.kind {
        Kind::Claude => claude::configure(&mut launch, &setting),
        Kind::Codex => codex::configure(&mut launch, &setting),
        Kind::Gemini => gemini::configure(&mut launch, &setting),
        Kind::Command if manner == Manner::Unattended => launch.argv = agent.argv(),
        Kind::Command => launch.argv = SHELL.map(String::from).into(),
    }
    match (&agent.model, agent.kind) {
        (Some(model), Kind::Command) => {
            drop(launch.env.insert("AGENTLAB_MODEL".into(), model.clone()))
        }
        (Some(model), _) if manner != Manner::SignIn => {
            launch.argv.push(format!("--model={model}"))
        }
        _ => {}
    }
    if let Manner::ByHand(Some(command)) = &manner {
        launch.argv.clone_from(command);
    }
    if has_login
        && manner != Manner::SignIn
        && let Some(vendor) = vendor(agent.kind)
    {
        launch.argv.splice(
            ..0,
            [GUEST.into(), "with-login".into(), vendor.credential()],
        );
    }
    if manner != Manner::Unattended {
        launch.argv.splice(..0, [GUEST.into(), "hold".into()]);
    }
    launch
}

/// What an agent, its set-up and its checks all have set. With a token, the proxy too.
pub fn environment(agent: &Name, task: &str, token: Option<&str>) -> BTreeMap<String, String> {
    let cache = format!("{USER_HOME}/.cache");
    let mut all = variables([
        ("AGENTLAB_TASK", task),
        ("AGENTLAB_AGENT", agent),
        ("AGENTLAB_OUTPUT", OUTPUT_DIR),
        ("XDG_CACHE_HOME", &cache),
        // These two would keep theirs under HOME, which is wiped.
        ("npm_config_cache", &format!("{cache}/npm")),
        ("GOMODCACHE", &format!("{cache}/go-mod")),
        ("npm_config_prefer_offline", "true"),
        ("npm_config_update_notifier", "false"),
    ]);
    if let Some(token) = token {
        let proxy = format!("http://run:{token}@{RELAY_ADDRESS}");
        all.insert(TOKEN_VARIABLE.into(), token.into());
        for (name, value) in [
            ("http_proxy", &*proxy),
            ("https_proxy", &proxy),
            ("no_proxy", "127.0.0.1,localhost"),
        ] {
            all.extend([
                (name.into(), value.into()),
                (name.to_uppercase(), value.into()),
            ]);
        }
    }
    all
}

pub fn vendor(kind: Kind) -> Option<&'static Vendor> {
    match kind {
        Kind::Claude => Some(&claude::VENDOR),
        Kind::Codex => Some(&codex::VENDOR),
        Kind::Gemini => Some(&gemini::VENDOR),
        Kind::Command => None,
    }
}

/// If it has a login: a home for its CLI alone and the CLI's folder in that, each with all that may stay there.
pub fn login_folders(agent: &Agent) -> Vec<(String, Vec<String>)> {
    let Some(Vendor {
        folder,
        login_files,
        ..
    }) = vendor(agent.kind).filter(|_| agent.auth == Auth::Login)
    else {
        return Vec::new();
    };
    let names = login_files.iter().map(|name| (*name).into()).collect();
    vec![
        (LOGIN_HOME.into(), vec![format!("{folder}/")]),
        (format!("{LOGIN_HOME}/{folder}"), names),
    ]
}

/// The hosts that an agent's login needs, if it has one.
pub fn login_hosts(agent: &Agent) -> Vec<Grant> {
    let hosts = vendor(agent.kind)
        .filter(|_| agent.auth == Auth::Login)
        .map_or(&[][..], |vendor| vendor.hosts);
    hosts
        .iter()
        .filter_map(|host| format!("{host}:443").parse().ok())
        .collect()
}

/// A shell line that passes in a workspace in which a login can be kept from its agent.
pub fn landlock_test() -> String {
    format!("{GUEST} confine sh -c :")
}

impl Vendor {
    /// Only whether it is there is ever asked.
    pub fn credential(&self) -> String {
        format!("{LOGIN_HOME}/{}/{}", self.folder, self.login_files[0])
    }
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn words(command_line: &str) -> Vec<String> {
    command_line.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests;
