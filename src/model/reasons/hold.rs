//! Why a task is waiting.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::{AgentHold, LocalTime, ReasonCode, RunFailure};
use crate::base::text;
use crate::model::halt::Halt;
use crate::model::money::Usd;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::spend::{Limit, Spent};
use crate::model::task_status::State;

#[derive(Debug, Clone)]
pub enum HoldReason {
    /// Its `status` is a word such as `draft`.
    Status(String),
    /// This line of its text gives a status, and its front matter gives none.
    StatusInText(String),
    UnknownAssignee {
        named: Vec<String>,
        known: Vec<Name>,
    },
    /// It names only agents that its project does not admit.
    AgentNotAdmitted {
        project: Name,
        admitted: Vec<Name>,
    },
    /// Its project cannot be fetched, or its workspace does not open. The cause is the daemon's.
    ProjectUnavailable {
        project: Name,
        cause: String,
    },
    /// No approval names a version of its project's dev container.
    EnvironmentUnapproved(Name),
    /// It comes after a task that has a run to come.
    AfterPending(TaskId),
    AfterUnfinished(TaskId, State),
    AfterCancelled(TaskId),
    AfterUnknown(TaskId),
    AfterCycle(Arc<Cycle>),
    NotBefore(LocalTime),
    Retry {
        failure: RunFailure,
        number: usize,
        allowed: usize,
        at: LocalTime,
    },
    NextSlot(LocalTime),
    NoMoreSlots,
    Halted(Halt),
    /// This and the next three hold the message of the code that found the fault.
    MissingReading(String),
    MissingSkill(String),
    UnfetchedPaths(String),
    BranchInTheWay(String),
    BranchCheckedOut(String),
    StaleBase(StaleBase),
    TaskBudgetSpent(Limit),
    /// Runs in a row have cost this much, and each met a limit before it changed anything.
    WastedSpending {
        task: TaskId,
        runs: usize,
        amount: Usd,
        /// What the last run's record says of the limit.
        message: String,
    },
    Agent(AgentHold),
    ReviewQueueFull {
        /// The tasks that take up the queue.
        holders: Arc<[TaskId]>,
        limit: usize,
    },
    /// A person has cancelled it, and the request is still in the daemon's inbox.
    CancellationPending,
}

impl HoldReason {
    pub fn code(&self) -> ReasonCode {
        match self {
            Self::Status(_) => ReasonCode::HeldByStatus,
            Self::StatusInText(_) => ReasonCode::StatusInText,
            Self::UnknownAssignee { .. } => ReasonCode::UnknownAssignee,
            Self::AgentNotAdmitted { .. } => ReasonCode::AgentNotAdmitted,
            Self::ProjectUnavailable { .. } => ReasonCode::ProjectUnavailable,
            Self::EnvironmentUnapproved(_) => ReasonCode::EnvironmentUnapproved,
            Self::AfterPending(_) | Self::AfterUnfinished(..) => ReasonCode::AfterUnfinished,
            Self::AfterCancelled(_) => ReasonCode::AfterCancelled,
            Self::AfterUnknown(_) => ReasonCode::AfterUnknown,
            Self::AfterCycle(_) => ReasonCode::AfterCycle,
            Self::NotBefore(_) => ReasonCode::NotBefore,
            Self::Retry { .. } => ReasonCode::RetryScheduled,
            Self::NextSlot(_) => ReasonCode::NextSlot,
            Self::NoMoreSlots => ReasonCode::NoMoreSlots,
            Self::Halted(halt) => halt.code(),
            Self::MissingReading(_) => ReasonCode::MissingReading,
            Self::MissingSkill(_) => ReasonCode::MissingSkill,
            Self::UnfetchedPaths(_) => ReasonCode::UnfetchedPaths,
            Self::BranchInTheWay(_) => ReasonCode::BranchInTheWay,
            Self::BranchCheckedOut(_) => ReasonCode::BranchCheckedOut,
            Self::StaleBase(_) => ReasonCode::StaleBase,
            Self::TaskBudgetSpent(_) => ReasonCode::TaskBudgetSpent,
            Self::WastedSpending { .. } => ReasonCode::WastedSpending,
            Self::Agent(hold) => hold.code(),
            Self::ReviewQueueFull { .. } => ReasonCode::ReviewQueueFull,
            Self::CancellationPending => ReasonCode::CancellationPending,
        }
    }

    /// When it ends by itself, if it does.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::NotBefore(time) | Self::NextSlot(time) | Self::Retry { at: time, .. } => {
                Some(time.at)
            }
            Self::Agent(hold) => hold.until(),
            _ => None,
        }
    }

    /// Whether the task's own file asks for this wait.
    pub fn is_planned(&self) -> bool {
        matches!(
            self,
            Self::NotBefore(_)
                | Self::NextSlot(_)
                | Self::AfterPending(_)
                | Self::AfterUnfinished(..)
        )
    }

    /// Whether something is wrong that only a person can put right. A task is not stuck while it
    /// waits for a time, for another task, or because a person chose that it should.
    pub fn is_stuck(&self) -> bool {
        match self {
            Self::AfterCancelled(_)
            | Self::AfterUnknown(_)
            | Self::AfterCycle(_)
            | Self::AgentNotAdmitted { .. }
            | Self::ProjectUnavailable { .. }
            | Self::EnvironmentUnapproved(_)
            | Self::Halted(_)
            | Self::MissingReading(_)
            | Self::MissingSkill(_)
            | Self::UnfetchedPaths(_)
            | Self::BranchInTheWay(_)
            | Self::BranchCheckedOut(_)
            | Self::StaleBase(_)
            | Self::TaskBudgetSpent(_)
            | Self::WastedSpending { .. } => true,
            Self::Agent(hold) => hold.is_unequipped(),
            Self::Status(_)
            | Self::StatusInText(_)
            | Self::UnknownAssignee { .. }
            | Self::AfterPending(_)
            | Self::AfterUnfinished(..)
            | Self::NotBefore(_)
            | Self::Retry { .. }
            | Self::NextSlot(_)
            | Self::NoMoreSlots
            | Self::ReviewQueueFull { .. }
            | Self::CancellationPending => false,
        }
    }
}

