//! One `Runs:` line of one approval, and how far it has got.

use std::sync::Arc;

use crate::gate::{Approved, RunsEntry};
use crate::model::progress::{ExecutionKey, Progress, Stage, execution_id};
use crate::model::reasons::ExecutionReason;

#[derive(Debug, Clone)]
pub struct Execution {
    pub approval: Arc<Approved>,
    pub entry: RunsEntry,
    pub progress: Progress,
    pub reason: Option<ExecutionReason>,
    /// This machine's journal is what says how far it got.
    pub is_ours: bool,
    /// The ledger has nothing to learn from the journal.
    pub is_recorded: bool,
    /// How the ledger says that it ended.
    pub recorded_end: Option<Progress>,
    /// It is `skipped` only because it was approved before the journal began. Nobody decided that.
    pub predates_journal: bool,
    /// Nothing stands between it and its start.
    pub is_next: bool,
    /// It will start without anybody's help.
    pub is_coming: bool,
    /// A later approval reruns or skips it.
    pub is_superseded: bool,
    /// What the ledger says of it.
    pub recorded: Option<Progress>,
}

impl Execution {
    pub fn id(&self) -> String {
        execution_id(self.approval.commit, &self.entry.line)
    }

    pub fn key(&self) -> ExecutionKey {
        ExecutionKey {
            approval: self.approval.commit,
            line: self.entry.line.clone(),
        }
    }

    /// Whether nobody needs to wait for it or do anything about it.
    pub fn is_settled(&self) -> bool {
        match self.progress.state {
            Stage::Succeeded | Stage::Skipped => true,
            Stage::Failed | Stage::Unknown => self.is_superseded,
            Stage::Pending | Stage::Running => false,
        }
    }

    /// Why this version will not run it, if it was signed and has not begun.
    pub fn refusal(&self) -> Option<String> {
        match &self.entry.work {
            Err(cause) if self.progress.state == Stage::Pending => Some(cause.to_string()),
            _ => None,
        }
    }

    pub fn skip(&mut self, reason: ExecutionReason) {
        self.progress = Progress::new(Stage::Skipped, Some(reason.to_string()));
        self.reason = Some(reason);
    }

    pub fn ledger_is_up_to_date(&self) -> bool {
        let Some(recorded) = &self.recorded else {
            return false;
        };
        // "Running" must never replace what may be another daemon's claim, or its record of the end.
        let would_overwrite =
            self.progress.state == Stage::Running && recorded.state != Stage::Pending;
        *recorded == self.progress || would_overwrite
    }
}
