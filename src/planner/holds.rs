//! Finds what keeps a task's next run from starting.

use std::sync::Arc;

use super::assess::Conditions;
use super::dependencies::{Graph, renamed};
use super::routing::Route;
use crate::model::names::{Name, TaskId};
use crate::model::reasons::{Cycle, HoldReason, LocalTime};
use crate::model::records::Outcome;
use crate::model::task::{Status, Task};
use crate::model::task_status::{PendingRun, State, TaskStatus};

/// One task that needs a run, with what surrounds it.
pub struct HoldFinder<'a> {
    pub conditions: &'a Conditions<'a>,
    /// All the tasks, as `graph` links them.
    pub tasks: &'a [TaskStatus],
    pub graph: &'a Graph,
    pub status: &'a TaskStatus,
    pub task: &'a Task,
    pub run: &'a PendingRun,
    /// The cycle of `after` that the task is in.
    pub cycle: Option<&'a Arc<Cycle>>,
}

impl HoldFinder<'_> {
    /// The first hold that applies. There is no `route` if the task names no approved agent.
    pub fn find(&self, route: Option<&Route<'_>>) -> Option<HoldReason> {
        if let Some(hold) = self.status_hold() {
            return Some(hold);
        }
        let Some(route) = route else {
            return Some(self.assignee_hold());
        };
        self.dependency_hold()
            .or_else(|| self.time_hold())
            .or_else(|| self.start_hold(route.agent))
            .or_else(|| route.hold.cloned().map(HoldReason::Agent))
    }

    fn assignee_hold(&self) -> HoldReason {
        let config = self.conditions.config;
        let facts = &self.status.facts;
        let named = &self.task.assignees;
        if let Some(project) = &facts.project
            && let Some(own_config) = facts.config_of_runs(config)
            && named.iter().any(|name| config.agent(name).is_some())
        {
            return HoldReason::AgentNotAdmitted {
                project: project.name.clone(),
                admitted: own_config.agents.keys().cloned().collect(),
            };
        }
        HoldReason::UnknownAssignee {
            named: named.clone(),
            known: config.agents.keys().cloned().collect(),
        }
    }

    fn status_hold(&self) -> Option<HoldReason> {
        match &self.task.status {
            Status::Other(word) => Some(HoldReason::Status(word.clone())),
            Status::InText(line) => Some(HoldReason::StatusInText(line.clone())),
            Status::Open | Status::Cancelled | Status::Reverted | Status::Done => None,
        }
    }

    fn dependency_hold(&self) -> Option<HoldReason> {
        if let Some(cycle) = self.cycle {
            return Some(HoldReason::AfterCycle(cycle.clone()));
        }
        let mut dependencies = self.task.after.iter().zip(&self.status.after);
        dependencies.find_map(|(written, resolved)| self.hold_by(written, resolved))
    }

    /// `written` is an entry of `after`, and `resolved` is the id that it was taken to mean.
    fn hold_by(&self, written: &TaskId, resolved: &TaskId) -> Option<HoldReason> {
        if let Some(position) = self.graph.position(resolved) {
            let other = &self.tasks[position];
            if has_been_done(other) || (self.task.stack && other.can_be_base_of(self.status)) {
                return None;
            }
            if other.facts.path.is_some() {
                let id = other.facts.id.clone();
                return Some(match other.state {
                    _ if other.pending_run.is_some() => HoldReason::AfterPending(id),
                    State::Cancelled | State::Reverted => {
                        HoldReason::AfterCancelled(written.clone())
                    }
                    state => HoldReason::AfterUnfinished(id, state),
                });
            }
        }
        if self.is_filed_as_completed(written) {
            return None;
        }
        Some(HoldReason::AfterUnknown(written.clone()))
    }

    fn is_filed_as_completed(&self, id: &TaskId) -> bool {
        let completed = &self.conditions.completed;
        completed.contains(&**id)
            || renamed(&self.task.id, id).is_some_and(|id| completed.contains(&id))
    }

    fn time_hold(&self) -> Option<HoldReason> {
        let now = self.conditions.now;
        if let Some(delay) = &self.run.delay
            && delay.until().is_none_or(|until| until > now)
        {
            return Some(delay.clone());
        }
        let not_before = self.task.not_before?.0;
        if not_before <= now {
            return None;
        }
        let time = LocalTime::new(not_before, &self.conditions.config.timezone, now);
        Some(HoldReason::NotBefore(time))
    }

    /// What would make this run pointless or harmful, whether or not the agent is free.
    fn start_hold(&self, agent: &Name) -> Option<HoldReason> {
        let conditions = self.conditions;
        let facts = &self.status.facts;
        if let Some(halt) = conditions.halt {
            return Some(HoldReason::Halted(halt.clone()));
        }
        if let Some(hold) = conditions.repo_hold(facts, agent) {
            return Some(hold);
        }
        if let Some(limit) = conditions.spent_budget(facts, self.task, agent, self.run.slot) {
            return Some(HoldReason::TaskBudgetSpent(limit));
        }
        let branch = TaskStatus::branch(agent, &self.task.id);
        if let Some(cause) = conditions.blocked_branches.get(&branch) {
            return Some(HoldReason::BranchInTheWay(cause.clone()));
        }
        if conditions.checkouts.contains(&branch) {
            return Some(HoldReason::BranchCheckedOut(branch));
        }
        facts.stale_base_reason().map(HoldReason::StaleBase)
    }
}

/// Whether a task has released those that come after it.
///
/// Work that has landed stays done, whatever is asked for later. So does an answer, if its task is
/// deleted or repeats, because that question is not asked again.
fn has_been_done(status: &TaskStatus) -> bool {
    let facts = &status.facts;
    if status.state == State::Done || facts.landing.as_ref().is_some_and(|landing| landing.done) {
        return true;
    }
    if facts.path.is_some() && !facts.repeats() {
        return false;
    }
    let mut runs = facts.runs().iter();
    runs.any(|run| run.ended(Outcome::Answered).is_some())
}
