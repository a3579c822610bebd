//! What must hold between the projects, the clients and the rest of a config.

use std::collections::BTreeSet;
use std::path::Path;

use super::validate::{fault_at, names_one_file};
use super::{Config, Project};
use crate::model::Fault;
use crate::model::grants::{Folder, Mounts};
use crate::model::names::Name;

impl Config {
    pub(super) fn validate_projects(&self) -> Result<(), Fault> {
        for (name, project) in &self.projects {
            if let Err(cause) = self.check_project(name, &project.value) {
                return Err(fault_at(project, format!("project `{name}`: {cause}")));
            }
        }
        for (name, client) in &self.clients {
            if !self.client_names().contains(name) {
                let message = format!(
                    "client `{name}` has no project or target; mend its name, or remove it"
                );
                return Err(fault_at(client, message));
            }
        }
        Ok(())
    }

    /// Every client that has a project or a target.
    pub fn client_names(&self) -> BTreeSet<&Name> {
        let mut names = BTreeSet::new();
        for project in self.projects.values() {
            names.extend(&project.value.client);
        }
        for target in self.targets.values() {
            names.extend(&target.client);
        }
        names
    }

    fn check_project(&self, name: &Name, project: &Project) -> Result<(), String> {
        if let Some(agents) = &project.agents {
            if agents.is_empty() {
                return Err("`agents` is empty; name one, or remove the key".into());
            }
            if let Some(unknown) = agents.iter().find(|name| self.agent(name).is_none()) {
                return Err(format!("`{unknown}` is not under `agents`"));
            }
        }
        for service in project.services.iter() {
            if !self.services.contains_key(service) {
                return Err(format!("`{service}` is not under `services`"));
            }
        }
        for server in project.mcp.iter() {
            if !self.mcp.contains_key(server) {
                return Err(format!("`{server}` is not under `mcp`"));
            }
        }
        for pattern in project.allow.iter() {
            let path = pattern.as_str();
            if !self.is_protected(path) && !names_one_file(path) {
                return Err(format!(
                    "`allow` is for protected paths, by name; put `{path}` in `lane`"
                ));
            }
        }
        if let Some(forge) = &project.forge {
            forge.check().map_err(|cause| format!("`forge`: {cause}"))?;
        }
        self.check_project_mounts(name, project)
    }

    /// Two clients must not share a folder, and nor must a project and the control repo's runs.
    fn check_project_mounts(&self, name: &Name, project: &Project) -> Result<(), String> {
        if mounted(&project.mounts).next().is_none() {
            return Ok(());
        }
        for (agent_name, agent) in &self.agents {
            if project.admits(agent_name) && self.machine_of(agent_name).is_some() {
                return Err(format!(
                    "{agent_name}'s `engine` cannot mount folders of the daemon's machine; leave \
                     it out of the project's `agents`"
                ));
            }
            require_apart(&project.mounts, &agent.value.mounts, agent_name)?;
        }
        for (other_name, other) in &self.projects {
            let is_same_client = project.client.is_some() && project.client == other.value.client;
            if other_name != name && !is_same_client {
                require_apart(&project.mounts, &other.value.mounts, other_name)?;
            }
        }
        Ok(())
    }
}

fn mounted(mounts: &Mounts) -> impl Iterator<Item = &Folder> {
    mounts.scratch.iter().chain(&mounts.intake)
}

fn require_apart(own: &Mounts, others: &Mounts, owner: &Name) -> Result<(), String> {
    for Folder(folder) in mounted(own) {
        for Folder(other) in mounted(others).chain(&others.output) {
            if Path::new(folder).starts_with(other) || Path::new(other).starts_with(folder) {
                return Err(format!(
                    "its mount {folder} overlaps {other}, which is {owner}'s; give it a folder of \
                     its own"
                ));
            }
        }
    }
    Ok(())
}
