//! Why a task is in its state. Only a task that is done has no reason.

use std::fmt;

use jiff::Timestamp;

use super::{Awaiting, Failure, HoldReason, LocalTime, ReasonCode, ReviewConcern, StaleBase};
use crate::base::text;
use crate::model::names::{Name, TaskId};
use crate::model::task_status::State;

const MAX_QUESTION_LENGTH: usize = 200;

#[derive(Debug, Clone)]
pub enum TaskReason {
    Queued,
    /// It is queued, and the daemon is preparing its agent's workspace.
    AwaitsWorkspace {
        agent: Name,
    },
    /// It is queued, and the daemon's attempts to start it keep failing.
    CannotStart {
        cause: String,
    },
    Waiting(HoldReason),
    AtWork {
        task: TaskId,
        agent: Name,
    },
    WorkedByHand {
        agent: Name,
    },
    /// A run was left open, and its agent's workspace cannot be used to collect the work.
    CannotCollect {
        cause: String,
    },
    Asked {
        task: TaskId,
        agent: Name,
        question: String,
    },
    InReview {
        task: TaskId,
        concerns: Vec<ReviewConcern>,
    },
    /// The work is in review, and its policy findings keep it off the remote.
    NotPushed {
        task: TaskId,
        findings: usize,
    },
    /// The work is in review, and cannot be approved until its branch is moved.
    AwaitsRebase(StaleBase),
    Merged(Awaiting),
    Failed {
        task: TaskId,
        failure: Failure,
        /// A task that repeats runs again at its next slot.
        next_slot: Option<LocalTime>,
    },
    InvalidFile {
        fault: String,
    },
    FileDeleted {
        message: String,
    },
    Reverted {
        project: Option<Name>,
    },
    Cancelled {
        task: TaskId,
    },
}

impl TaskReason {
    pub fn state(&self) -> State {
        match self {
            Self::Queued | Self::AwaitsWorkspace { .. } | Self::CannotStart { .. } => State::Queued,
            Self::Waiting(_) => State::Waiting,
            Self::AtWork { .. } | Self::WorkedByHand { .. } | Self::CannotCollect { .. } => {
                State::Running
            }
            Self::Asked { .. } => State::Asking,
            Self::InReview { .. } | Self::NotPushed { .. } | Self::AwaitsRebase(_) => State::Review,
            Self::Merged(awaiting) => awaiting.state(),
            Self::Failed { .. } => State::Failed,
            Self::InvalidFile { .. } => State::Invalid,
            Self::Reverted { .. } => State::Reverted,
            Self::FileDeleted { .. } | Self::Cancelled { .. } => State::Cancelled,
        }
    }

    pub fn code(&self) -> ReasonCode {
        match self {
            Self::Queued => ReasonCode::Queued,
            Self::AwaitsWorkspace { .. } => ReasonCode::PreparingWorkspace,
            Self::CannotStart { .. } => ReasonCode::CannotStart,
            Self::Waiting(hold) => hold.code(),
            Self::AtWork { .. } => ReasonCode::AtWork,
            Self::WorkedByHand { .. } => ReasonCode::WorkedByHand,
            Self::CannotCollect { .. } => ReasonCode::CannotCollect,
            Self::Asked { .. } => ReasonCode::Asked,
            Self::InReview { concerns, .. } => match concerns[..] {
                [] | [ReviewConcern::SlotsSkipped] => ReasonCode::ReadyForReview,
                _ if has_conflicts(concerns) => ReasonCode::Conflicts,
                _ => ReasonCode::ReviewConcerns,
            },
            Self::NotPushed { .. } => ReasonCode::NotPushed,
            Self::AwaitsRebase(_) => ReasonCode::StaleBase,
            Self::Merged(awaiting) => awaiting.code(),
            Self::Failed { failure, .. } => failure.code(),
            Self::InvalidFile { .. } => ReasonCode::InvalidFile,
            Self::FileDeleted { .. } => ReasonCode::FileDeleted,
            Self::Reverted { .. } => ReasonCode::Reverted,
            Self::Cancelled { .. } => ReasonCode::Cancelled,
        }
    }

