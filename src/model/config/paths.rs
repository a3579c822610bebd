//! What the config makes of a path: a task, a protected file, or part of an agent's lane.

use super::{Agent, Config};
use crate::model::layout;

impl Config {
    /// Whether an agent may change a path, apart from its task's handoff.
    pub fn may_change(&self, agent: &Agent, path: &str) -> bool {
        if agent.allow.matches(path) {
            return true;
        }
        if self.is_protected(path) {
            return false;
        }
        if let Some(project) = &self.scope {
            return project.lane.as_ref().is_none_or(|lane| lane.matches(path));
        }
        layout::is_within(path, layout::PLANS)
            || self.shared.matches(path)
            || agent.lane.as_ref().is_none_or(|lane| lane.matches(path))
    }

    pub fn in_task_folder(&self, path: &str) -> bool {
        self.tasks
            .iter()
            .any(|folder| layout::is_within(path, &folder.0))
    }

    /// A regular file at such a path changes without approval, because it is only ever a request.
    pub fn is_task_path(&self, path: &str) -> bool {
        self.in_task_folder(path) && layout::is_markdown(path) && !layout::is_protected(path)
    }

    /// Whether an agent may change a path only if its `allow` names it.
    pub fn is_protected(&self, path: &str) -> bool {
        if layout::is_protected(path) {
            return true;
        }
        let folded = layout::fold(path);
        let is_in_task_folder = self
            .tasks
            .iter()
            .any(|folder| layout::is_within(&folded, &layout::fold(&folder.0)));
        is_in_task_folder
            || self.guards.protect.matches(path)
            || self.guards.protect.matches(&folded)
            || (self.scope.is_none() && self.is_in_granted_skill(&folded))
    }

    fn is_in_granted_skill(&self, path: &str) -> bool {
        self.agents
            .values()
            .flat_map(|agent| agent.value.skills.iter())
            .any(|skill| layout::is_within(path, &format!("{}/{skill}", layout::SKILLS)))
    }
}
