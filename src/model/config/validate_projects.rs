//! What must hold between the projects, the clients and the rest of a config.

use std::collections::BTreeSet;
use std::path::Path;

use super::separation::{OwnedFolder, paths_of};
use super::validate::{fault_at, names_one_file};
use super::{Config, Project};
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::Fault;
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

    pub fn require_client(&self, name: &str) -> anyhow::Result<()> {
        let names: Vec<&str> = self
            .client_names()
            .into_iter()
            .map(|name| &**name)
            .collect();
        if names.contains(&name) {
            return Ok(());
        }
        let hint = match text::nearest(name, names) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "a client is what a project's or a target's `client` names".into(),
        };
        refuse!(NotFound, "the config has no client `{name}`", "{hint}")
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
        let mounts = &project.mounts;
        let is_mounted = mounts.scratch.is_some() || mounts.intake.is_some();
        for agent in self.agents.keys() {
            if is_mounted && project.admits(agent) && self.machine_of(agent).is_some() {
                return Err(format!(
                    "{agent}'s `engine` cannot mount folders of the daemon's machine; leave it out \
                     of the project's `agents`"
                ));
            }
        }
        for folder in paths_of(mounts) {
            for OwnedFolder { owner, path } in self.folders_of_others(Some(name)) {
                if Path::new(folder).starts_with(path) || Path::new(path).starts_with(folder) {
                    return Err(format!(
                        "its mount {folder} overlaps {path}, which is {owner}'s; give it a folder \
                         of its own"
                    ));
                }
            }
        }
        Ok(())
    }
}
