//! The state that a task is in, as the planner works it out.

use jiff::Timestamp;

use super::names::{Name, TaskId};
use super::records::Cause;
use super::task::Status;
use super::task_facts::TaskFacts;
use super::values::keywords;

#[derive(Debug, Clone)]
pub struct TaskStatus {
    pub facts: TaskFacts,
    pub state: State,
    /// What a person can do about it. Only `done` has none.
    pub reason: Option<String>,
    /// Who has it, or would get it.
    pub agent: Option<Name>,
    /// Why that agent.
    pub routing: Option<String>,
    /// The run that it is queued or waiting for.
    pub pending_run: Option<PendingRun>,
    /// Who should give a second opinion now.
    pub reviewer: Option<Name>,
    /// Its branch is to be moved onto trunk now.
    pub needs_rebase: bool,
    /// The tasks that it comes after. An id that names no task is kept as it was written.
    pub after: Vec<TaskId>,
    /// It is waiting for something that only a person can put right.
    pub is_stuck: bool,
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
        Running = "running",
        Queued = "queued",
        Waiting = "waiting",
        Cancelled = "cancelled",
        Done = "done",
    }
);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingRun {
    pub cause: Cause,
    pub slot: Option<Timestamp>,
    /// Not before then, for this reason.
    pub delay: Option<(Timestamp, String)>,
}

impl State {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Cancelled | Self::Done)
    }
}

impl TaskStatus {
    pub fn branch(agent: &Name, task: &TaskId) -> String {
        format!("agent/{agent}/{task}")
    }

    /// Whether its file says that a run should not go on. A file with a typo in it does not.
    pub fn is_withdrawn(&self) -> bool {
        let says_stop = |status: &Status| match status {
            Status::Other(word) => word.eq_ignore_ascii_case("draft"),
            Status::Cancelled | Status::Done => true,
            Status::Open | Status::InText(_) => false,
        };
        self.facts.path.is_none()
            || self
                .facts
                .task
                .as_ref()
                .is_ok_and(|task| says_stop(&task.status))
    }
}
