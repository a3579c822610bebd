//! Makes a cancellation take effect while it still waits in the inbox.
//!
//! Trunk can refuse the daemon's commit for a long time, and the task must not run on meanwhile.

use std::sync::Arc;

use super::requests::{Relayed, Request};
use crate::app::board::Board;
use crate::git::Repo;
use crate::model::reasons::{HoldReason, TaskReason};
use crate::model::task::Status;
use crate::model::task_status::{State, TaskStatus};

impl Board {
    /// Stops and holds each task that one of the `waiting` requests cancels.
    pub fn hold_cancelled(&mut self, repo: &Repo, waiting: &[Relayed]) {
        for relayed in waiting {
            let Request::Cancel { id } = &relayed.request else {
                continue;
            };
            if relayed.check_seen(repo, self).is_err() {
                continue;
            }
            if let Some(task) = self.tasks.iter_mut().find(|task| *task.facts.id == **id) {
                task.hold_for_cancellation();
            }
        }
    }
}

impl TaskStatus {
    fn hold_for_cancellation(&mut self) {
        if !matches!(self.state, State::Running | State::Queued | State::Waiting) {
            return;
        }
        if let Ok(task) = &mut self.facts.task {
            Arc::make_mut(task).status = Status::Cancelled;
        }
        if self.state != State::Running {
            self.set_reason(TaskReason::Waiting(HoldReason::CancellationPending));
            self.pending_run = None;
        }
    }
}
