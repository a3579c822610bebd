//! What the config opens to an agent, in words: for the agent, and for whoever reviews its work.

use std::fmt::Display;

use crate::model::config::{Agent, Auth, Config, Kind};
use crate::protocol::{INTAKE_DIR, SCRATCH_DIR};

/// One line for each grant, as a run's record keeps them for its review.
pub fn describe(config: &Config, agent: &Agent) -> Vec<String> {
    let mut grants = Vec::new();
    if agent.auth == Auth::Login {
        grants.push("login: its vendor's hosts".into());
    }
    if agent.web {
        grants.push("web: any host, through its provider's search, fetch and other tools".into());
    }
    if !agent.egress.is_empty() {
        grants.push(format!("egress: {}", comma_list(agent.egress.iter())));
    }
    for name in agent.services.iter() {
        let allowed = config.services[name].value.describe();
        grants.push(format!("service {name}: {allowed}"));
    }
    for (name, tools) in agent.mcp.iter() {
        let tools = comma_list(tools.iter().map(|tool| tool.as_str()));
        grants.push(format!("mcp {name}: {tools}"));
    }
    if !agent.skills.is_empty() {
        grants.push(format!("skills: {}", comma_list(agent.skills.iter())));
    }
    if let Some(folder) = &agent.mounts.scratch {
        grants.push(format!("scratch: writes {}", folder.0));
    }
    if let Some(folder) = &agent.mounts.intake {
        grants.push(format!("intake: reads {}", folder.0));
    }
    grants
}

/// The items of the briefing's list that tell an agent what it can and cannot reach.
pub(super) fn explain(config: &Config, agent: &Agent) -> Vec<String> {
    let mut items = Vec::new();
    if agent.egress.is_empty() {
        items.push("There is no network.".into());
    } else {
        items.push(format!(
            "The network reaches only these hosts, through the proxy in `$HTTPS_PROXY`: {}.",
            comma_list(agent.egress.iter())
        ));
    }
    if agent.web {
        items.push("Your model's provider may search the web and fetch pages for you.".into());
    }
    for name in agent.services.iter() {
        let variable = name.service_variable();
        let allowed = config.services[name].value.describe();
        items.push(format!(
            "The service `{name}` answers {allowed}, as in `curl \"${variable}/PATH\"`. It needs \
             no credential."
        ));
    }
    // A vendor's CLI is given the servers' tools as its own.
    if agent.kind == Kind::Command {
        for name in agent.mcp.keys() {
            items.push(format!(
                "`agentlab tools {name}` lists that server's tools, and \
                 `agentlab call {name} TOOL JSON` calls one."
            ));
        }
    }
    if agent.mounts.intake.is_some() {
        items.push(format!(
            "The operator's files for you are in {INTAKE_DIR}, which is read-only."
        ));
    }
    if agent.mounts.scratch.is_some() {
        items.push(format!(
            "{SCRATCH_DIR} is yours to write in. It outlasts this run, and is not reviewed."
        ));
    }
    items.push(
        "Put files that the operator should have, but that do not belong in git, in \
         `$AGENTLAB_OUTPUT`."
            .into(),
    );
    if !config.omit.is_empty() {
        let paths = code_list(config.omit.iter().map(|path| path.as_str()));
        items.push(format!(
            "In {paths}, submodules are empty folders and Git LFS files are only pointers. Leave \
             them so."
        ));
    }
    if !config.guards.deny.is_empty() {
        let commands = code_list(config.guards.deny.iter().map(|rule| &rule.text));
        items.push(format!("These commands are denied: {commands}."));
    }
    if !config.guards.protect.is_empty() {
        let paths = code_list(config.guards.protect.iter().map(|rule| rule.as_str()));
        items.push(format!("These paths are protected: {paths}."));
    }
    items
}

fn comma_list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// The items as Markdown code spans, with commas between them.
pub(super) fn code_list(items: impl IntoIterator<Item = impl Display>) -> String {
    comma_list(items.into_iter().map(|item| format!("`{item}`")))
}
