//! Why work that has reached trunk is not in its project yet.

use super::ReasonCode;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::task_status::State;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeliveryWait {
    pub task: TaskId,
    pub project: Name,
    pub step: DeliveryStep,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DeliveryStep {
    /// No approval has a `Lands:` line for it.
    Unsigned,
    /// Its file under `.agentlab/deliveries/` has this fault.
    Unreadable(String),
    /// It is signed, and the daemon has yet to push it.
    Pushing {
        result: Sha,
        error: Option<String>,
    },
    /// The project moved on between the signature and the push.
    Outdated {
        result: Sha,
    },
    /// It is on its branch, and the daemon has yet to open its pull request.
    NoPullRequest {
        error: Option<String>,
    },
    /// It is with the client, at this pull request or branch.
    Open {
        place: String,
    },
    /// It was open when it was last seen, and `error` says why it cannot be seen now.
    Unfollowed {
        place: String,
        error: String,
    },
    Closed {
        place: String,
    },
}

impl DeliveryWait {
    pub fn state(&self) -> State {
        match self.step {
            DeliveryStep::Unsigned | DeliveryStep::Outdated { .. } => State::Review,
            DeliveryStep::Pushing { .. } | DeliveryStep::NoPullRequest { .. } => State::Merged,
            DeliveryStep::Open { .. } | DeliveryStep::Unfollowed { .. } => State::Delivered,
            DeliveryStep::Unreadable(_) | DeliveryStep::Closed { .. } => State::Failed,
        }
    }

    pub fn code(&self) -> ReasonCode {
        match self.step {
            DeliveryStep::Unsigned => ReasonCode::DeliveryUnsigned,
            DeliveryStep::Pushing { error: None, .. }
            | DeliveryStep::NoPullRequest { error: None } => ReasonCode::Delivering,
            DeliveryStep::Unreadable(_)
            | DeliveryStep::Pushing { .. }
            | DeliveryStep::NoPullRequest { .. }
            | DeliveryStep::Unfollowed { .. } => ReasonCode::DeliveryFailing,
            DeliveryStep::Outdated { .. } => ReasonCode::BaseMoved,
            DeliveryStep::Open { .. } => ReasonCode::Delivered,
            DeliveryStep::Closed { .. } => ReasonCode::DeliveryClosed,
        }
    }

    /// Whether it goes on with no help from the operator.
    pub fn is_under_way(&self) -> bool {
        matches!(
            self.step,
            DeliveryStep::Pushing { error: None, .. }
                | DeliveryStep::NoPullRequest { error: None }
                | DeliveryStep::Open { .. }
        )
    }

    /// The signed commit, if the project's remote has not been given it.
    pub fn unpushed_result(&self) -> Option<Sha> {
        match self.step {
            DeliveryStep::Pushing { result, .. } | DeliveryStep::Outdated { result } => {
                Some(result)
            }
            _ => None,
        }
    }

    pub(super) fn without_commands(&self) -> String {
        let project = &self.project;
        match &self.step {
            DeliveryStep::Unsigned => format!("no approval lands it in {project}"),
            DeliveryStep::Unreadable(fault) => fault.clone(),
            DeliveryStep::Pushing { error: None, .. } => {
                format!("it is signed, and the daemon is to push it to {project}")
            }
            DeliveryStep::Pushing {
                error: Some(error), ..
            } => format!("it is signed, and cannot be pushed to {project}: {error}"),
            DeliveryStep::Outdated { .. } => {
                format!("{project} has moved since this was signed, so nothing was pushed")
            }
            DeliveryStep::NoPullRequest { error: None } => {
                format!("it is pushed to {project}, and the daemon is to open its pull request")
            }
            DeliveryStep::NoPullRequest { error: Some(error) } => {
                format!("it is pushed to {project}, and has no pull request: {error}")
            }
            DeliveryStep::Open { place } => format!("{project} has yet to merge {place}"),
            DeliveryStep::Unfollowed { place, error } => {
                format!("it is with {project} at {place}, and cannot be followed: {error}")
            }
            DeliveryStep::Closed { place } => {
                format!("{place} was closed or deleted, and {project} does not have the work")
            }
        }
    }

    pub(super) fn command_clause(&self) -> String {
        let task = &self.task;
        match self.step {
            DeliveryStep::Unsigned | DeliveryStep::Outdated { .. } => {
                format!(": `agentlab review {task}`")
            }
            DeliveryStep::Closed { .. } => {
                format!("; `agentlab revise {task} TEXT`, or `agentlab cancel {task}`")
            }
            _ => String::new(),
        }
    }
}
