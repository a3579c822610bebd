//! Starts the previews of the work that is in review.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::follow_ups;
use crate::app::board::Board;
use crate::app::execute::{Probe, ProbeKind};
use crate::app::review::previews::{self, TargetPreview};
use crate::daemon::{Daemon, database_of};
use crate::gate::{Approved, TargetCommit};
use crate::model::names::{Name, Sha};
use crate::model::records::{Previewed, ProbeOutcome, Probed};
use crate::model::task_status::State;

/// The kind of the database's notes on which `Previews:` lines have been used.
const USED_SIGNATURE_NOTES: &str = "previewed";
/// After this, one that could not be started is tried again, if it needs no signature.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

/// The targets that each head reaches, by the approval in force and that head.
pub type ReachedTargets = HashMap<(Sha, Sha), Vec<Name>>;

impl Daemon {
    pub(super) fn start_previews(&mut self, board: &Board, now: Timestamp) -> Result<()> {
        let approved = &board.trunk.approved;
        if approved
            .config
            .targets
            .values()
            .all(|target| target.preview.is_none())
        {
            return Ok(());
        }
        let mut known = std::mem::take(&mut self.probes.reached_targets);
        for task in &board.tasks {
            let facts = &task.facts;
            let Some(head) = facts.work.as_ref().map(|work| work.head) else {
                continue;
            };
            if task.state == State::Running || task.state.is_finished() || facts.project.is_some() {
                continue;
            }
            let key = (approved.commit, head);
            let targets = match known.remove(&key) {
                Some(targets) => targets,
                None => previews::reached_targets(&self.control.repo, approved, head)?,
            };
            for preview in previews::on_targets(&self.control, board, &facts.id, head, &targets)? {
                let is_ready = task.state == State::Review || preview.needs_signature;
                if is_ready && !self.start_preview(board, &preview, head, now)? {
                    follow_ups::send_back(&self.control, board, task, &preview, now)?;
                }
            }
            self.probes.reached_targets.insert(key, targets);
        }
        Ok(())
    }

    /// Returns whether it has started.
    fn start_preview(
        &mut self,
        board: &Board,
        preview: &TargetPreview,
        head: Sha,
        now: Timestamp,
    ) -> Result<bool> {
        let target = &preview.target;
        let kind = ProbeKind::Preview(head);
        let history = board.history_of(target);
        if history.is_busy() || self.probes.is_active(target, kind) {
            return Ok(false);
        }
        let approval = if preview.needs_signature {
            self.use_signature(preview, head, history.state(), now)?
        } else {
            let is_due = preview.current().is_none_or(|last| {
                last.found.outcome == ProbeOutcome::Broken
                    && last.found.since + RETRY_INTERVAL <= now
            });
            is_due.then(|| preview.trusted.clone())
        };
        let Some(approval) = approval else {
            return Ok(false);
        };
        let probe = Probe {
            approval,
            target: target.clone(),
            kind,
            deployed: None,
            target_state: history.state(),
        };
        self.start_probe(probe, Some(preview.task.clone()));
        Ok(true)
    }

    /// Returns an approval that signs for the preview, and never the same one twice.
    fn use_signature(
        &mut self,
        preview: &TargetPreview,
        head: Sha,
        target_state: String,
        now: Timestamp,
    ) -> Result<Option<Arc<Approved>>> {
        let control = &self.control;
        let line = TargetCommit {
            target: preview.target.clone(),
            commit: head,
        };
        let Some((approval, None)) = preview.signature.clone() else {
            return Ok(None);
        };
        let chain = &control.chain;
        let is_in_journal = control
            .journal()?
            .is_some_and(|journal| chain.position(approval.commit) > chain.position(journal.start));
        let database = database_of(control)?;
        let key = format!("{} {line}", approval.commit);
        if !is_in_journal
            || database
                .find_note::<()>(USED_SIGNATURE_NOTES, &key)?
                .is_some()
        {
            return Ok(None);
        }
        database.note(USED_SIGNATURE_NOTES, &key, &())?;

        // This is what stays if the daemon dies before the end.
        let found = Probed {
            outcome: ProbeOutcome::Broken,
            reason: Some("it has begun, and has not ended".into()),
            output: String::new(),
            since: now,
            target_state,
        };
        let mut record = self.target_record(&line.target);
        let begun = Previewed {
            head,
            approval: approval.commit,
            found,
        };
        record.previews.insert(preview.task.clone(), begun);
        self.write_target_record(&line.target, record)?;
        Ok(Some(approval))
    }
}
