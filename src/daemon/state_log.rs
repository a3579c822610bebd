//! Logs each change on the board, once.

use std::collections::{HashMap, HashSet};

use tracing::{info, warn};

use crate::app::board::{Board, Execution, Trunk};
use crate::model::names::{RepoPath, Sha};
use crate::model::progress::{ExecutionKey, Stage};
use crate::model::reasons::HoldReason;
use crate::model::task_status::{State, TaskStatus};

/// It holds the last thing that it logged on each subject.
#[derive(Default)]
pub struct StateChangeLogger {
    approval: Option<Sha>,
    trunk_reason: Option<String>,
    /// By path, since two invalid files may have the same id.
    tasks: HashMap<RepoPath, Logged<State>>,
    executions: HashMap<ExecutionKey, Logged<Stage>>,
    /// What was already over on the first board is not news.
    has_seen_a_board: bool,
}

#[derive(PartialEq)]
struct Logged<S> {
    state: S,
    reason: Option<String>,
}

impl<S: std::fmt::Display> Logged<S> {
    fn log(&self, subject: &str, is_warning: bool) {
        let line = match &self.reason {
            Some(reason) => format!("{subject}: {}: {reason}", self.state),
            None => format!("{subject}: {}", self.state),
        };
        if is_warning {
            warn!("{line}");
        } else {
            info!("{line}");
        }
    }
}

impl StateChangeLogger {
    pub fn log_changes(&mut self, board: &Board) {
        self.log_trunk(&board.trunk);
        let mut files = 0;
        for task in &board.tasks {
            if let Some(path) = &task.facts.path {
                self.log_task(task, path);
                files += 1;
            }
        }
        if self.tasks.len() > files {
            self.forget_departed_tasks(board);
        }
        for execution in &board.executions {
            self.log_execution(execution);
        }
        self.has_seen_a_board = true;
    }

    fn log_trunk(&mut self, trunk: &Trunk) {
        let approved = &trunk.approved;
        if self.approval != Some(approved.commit) {
            self.approval = Some(approved.commit);
            let signer = &approved.signer.principal;
            info!("in force: approval {} by {signer}", approved.commit.short());
        }
        let reason = trunk.reason().map(|reason| reason.to_string());
        if reason != self.trunk_reason
            && let Some(reason) = &reason
        {
            warn!("{reason}");
        }
        self.trunk_reason = reason;
    }

    fn log_task(&mut self, task: &TaskStatus, path: &RepoPath) {
        let state = task.state;
        let reason = match state {
            State::Queued => None,
            _ => task.reason.as_ref().map(ToString::to_string),
        };
        let current = Logged { state, reason };
        if self.tasks.get(path) == Some(&current) {
            return;
        }
        let is_warning = match state {
            State::Failed | State::Invalid => true,
            State::Waiting => {
                !task.is_withdrawn() && !task.hold().is_some_and(HoldReason::is_planned)
            }
            _ => false,
        };
        if self.has_seen_a_board || !state.is_finished() {
            current.log(&task.facts.id, is_warning);
        }
        self.tasks.insert(path.clone(), current);
    }

    /// Finished tasks leave the board, and must leave the daemon's memory too.
    fn forget_departed_tasks(&mut self, board: &Board) {
        let paths = board.tasks.iter().flat_map(|task| &task.facts.path);
        let paths: HashSet<&RepoPath> = paths.collect();
        self.tasks.retain(|path, _| paths.contains(path));
    }

    fn log_execution(&mut self, execution: &Execution) {
        let state = execution.progress.state;
        let is_settled = execution.is_settled();
        let has_failed = matches!(state, Stage::Failed | Stage::Unknown);
        // The failure was logged when it happened. That a later approval has settled it is no news.
        if is_settled && has_failed {
            return;
        }
        let reason = match &execution.reason {
            Some(reason) if !is_settled => Some(reason.to_string()),
            _ => None,
        };
        let current = Logged { state, reason };
        let key = execution.key();
        if self.executions.get(&key) == Some(&current) {
            return;
        }
        if self.has_seen_a_board || !is_settled {
            let subject = match execution.entry.target() {
                Some(target) => format!("{} on {target}", key.line),
                None => key.line.clone(),
            };
            current.log(&subject, has_failed);
        }
        self.executions.insert(key, current);
    }
}