impl fmt::Display for HoldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(
                f,
                "its status is \"{status}\"; remove that line, or make it \"To Do\", to run it"
            ),
            Self::StatusInText(line) => write!(
                f,
                "its text says \"{line}\"; give its front matter `status: done`, or \
                 `status: To Do` to run it"
            ),
            Self::UnknownAssignee { named, known } => {
                let known: Vec<&str> = known.iter().map(|name| &**name).collect();
                write!(
                    f,
                    "it is assigned to {}, who is not an approved agent; to have it run, name one \
                     of {}",
                    named.join(", "),
                    known.join(", ")
                )
            }
            Self::AgentNotAdmitted { project, admitted } => {
                let admitted = text::some_of(admitted.iter().map(|name| &**name));
                write!(
                    f,
                    "its agent is not among the `agents` of {project}; name one of {admitted}"
                )
            }
            Self::ProjectUnavailable { project, cause } => write!(f, "{project}: {cause}"),
            Self::EnvironmentUnapproved(project) => write!(
                f,
                "no approval names {project}'s dev container; run `agentlab approve --trunk`"
            ),
            Self::AfterPending(task) => {
                write!(f, "it comes after {task}, which is waiting for a run")
            }
            Self::AfterUnfinished(task, state) => {
                write!(f, "it comes after {task}, whose state is {state}")
            }
            Self::AfterCancelled(task) => write!(
                f,
                "it comes after {task}, whose state is cancelled; retry that, or take it out of \
                 `after`"
            ),
            Self::AfterUnknown(task) => write!(
                f,
                "it comes after {task}, and there is no such task; mend its `after`"
            ),
            Self::AfterCycle(cycle) => {
                write!(f, "its `after` goes round in a cycle, {cycle}; break it")
            }
            Self::NotBefore(time) => write!(f, "not before {time}"),
            Self::Retry {
                failure,
                number,
                allowed,
                at,
            } => {
                write!(f, "{failure}; retry {number} of {allowed} is at {at}")
            }
            Self::NextSlot(time) => write!(f, "its next run is at {time}"),
            Self::NoMoreSlots => f.write_str("its schedule has no more slots"),
            Self::Halted(halt) => write!(f, "{halt}"),
            Self::MissingReading(message)
            | Self::MissingSkill(message)
            | Self::UnfetchedPaths(message)
            | Self::BranchInTheWay(message) => f.write_str(message),
            Self::BranchCheckedOut(branch) => write!(
                f,
                "{branch} is checked out, and a run would move it; switch to another branch"
            ),
            Self::StaleBase(base) => write!(f, "{base}"),
            Self::TaskBudgetSpent(limit) => {
                let spent = Spent::Task(limit.clone());
                write!(f, "{spent}; raise {} to go on", limit.task_setting())
            }
            Self::WastedSpending {
                task,
                runs,
                amount,
                message,
            } => write!(
                f,
                "{runs} runs have spent {amount}, and each met a limit before changing anything \
                 ({message}); `agentlab retry {task}` goes on"
            ),
            Self::Agent(hold) => write!(f, "{hold}"),
            Self::ReviewQueueFull { holders, limit } => {
                let excess = holders.len() + 1 - limit;
                let holders = text::some_of(holders.iter().map(|id| &**id));
                write!(
                    f,
                    "the review queue is full, with {holders}; approve or cancel {excess}"
                )
            }
            Self::CancellationPending => {
                f.write_str("it is cancelled, but the daemon has yet to commit that")
            }
        }
    }
}

/// The commit that a branch was built on, which trunk no longer has.
#[derive(Debug, Clone, Copy)]
pub struct StaleBase(pub Sha);

impl fmt::Display for StaleBase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "its branch was built on {}, which is no longer on trunk; the daemon moves it, once \
             it is running and the branch is not checked out",
            self.0.short()
        )
    }
}

/// Tasks of which each comes after the next, and the last after the first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cycle {
    first_members: Vec<TaskId>,
    has_more_members: bool,
}

impl Cycle {
    const MAX_NAMED: usize = 8;

    pub fn new<'a>(mut members: impl Iterator<Item = &'a TaskId>) -> Self {
        let first_members = members.by_ref().take(Self::MAX_NAMED).cloned().collect();
        Self {
            first_members,
            has_more_members: members.next().is_some(),
        }
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ids: Vec<&str> = self.first_members.iter().map(|id| &**id).collect();
        if self.has_more_members {
            ids.push("…");
        }
        if let Some(first) = self.first_members.first() {
            ids.push(first);
        }
        f.write_str(&ids.join(" → "))
    }
}
