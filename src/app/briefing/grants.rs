//! What the config opens to an agent, in words: for the agent, and for whoever reviews its work.

use std::fmt::Write;

use crate::model::config::{Agent, Auth, Config, Kind};
use crate::protocol::{INTAKE_DIR, SCRATCH_DIR};

pub fn describe(config: &Config, agent: &Agent) -> Vec<String> {
    let mut grants = Vec::new();
    grants.extend((agent.auth == Auth::Login).then(|| "login: its vendor's hosts".into()));
    if agent.web {
        grants.push("web: any host, through its provider's search, fetch and other tools".into());
    }
    grants.extend(
        (!agent.egress.is_empty()).then(|| format!("egress: {}", listed(agent.egress.iter()))),
    );
    grants.extend(
        agent
            .services
            .iter()
            .map(|name| format!("service {name}: {}", config.services[name].value.describe())),
    );
    grants.extend(agent.mcp.iter().map(|(name, tools)| {
        format!(
            "mcp {name}: {}",
            listed(tools.iter().map(|tool| tool.as_str()))
        )
    }));
    grants.extend(
        (!agent.skills.is_empty()).then(|| format!("skills: {}", listed(agent.skills.iter()))),
    );
    grants.extend(
        agent
            .mounts
            .scratch
            .iter()
            .map(|folder| format!("scratch: writes {}", folder.0)),
    );
    grants.extend(
        agent
            .mounts
            .intake
            .iter()
            .map(|folder| format!("intake: reads {}", folder.0)),
    );
    grants
}

/// As items of the briefing's list.
pub fn explain(text: &mut String, config: &Config, agent: &Agent) -> std::fmt::Result {
    match &agent.egress[..] {
        [] => writeln!(text, "- There is no network.")?,
        hosts => writeln!(
            text,
            "- The network reaches only these hosts, through the proxy in `$HTTPS_PROXY`: {}.",
            listed(hosts.iter())
        )?,
    }
    if agent.web {
        writeln!(
            text,
            "- Your model's provider may search the web and fetch pages for you."
        )?;
    }
    for name in agent.services.iter() {
        let (variable, allowed) = (
            name.service_variable(),
            config.services[name].value.describe(),
        );
        writeln!(
            text,
            "- The service `{name}` answers {allowed}, as in `curl \"${variable}/PATH\"`. It needs no credential."
        )?;
    }
    for name in agent.mcp.keys().filter(|_| agent.kind == Kind::Command) {
        writeln!(
            text,
            "- `agentlab tools {name}` lists that server's tools, and `agentlab call {name} TOOL JSON` calls one."
        )?;
    }
    for (folder, line) in [
        (
            &agent.mounts.intake,
            format!("- The operator's files for you are in {INTAKE_DIR}, which is read-only."),
        ),
        (
            &agent.mounts.scratch,
            format!(
                "- {SCRATCH_DIR} is yours to write in. It outlasts this run, and is not reviewed."
            ),
        ),
    ] {
        folder.iter().try_for_each(|_| writeln!(text, "{line}"))?;
    }
    writeln!(
        text,
        "- Put files that the operator should have, but that do not belong in git, in `$AGENTLAB_OUTPUT`."
    )?;
    if !config.omit.is_empty() {
        let paths = listed(
            config
                .omit
                .iter()
                .map(|path| format!("`{}`", path.as_str())),
        );
        writeln!(
            text,
            "- In {paths}, submodules are empty folders and Git LFS files are only pointers. Leave them so."
        )?;
    }
    if !config.guards.deny.is_empty() {
        writeln!(
            text,
            "- These commands are denied: {}.",
            listed(
                config
                    .guards
                    .deny
                    .iter()
                    .map(|rule| format!("`{}`", rule.text))
            )
        )?;
    }
    if !config.guards.protect.is_empty() {
        writeln!(
            text,
            "- These paths are protected: {}.",
            listed(
                config
                    .guards
                    .protect
                    .iter()
                    .map(|rule| format!("`{}`", rule.as_str()))
            )
        )?;
    }
    Ok(())
}

fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
