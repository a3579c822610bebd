//! One `Runs:` line of one approval, and how far it has got.

use jiff::Timestamp;
use std::sync::Arc;

use crate::gate::{Approved, RunsEntry};
use crate::model::names::Sha;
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
    /// It was approved after the journal began, so it may start something on this machine.
    pub is_in_journal: bool,
    /// What it must wait for, beside its turn on the target.
    pub condition: Option<Condition>,
    /// When its plan next runs, if that repeats.
    pub next_slot: Option<Timestamp>,
    /// The approval whose deploy is made again if this one fails.
    pub rolls_back_to: Option<Arc<Approved>>,
}

#[derive(Debug, Clone)]
pub struct Condition {
    pub reason: ExecutionReason,
    /// It will be met without anybody's help.
    pub is_coming: bool,
    /// What was approved later goes first meanwhile.
    pub steps_aside: bool,
}

impl Condition {
    /// One that ends by itself.
    pub fn passing(reason: ExecutionReason) -> Self {
        Self {
            reason,
            is_coming: true,
            steps_aside: false,
        }
    }

    /// One that only a person can end.
    pub fn stuck(reason: ExecutionReason) -> Self {
        Self {
            reason,
            is_coming: false,
            steps_aside: false,
        }
    }

    pub fn aside(self) -> Self {
        Self {
            steps_aside: true,
            ..self
        }
    }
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

    /// This machine's journal has news of it that the ledger lacks.
    pub fn awaits_record(&self) -> bool {
        self.is_ours && !self.is_recorded
    }

    /// The commit whose files it runs from, unless those are a project's.
    pub fn files(&self) -> Sha {
        let plan = self.entry.as_written();
        plan.and_then(|plan| plan.files)
            .unwrap_or(self.approval.commit)
    }

    pub fn is_deploy_to(&self, target: &str) -> bool {
        !self.entry.is_plan() && self.entry.target().is_some_and(|name| **name == *target)
    }

    /// When time alone may let it start.
    pub fn wakes_at(&self) -> Option<Timestamp> {
        match self.condition.as_ref().map(|condition| &condition.reason) {
            Some(ExecutionReason::AwaitsWindow(time) | ExecutionReason::AwaitsTime(time)) => {
                Some(time.at)
            }
            _ => self.next_slot,
        }
    }

    /// Whether it is waiting or running.
    pub fn is_open(&self) -> bool {
        matches!(self.progress.state, Stage::Pending | Stage::Running)
    }

    /// Whether nobody needs to wait for it or do anything about it.
    pub fn is_settled(&self) -> bool {
        match self.progress.state {
            Stage::Succeeded | Stage::Skipped => true,
            Stage::Failed | Stage::Unknown => self.is_superseded,
            Stage::Pending | Stage::Running => false,
        }
    }

    /// Whether it has failed or is held, and stays so until somebody acts.
    pub fn needs_a_person(&self) -> bool {
        match self.progress.state {
            Stage::Pending => !self.is_coming,
            Stage::Failed | Stage::Unknown => !self.is_settled(),
            Stage::Running | Stage::Succeeded | Stage::Skipped => false,
        }
    }

    /// Whether it, or a later slot of it, has yet to begin.
    pub fn has_more_to_run(&self) -> bool {
        self.progress.state == Stage::Pending || self.next_slot.is_some()
    }

    /// Why this version will not run it, if it was signed and has not begun.
    pub fn refusal(&self) -> Option<String> {
        match &self.entry.work {
            Err(cause) if self.progress.state == Stage::Pending => Some(cause.to_string()),
            _ => None,
        }
    }

    pub fn skip(&mut self, reason: ExecutionReason) {
        self.condition = None;
        self.progress = Progress::new(Stage::Skipped, Some(reason.to_string()));
        self.reason = Some(reason);
    }

    pub fn ledger_is_up_to_date(&self) -> bool {
        let Some(recorded) = &self.recorded else {
            return false;
        };
        // "Running" must never replace what may be another daemon's claim, or its record of the end.
        let would_overwrite = self.progress.state == Stage::Running
            && recorded.state != Stage::Pending
            && recorded.slot >= self.progress.slot;
        *recorded == self.progress || would_overwrite
    }
}
