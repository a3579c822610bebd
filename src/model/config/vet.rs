//! What must hold between the parts of a config.

use super::{Agent, Auth, Config, Kind, Target};
use crate::model::Fault;
use crate::model::edges::Machine;
use crate::model::names::Name;
use crate::model::providers::OLLAMA;

impl Config {
    pub(super) fn vet(&self, text: &str) -> Result<(), Fault> {
        let line_of = |key: &str| {
            text.lines()
                .position(|line| line.to_lowercase().starts_with(key))
                .unwrap_or(0)
                + 1
        };
        let at = |location: serde_saphyr::Location| {
            move |message| Fault::new(location.line() as usize, message)
        };
        if self.agents.is_empty() {
            return Err(Fault::new(
                1,
                "`agents` is empty; add one, such as `claude: {kind: claude}`",
            ));
        }
        for (name, entry) in &self.providers {
            self.provider(name, None).map_err(at(entry.referenced))?;
        }
        for (name, service) in &self.services {
            service
                .value
                .check()
                .map_err(|cause| format!("service `{name}`: {cause}"))
                .map_err(at(service.referenced))?;
        }
        if let Some(forge) = &self.forge {
            forge
                .value
                .check()
                .map_err(|cause| format!("`forge`: {cause}"))
                .map_err(at(forge.referenced))?;
        }
        for (name, channel) in &self.channels {
            channel
                .value
                .check()
                .map_err(|cause| format!("channel `{name}`: {cause}"))
                .map_err(at(channel.referenced))?;
        }
        for (name, Target { engine, certs, .. }) in &self.targets {
            Machine::of(engine.as_ref(), certs.as_ref()).map_err(|cause| {
                Fault::new(line_of("targets"), format!("target `{name}`: {cause}"))
            })?;
        }
        for (name, server) in &self.mcp {
            let checked = if **name == *"agentlab" {
                Err("that name is taken".into())
            } else {
                server.value.check()
            };
            checked
                .map_err(|cause| format!("MCP server `{name}`: {cause}"))
                .map_err(at(server.referenced))?;
        }
        for (name, agent) in &self.agents {
            self.check(name, &agent.value)
                .map_err(|cause| format!("agent `{name}`: {cause}"))
                .map_err(at(agent.referenced))?;
        }
        if let Some(by) = &self.review.by
            && let Some(name) = by.value.iter().find(|name| self.agent(name).is_none())
        {
            return Err(at(by.referenced)(format!(
                "`by` names `{name}`, which is not under `agents`"
            )));
        }
        if self.chat.budget.runs.is_some() {
            return Err(Fault::new(
                line_of("chat"),
                "a chat's `budget` takes no `runs`; remove it",
            ));
        }
        if let Some(name) = &self.chat.provider {
            self.provider(name, None)
                .map_err(|cause| Fault::new(line_of("chat"), cause))?;
        }
        Ok(())
    }

    fn check(&self, name: &Name, agent: &Agent) -> Result<(), String> {
        let is_twin = |(stem, seat): &(&str, &str)| {
            let seats = self.agent(stem).map_or(0, |other| other.parallel.get());
            seat.parse().is_ok_and(|seat| (2..=seats).contains(&seat))
        };
        if let Some((other, seat)) = name.rsplit_once('-').filter(is_twin) {
            return Err(format!(
                "its workspace would have the name of {other}'s number {seat}; rename it"
            ));
        }
        if Machine::of(agent.engine.as_ref(), agent.certs.as_ref())?.is_some()
            && (agent.mounts.scratch.is_some() || agent.mounts.intake.is_some())
        {
            return Err(
                "`scratch` and `intake` are folders of the daemon's machine, which its `engine` cannot mount"
                    .into(),
            );
        }
        match (agent.kind, agent.command.is_empty()) {
            (Kind::Command, true) => {
                return Err("add `command`, such as [sh, -c, \"make fix\"]".into());
            }
            (Kind::Claude | Kind::Codex | Kind::Gemini, false) => {
                return Err("`command` needs `kind: command`".into());
            }
            _ => {}
        }
        if let Some(name) = agent
            .services
            .iter()
            .find(|name| !self.services.contains_key(*name))
        {
            return Err(format!(
                "there is no service `{name}`; add it under `services`"
            ));
        }
        if let Some((name, _)) = agent
            .mcp
            .iter()
            .find(|(name, tools)| !self.mcp.contains_key(*name) || tools.is_empty())
        {
            return Err(format!(
                "`{name}` needs an entry under the top-level `mcp`, and here a list of its tools or \"*\""
            ));
        }
        match (agent.auth, agent.kind, &agent.provider) {
            (Auth::Key, ..) => {}
            (_, Kind::Command, _) | (.., Some(_)) => {
                return Err(
                    "`auth: login` is a vendor's own sign-in, so it takes no `command` or `provider`".into(),
                );
            }
            _ if agent.parallel.get() > 1 => {
                return Err(
                    "runs that share a login sign each other out; remove `parallel`, or add a second agent"
                        .into(),
                );
            }
            _ => {}
        }
        if let Some(name) = &agent.provider {
            let speaks = self.provider(name, agent.kind.api())?.api;
            if **name == *OLLAMA && agent.model.is_none() && agent.kind != Kind::Command {
                return Err("add `model`, with a name that `ollama list` shows".into());
            }
            if let Some(needs) = agent.kind.api().filter(|needs| *needs != speaks) {
                return Err(format!(
                    "{} needs the {needs} API, but provider `{name}` has `api: {speaks}`",
                    agent.kind
                ));
            }
        }
        // Any one file may be protected because the rules import it, which the config alone cannot tell.
        let names_one_file = |path: &str| {
            !path.contains(['*', '?', '[', '{'])
                && path
                    .rsplit('/')
                    .next()
                    .is_some_and(|name| name.contains('.'))
        };
        let is_allowable = |path: &str| self.is_protected(path) || names_one_file(path);
        match agent
            .allow
            .iter()
            .find(|pattern| !is_allowable(pattern.as_str()))
        {
            Some(pattern) => Err(format!(
                "`allow` is for protected paths, by name; put `{}` in `lane`",
                pattern.as_str()
            )),
            None => Ok(()),
        }
    }
}
