//! Finds what the approvals say of one project.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Approved, Chain};
use crate::gate::Lands;
use crate::model::names::{Name, Sha};

/// Positions in the chain, in order, so that a question about a project reads only its own.
#[derive(Clone, Default)]
pub(super) struct ProjectPositions {
    /// The last approval to land each result.
    lands: HashMap<(Name, Sha), usize>,
    builds: HashMap<Name, Vec<usize>>,
}

impl ProjectPositions {
    pub fn add(&mut self, position: usize, approval: &Approved) {
        for line in &approval.projects.lands {
            self.lands
                .insert((line.project.clone(), line.result), position);
        }
        for line in &approval.projects.builds {
            let positions = self.builds.entry(line.project.clone()).or_default();
            positions.push(position);
        }
    }
}

impl Chain {
    /// The last approval that has exactly this `Lands:` line.
    pub fn approval_that_lands(&self, line: &Lands) -> Option<&Arc<Approved>> {
        let approval = self.last_to_land(&line.project, line.result)?;
        approval.projects.lands.contains(line).then_some(approval)
    }

    /// The last approval that lands this commit, on whatever base.
    pub fn last_to_land(&self, project: &Name, result: Sha) -> Option<&Arc<Approved>> {
        let position = self.projects.lands.get(&(project.clone(), result))?;
        Some(&self.approvals[*position])
    }

    pub fn has_landed(&self, project: &Name, result: Sha) -> bool {
        self.projects.lands.contains_key(&(project.clone(), result))
    }

    /// The project's commit whose dev container is in force at an approval. There is none if the
    /// project has had another URL or client since one was named.
    pub fn environment_of(&self, project: &Name, at: &Approved) -> Option<Sha> {
        let last_position = self.position(at.commit)?;
        let positions = self.projects.builds.get(project)?;
        let position = positions.iter().rfind(|named| **named <= last_position)?;
        let approval = &self.approvals[*position];
        if !approval.config.has_same_project(&at.config, project) {
            return None;
        }
        let mut lines = approval.projects.builds.iter();
        Some(lines.rfind(|line| line.project == *project)?.commit)
    }
}
