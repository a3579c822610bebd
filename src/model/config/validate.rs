//! What must hold between the parts of a config.

use std::time::Duration;

use serde_saphyr::Spanned;

use super::{Agent, Api, Auth, Config, Kind};
use crate::model::Fault;
use crate::model::names::Name;
use crate::model::providers::OLLAMA;

/// A daemon pushes and fetches three times in each lease.
const MIN_LEASE: Duration = Duration::from_secs(3);

impl Config {
    /// `text` is the file, for the lines of the sections that do not carry their own.
    pub(super) fn validate(&self, text: &str) -> Result<(), Fault> {
        if self.agents.is_empty() {
            return Err(Fault::new(
                1,
                "`agents` is empty; add one, such as `claude: {kind: claude}`",
            ));
        }
        if let Err(cause) = self.default_machine() {
            let line = line_of_section(text, "workspace");
            return Err(Fault::new(line, format!("`workspace`: {cause}")));
        }
        for (name, entry) in &self.providers {
            if let Err(cause) = self.provider(name, None) {
                return Err(fault_at(entry, cause));
            }
        }
        for (name, service) in &self.services {
            if let Err(cause) = service.value.check() {
                return Err(fault_at(service, format!("service `{name}`: {cause}")));
            }
        }
        if let Some(forge) = &self.forge
            && let Err(cause) = forge.value.check_for_control_repo()
        {
            return Err(fault_at(forge, format!("`forge`: {cause}")));
        }
        if self.remote.lease.0 < MIN_LEASE {
            let message = "`remote.lease` is too short to be renewed; make it 3s or more";
            return Err(Fault::new(line_of_section(text, "remote"), message));
        }
        for (name, channel) in &self.channels {
            if let Err(cause) = channel.value.check() {
                return Err(fault_at(channel, format!("channel `{name}`: {cause}")));
            }
        }
        for (name, target) in &self.targets {
            let engine = self.check_target_engine(target);
            if let Err(cause) = engine.and_then(|()| self.check_target(name, target)) {
                let line = line_of_section(text, "targets");
                return Err(Fault::new(line, format!("target `{name}`: {cause}")));
            }
        }
        for (name, server) in &self.mcp {
            let checked = if **name == *"agentlab" {
                Err("that name is taken".into())
            } else {
                server.value.check()
            };
            if let Err(cause) = checked {
                return Err(fault_at(server, format!("MCP server `{name}`: {cause}")));
            }
        }
        for (name, agent) in &self.agents {
            if let Err(cause) = self.check_agent(name, &agent.value) {
                return Err(fault_at(agent, format!("agent `{name}`: {cause}")));
            }
        }
        if let Some(by) = &self.review.by
            && let Some(name) = by.value.iter().find(|name| self.agent(name).is_none())
        {
            let message = format!("`by` names `{name}`, which is not under `agents`");
            return Err(fault_at(by, message));
        }
        self.validate_projects()?;
        self.validate_tickets()?;
        self.check_chat()
            .map_err(|cause| Fault::new(line_of_section(text, "chat"), cause))
    }

    fn check_chat(&self) -> Result<(), String> {
        if self.chat.budget.runs.is_some() {
            return Err("a chat's `budget` takes no `runs`; remove it".into());
        }
        if let Some(name) = &self.chat.provider {
            self.provider(name, None)?;
        }
        Ok(())
    }

    fn check_agent(&self, name: &Name, agent: &Agent) -> Result<(), String> {
        self.check_workspace_name(name)?;
        self.check_agent_engine(agent)?;
        check_command(agent)?;
        check_env(agent)?;
        self.check_grants(agent)?;
        check_login(agent)?;
        self.check_provider(agent)?;
        self.check_allow(agent)
    }

    /// The second workspace of an agent `a` is called `a-2`, so no agent may have that name.
    fn check_workspace_name(&self, name: &Name) -> Result<(), String> {
        if let Some((other_name, suffix)) = name.rsplit_once('-')
            && let Some(other) = self.agent(other_name)
            && let Ok(number) = suffix.parse::<usize>()
            && (2..=other.parallel.get()).contains(&number)
        {
            return Err(format!(
                "its workspace would have the name of {other_name}'s number {suffix}; rename it"
            ));
        }
        Ok(())
    }

