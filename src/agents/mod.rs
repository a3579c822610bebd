//! The agents' CLIs: how each is started, and how what it prints becomes one readable log.
//!
//! Each CLI is an [`AgentSpec`] in `specs/`. An agent of `kind: command` or `kind: acp` runs
//! the command line that its config gives, and [`acp`] is the client for the second of those.

pub mod acp;
mod claims;
mod decoders;
mod launch;
mod opencode;
mod recorder;
mod session_files;
mod spec;
mod specs;
pub mod stand_in;
mod template;
mod transcript;

pub use claims::{Billing, Claims, Refused, SessionClaims};
pub use launch::{LaunchMode, LaunchRequest, SHELL, environment, launch, session_folder};
pub use session_files::without_last_rewind;
pub use spec::AgentSpec;
pub use specs::SPECS;
pub use transcript::{Report, Transcript};

use self::acp::KnownProgram;
use crate::model::config::{Agent, Auth, Kind};
use crate::model::egress::Grant;
use crate::protocol::{GUEST, LOGIN_HOME};

/// The CLI that a kind of agent runs. `None` for `kind: command` and `kind: acp`.
pub fn spec(kind: Kind) -> Option<&'static AgentSpec> {
    SPECS.into_iter().find(|spec| spec.kind == kind)
}

/// The vendor's CLI that an agent runs, as its kind or as the command of `kind: acp`.
pub fn cli_of(agent: &Agent) -> Option<&'static AgentSpec> {
    match KnownProgram::of(agent) {
        Some(KnownProgram::Gemini) => spec(Kind::Gemini),
        _ => spec(agent.kind),
    }
}

/// The model that the agent's CLI asks for.
pub fn model_of(agent: &Agent) -> Option<String> {
    let written = agent.model.as_deref();
    let resolved = spec(agent.kind).and_then(|spec| spec.resolve_model(written));
    resolved.or(written).map(String::from)
}

/// The CLI that an agent runs, if that CLI signs in by itself.
pub fn login_spec(agent: &Agent) -> Option<&'static AgentSpec> {
    match agent.auth {
        Auth::Login => spec(agent.kind),
        Auth::Key => None,
    }
}

/// The rules file that a new agent of this kind starts with. `{agent}` stands for its name.
pub fn rules_template(kind: Kind) -> &'static str {
    match spec(kind) {
        Some(spec) => spec.rules_template,
        None if kind == Kind::Acp => include_str!("../../templates/agents/acp.md"),
        None => include_str!("../../templates/agents/command.md"),
    }
}

/// For an agent with a login: the home of its CLI and the CLI's folder in that, each with the only
/// names that may stay there between runs.
pub fn login_folders(agent: &Agent) -> Vec<(String, Vec<String>)> {
    let Some(spec) = login_spec(agent) else {
        return Vec::new();
    };
    let login_files = spec.login_files.iter().map(|name| name.to_string());
    vec![
        (LOGIN_HOME.into(), vec![format!("{}/", spec.folder)]),
        (spec.login_folder(), login_files.collect()),
    ]
}

/// The hosts that an agent's login needs, if it has one.
pub fn login_hosts(agent: &Agent) -> Vec<Grant> {
    let Some(spec) = login_spec(agent) else {
        return Vec::new();
    };
    spec.login_hosts
        .iter()
        .filter_map(|host| format!("{host}:443").parse().ok())
        .collect()
}

/// A shell line that passes in a workspace in which a login can be kept from its agent.
pub fn landlock_test() -> String {
    format!("{GUEST} confine sh -c :")
}

#[cfg(test)]
mod tests;
