//! What belongs to whom, and so what a project's runs must not be given.

use std::collections::BTreeSet;

use super::{Auth, Config, Project};
use crate::model::grants::{Folder, Mounts};
use crate::model::names::Name;

/// What a project's own files must not name, since it belongs to work that its runs may not see.
#[derive(Debug, Clone, Default)]
pub struct OffLimits {
    pub urls: BTreeSet<String>,
    pub images: BTreeSet<String>,
}

/// A folder on the host, and the agent or the project that mounts it.
pub struct OwnedFolder<'a> {
    pub owner: &'a Name,
    pub path: &'a str,
}

impl Config {
    pub fn has_login(&self, agent: &str) -> bool {
        self.agent(agent)
            .is_some_and(|agent| agent.auth == Auth::Login)
    }

    /// Whether one project's runs may be given what is another's. Both must be one client's, and
    /// the other must admit each agent of the first, since a task passes from agent to agent.
    pub fn may_see(&self, own: &str, other: &str) -> bool {
        if !self.is_one_client(own, other) {
            return false;
        }
        let (Some(own), Some(other)) = (self.project(own), self.project(other)) else {
            return false;
        };
        let mut agents = self.agents.keys();
        agents.all(|agent| other.admits(agent) || !own.admits(agent))
    }

    fn is_one_client(&self, own: &str, other: &str) -> bool {
        match (self.project_id(own), self.project_id(other)) {
            (Some(own), Some(other)) => own.is_same_client(&other),
            _ => false,
        }
    }

    /// The projects of which this one's runs may be given nothing.
    pub fn hidden_from(&self, own: &str) -> Vec<&Project> {
        let mut hidden = Vec::new();
        for (name, project) in &self.projects {
            if !self.may_see(own, name) {
                hidden.push(&project.value);
            }
        }
        hidden
    }

    /// A repo or an image that the operator has given to several clients is open to each of them.
    pub(super) fn off_limits_to(&self, own: &str) -> OffLimits {
        let mut off_limits = OffLimits::default();
        for project in self.hidden_from(own) {
            off_limits.urls.insert(project.url.0.clone());
            off_limits.images.extend(project.workspace.image.clone());
        }
        let mut open_images = vec![&self.workspace.image];
        open_images.extend(self.agents.values().map(|agent| &agent.value.image));
        for (name, project) in &self.projects {
            if self.may_see(own, name) {
                off_limits.urls.remove(&project.value.url.0);
                open_images.push(&project.value.workspace.image);
            }
        }
        for image in open_images.into_iter().flatten() {
            off_limits.images.remove(image);
        }
        off_limits
    }

    /// The folders that a project's own must be apart from: the agents', and those of other
    /// clients. For the control repo, which is `None`, they are those of every project.
    pub fn folders_of_others(&self, own: Option<&str>) -> Vec<OwnedFolder<'_>> {
        let mut owners = Vec::new();
        if own.is_some() {
            for (name, agent) in &self.agents {
                owners.push((name, &agent.value.mounts));
            }
        }
        for (name, project) in &self.projects {
            let has_mounts = project.value.mounts != Mounts::default();
            if has_mounts && !own.is_some_and(|own| self.is_one_client(own, name)) {
                owners.push((name, &project.value.mounts));
            }
        }
        let mut folders = Vec::new();
        for (owner, mounts) in owners {
            for path in paths_of(mounts) {
                folders.push(OwnedFolder { owner, path });
            }
        }
        folders
    }
}

pub(super) fn paths_of(mounts: &Mounts) -> impl Iterator<Item = &str> {
    let folders = [&mounts.scratch, &mounts.intake, &mounts.output];
    let folders = folders.into_iter().flatten();
    folders.map(|Folder(path)| path.as_str())
}