    fn check_grants(&self, agent: &Agent) -> Result<(), String> {
        for name in agent.services.iter() {
            if !self.services.contains_key(name) {
                return Err(format!(
                    "there is no service `{name}`; add it under `services`"
                ));
            }
        }
        for (name, tools) in &agent.mcp {
            if !self.mcp.contains_key(name) || tools.is_empty() {
                return Err(format!(
                    "`{name}` needs an entry under the top-level `mcp`, \
                     and here a list of its tools or \"*\""
                ));
            }
        }
        Ok(())
    }

    fn check_provider(&self, agent: &Agent) -> Result<(), String> {
        let Some(name) = &agent.provider else {
            if agent.kind == Kind::Acp {
                return Err("add `provider`, such as anthropic, for its model calls".into());
            }
            return Ok(());
        };
        let offered = self.provider(name, agent.kind.api())?.api;
        if **name == *OLLAMA && agent.model.is_none() && agent.kind != Kind::Command {
            return Err("add `model`, with a name that `ollama list` shows".into());
        }
        if agent.acp_program() == Some(Kind::Gemini.word()) && offered != Api::Gemini {
            return Err(format!(
                "Gemini CLI needs the gemini API, but provider `{name}` has `api: {offered}`"
            ));
        }
        if let Some(needed) = agent.kind.api()
            && needed != offered
        {
            return Err(format!(
                "{} needs the {needed} API, but provider `{name}` has `api: {offered}`",
                agent.kind
            ));
        }
        Ok(())
    }

    fn check_allow(&self, agent: &Agent) -> Result<(), String> {
        for pattern in agent.allow.iter() {
            let path = pattern.as_str();
            // Any one file may be protected because the rules import it, which the config alone
            // cannot tell.
            if !self.is_protected(path) && !names_one_file(path) {
                return Err(format!(
                    "`allow` is for protected paths, by name; put `{path}` in `lane`"
                ));
            }
        }
        Ok(())
    }
}

fn check_command(agent: &Agent) -> Result<(), String> {
    let has_command = !agent.command.is_empty();
    if agent.kind == Kind::Command && !has_command {
        return Err("add `command`, such as [sh, -c, \"make fix\"]".into());
    }
    if agent.kind == Kind::Acp && !has_command {
        return Err("add `command`, such as [opencode, acp]".into());
    }
    if !agent.kind.takes_command() && has_command {
        return Err("`command` needs `kind: command` or `kind: acp`".into());
    }
    Ok(())
}

fn check_env(agent: &Agent) -> Result<(), String> {
    for name in agent.env.keys() {
        match &**name {
            "HOME" => return Err("each run has a new HOME; remove it from `env`".into()),
            "PATH" => return Err("`env` would replace the whole PATH; set it in the image".into()),
            _ => {}
        }
    }
    Ok(())
}

fn check_login(agent: &Agent) -> Result<(), String> {
    if agent.auth != Auth::Login {
        return Ok(());
    }
    if agent.kind.takes_command() || agent.provider.is_some() {
        return Err(
            "`auth: login` is a vendor's own sign-in, so it takes no `command` or `provider`"
                .into(),
        );
    }
    if agent.parallel.get() > 1 {
        return Err("runs that share a login sign each other out; \
                    remove `parallel`, or add a second agent"
            .into());
    }
    Ok(())
}

pub(super) fn names_one_file(pattern: &str) -> bool {
    let file_name = pattern.rsplit('/').next().unwrap_or_default();
    !pattern.contains(['*', '?', '[', '{']) && file_name.contains('.')
}

pub(super) fn fault_at<T>(entry: &Spanned<T>, message: String) -> Fault {
    Fault::new(entry.referenced.line() as usize, message)
}

fn line_of_section(text: &str, key: &str) -> usize {
    let index = text
        .lines()
        .position(|line| line.to_lowercase().starts_with(key));
    index.unwrap_or(0) + 1
}