    /// When time alone will change the task's state.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Waiting(hold) => hold.until(),
            Self::Failed { next_slot, .. } => next_slot.as_ref().map(|slot| slot.at),
            _ => None,
        }
    }

    /// Whether it says only that the work is ready for review.
    pub fn is_simply_ready(&self) -> bool {
        matches!(self, Self::InReview { concerns, .. } if concerns.is_empty())
    }

    /// Whether the sentence ends by naming `agentlab review`.
    pub fn points_to_review(&self) -> bool {
        match self {
            Self::InReview { concerns, .. } => !has_conflicts(concerns),
            Self::Merged(awaiting) => awaiting.state() == State::Review,
            _ => false,
        }
    }

    /// The sentence without the commands for which the console has buttons.
    pub fn without_commands(&self) -> String {
        format!("{}{}", self.statement(), self.next_slot_clause())
    }

    fn statement(&self) -> String {
        match self {
            Self::Queued => "it starts when its agent is free and `agentlab up` is running".into(),
            Self::AwaitsWorkspace { agent } => format!(
                "{agent}'s workspace is being prepared; building its image can take minutes, and \
                 the daemon's log shows how far that is"
            ),
            Self::CannotStart { cause } => format!("the daemon keeps failing to start it: {cause}"),
            Self::Waiting(hold) => hold.to_string(),
            Self::AtWork { task, agent } => {
                format!("{agent} is at work; watch with `agentlab logs {task} -f`")
            }
            Self::WorkedByHand { agent } => {
                format!("somebody is working on it by hand, in {agent}'s workspace")
            }
            Self::CannotCollect { cause } => format!("its work cannot be collected yet: {cause}"),
            Self::Asked {
                agent, question, ..
            } => {
                let question = text::short(question, MAX_QUESTION_LENGTH);
                format!("{agent} asks \"{question}\"")
            }
            Self::InReview { concerns, .. } if concerns.is_empty() => "ready".into(),
            Self::InReview { concerns, .. } => {
                let concerns: Vec<String> = concerns.iter().map(ToString::to_string).collect();
                concerns.join("; ")
            }
            Self::NotPushed { task, findings } => format!(
                "it has {}, so it was not pushed; `agentlab show {task}` lists them, and \
                 `agentlab revise {task}` can have them mended",
                text::count(*findings, "policy finding")
            ),
            Self::AwaitsRebase(base) => base.to_string(),
            Self::Merged(awaiting) => awaiting.without_commands(),
            Self::Failed { task, failure, .. } => failure.describe(task),
            Self::InvalidFile { fault } => fault.clone(),
            Self::FileDeleted { message } => message.clone(),
            Self::Reverted { project: None } => "an approval has undone it".into(),
            Self::Reverted {
                project: Some(name),
            } => {
                format!("an approval has undone it here, but not its commit in {name}")
            }
            Self::Cancelled { task } => {
                format!("its file says so; `agentlab retry {task}` brings it back")
            }
        }
    }

    /// What to type next, with the punctuation that joins it to the statement.
    fn command_clause(&self) -> String {
        match self {
            Self::Asked { task, .. } => format!("; reply with `agentlab answer {task} TEXT`"),
            Self::InReview { task, concerns } if has_conflicts(concerns) => {
                format!(": `agentlab revise {task} --update`")
            }
            Self::InReview { task, .. } => format!(": `agentlab review {task}`"),
            Self::Merged(awaiting) => awaiting.command_clause(),
            Self::Failed { task, failure, .. } if failure.is_explained_by_log() => {
                format!("; see `agentlab logs {task}`, then `agentlab retry {task}`")
            }
            _ => String::new(),
        }
    }

    fn next_slot_clause(&self) -> String {
        match self {
            Self::Failed {
                next_slot: Some(slot),
                ..
            } => format!("; its next run is at {slot}"),
            _ => String::new(),
        }
    }
}

impl fmt::Display for TaskReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.statement())?;
        f.write_str(&self.command_clause())?;
        f.write_str(&self.next_slot_clause())
    }
}

fn has_conflicts(concerns: &[ReviewConcern]) -> bool {
    concerns.iter().any(|concern| {
        matches!(
            concern,
            ReviewConcern::Conflicts(_) | ReviewConcern::BaseGone
        )
    })
}
