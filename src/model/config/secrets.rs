//! The names of the secrets that a config uses.

use super::{Agent, Config};
use crate::model::grants::McpServer;
use crate::model::names::Variable;

impl Config {
    /// The variables that must be set for an agent to work.
    pub fn secrets_of(&self, agent: &Agent) -> Vec<Variable> {
        let mut names = Vec::new();
        if let Some(provider) = self.provider_of(agent) {
            names.extend(provider.secrets().cloned());
        }
        for service in agent.services.iter() {
            if let Some(secret) = &self.services[service].value.secret {
                names.push(secret.clone());
            }
        }
        for server in agent.mcp.keys() {
            names.extend(server_secrets(&self.mcp[server].value));
        }
        names
    }

    /// Every variable that the config names as a secret. One may be listed more than once.
    pub fn all_secrets(&self) -> Vec<Variable> {
        let mut names = Vec::new();
        for agent in self.agents.values() {
            names.extend(self.secrets_of(&agent.value));
        }
        for provider in self.all_providers() {
            names.extend(provider.secrets().cloned());
        }
        let services = self.services.values();
        names.extend(services.filter_map(|service| service.value.secret.clone()));
        for server in self.mcp.values() {
            names.extend(server_secrets(&server.value));
        }
        for target in self.targets.values() {
            names.extend_from_slice(&target.secrets);
            if let Some(preview) = &target.preview {
                names.extend_from_slice(&preview.secrets);
            }
        }
        for (_, name) in self.integration_secrets() {
            names.push(name.clone());
        }
        names
    }

    /// The secrets of webhooks, forges, mailboxes and channels, each paired with what uses it.
    pub fn integration_secrets(&self) -> Vec<(String, &Variable)> {
        let mut secrets = Vec::new();
        if let Some(secret) = &self.remote.webhook_secret {
            secrets.push(("remote".into(), secret));
        }
        if let Some(forge) = &self.forge {
            secrets.push(("forge".into(), &forge.value.secret));
        }
        for (name, project) in &self.projects {
            if let Some(forge) = &project.value.forge {
                secrets.push((format!("{name}'s forge"), &forge.secret));
            }
        }
        for (name, desk) in &self.desks {
            secrets.push((format!("the desk {name}"), &desk.value.secret));
        }
        for (name, mailbox) in &self.mailboxes {
            secrets.push((format!("the mailbox {name}"), &mailbox.value.secret));
        }
        if let Some(alerts) = &self.alerts {
            secrets.push(("alerts".into(), &alerts.secret));
        }
        for (name, channel) in &self.channels {
            if let Some(secret) = &channel.value.secret {
                secrets.push((name.to_string(), secret));
            }
        }
        secrets
    }
}

fn server_secrets(server: &McpServer) -> impl Iterator<Item = Variable> {
    server.secrets.iter().chain(&server.secret).cloned()
}
