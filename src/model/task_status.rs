//! The state that a task is in, as the planner works it out.

use jiff::Timestamp;

use super::names::{Name, TaskId};
use super::reasons::{HoldReason, TaskReason};
use super::records::Cause;
use super::task::Status;
use super::task_facts::TaskFacts;
use super::values::keywords;

#[derive(Debug, Clone)]
pub struct TaskStatus {
    pub facts: TaskFacts,
    pub state: State,
    /// Why it is in that state. Only `done` has no reason.
    pub reason: Option<TaskReason>,
    /// The agent that has it, or would get it.
    pub agent: Option<Name>,
    /// Why that agent was chosen.
    pub routing: Option<String>,
    /// The run that it is queued or waiting for.
    pub pending_run: Option<PendingRun>,
    /// Who should give a second opinion now.
    pub reviewer: Option<Name>,
    /// Whether its branch is to be moved onto trunk now.
    pub needs_rebase: bool,
    /// The tasks that it comes after. An id that names no task is kept as it was written.
    pub after: Vec<TaskId>,
    /// When time alone will change its state.
    pub wakes_at: Option<Timestamp>,
}

keywords!(
    /// In the order in which `status` lists them: what needs a person first.
    State {
        Asking = "asking",
        Failed = "failed",
        Invalid = "invalid",
        Review = "review",
        Merged = "merged",
        Delivered = "delivered",
        Running = "running",
        Queued = "queued",
        Waiting = "waiting",
        Cancelled = "cancelled",
        Reverted = "reverted",
        Done = "done",
    }
);

#[derive(Debug, Clone)]
pub struct PendingRun {
    pub cause: Cause,
    /// The slot of the task's schedule that it is for.
    pub slot: Option<Timestamp>,
    /// What it must wait for: a person, or the time of a retry or a slot, which may have passed.
    pub delay: Option<HoldReason>,
}

impl State {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Cancelled | Self::Reverted | Self::Done)
    }
}

impl TaskStatus {
    /// A task that is done. [`Self::set_reason`] puts it in any other state.
    pub fn done(facts: TaskFacts) -> Self {
        Self {
            facts,
            state: State::Done,
            reason: None,
            agent: None,
            routing: None,
            pending_run: None,
            reviewer: None,
            needs_rebase: false,
            after: Vec::new(),
            wakes_at: None,
        }
    }

    /// Sets the reason, with the state and the waking time that follow from it.
    pub fn set_reason(&mut self, reason: TaskReason) {
        self.state = reason.state();
        self.wakes_at = reason.until();
        self.reason = Some(reason);
    }

    /// The reason as a sentence. It is empty for a task that is done.
    pub fn reason_text(&self) -> String {
        match &self.reason {
            Some(reason) => reason.to_string(),
            None => String::new(),
        }
    }

    /// Why it is waiting, if it is.
    pub fn hold(&self) -> Option<&HoldReason> {
        match &self.reason {
            Some(TaskReason::Waiting(hold)) => Some(hold),
            _ => None,
        }
    }

    /// Whether it is waiting for something that only a person can put right.
    pub fn is_stuck(&self) -> bool {
        self.hold().is_some_and(HoldReason::is_stuck)
    }

    /// Whether `above`, if it has `stack`, may start from this task's work. Work with findings may
    /// hold a secret.
    pub fn can_be_base_of(&self, above: &Self) -> bool {
        let facts = &self.facts;
        let has_no_findings = facts
            .work_so_far()
            .is_some_and(|(_, end)| end.findings.is_empty());
        self.state == State::Review
            && facts.project == above.facts.project
            && facts.conflicts.is_empty()
            && has_no_findings
    }

    /// The name of the branch on which an agent works on a task.
    pub fn branch(agent: &Name, task: &TaskId) -> String {
        format!("agent/{agent}/{task}")
    }

    /// Whether its file says that a run should not go on. A file with a typo in it does not.
    pub fn is_withdrawn(&self) -> bool {
        if self.facts.path.is_none() {
            return true;
        }
        let Ok(task) = &self.facts.task else {
            return false;
        };
        match &task.status {
            Status::Other(word) => word.eq_ignore_ascii_case("draft"),
            Status::Cancelled | Status::Reverted | Status::Done => true,
            Status::Open | Status::InText(_) => false,
        }
    }
}
