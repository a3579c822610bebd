//! When a target's `verify` and its `drift` run by themselves.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::app::board::Board;
use crate::app::board::targets::TargetHistory;
use crate::app::execute::{Probe, ProbeKind};
use crate::daemon::{Daemon, database_of};
use crate::model::calendar::Schedule;
use crate::model::names::Sha;
use crate::model::records::ProbeOutcome;

/// The kind of the database's notes on when each was last started.
const LAST_START_NOTES: &str = "probe";
/// An unhealthy stage holds those after it, so its recovery must be noticed with no schedule.
const RECHECK_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

#[derive(Serialize, Deserialize)]
struct LastStart {
    at: Timestamp,
    approval: Sha,
    target_state: String,
}

impl Daemon {
    /// Returns when the next is due.
    pub(super) fn start_checks(
        &mut self,
        board: &Board,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let mut due_times = Vec::new();
        for (name, target) in &board.trunk.approved.config.targets {
            let mut checks = Vec::new();
            if let Some(verify) = &target.verify {
                checks.push((ProbeKind::Verify, verify.schedule.as_ref()));
            }
            if let Some(drift) = &target.drift {
                checks.push((ProbeKind::Drift, Some(&drift.schedule)));
            }
            for (kind, schedule) in checks {
                let history = board.history_of(name);
                if !history.is_busy() && !self.probes.is_active(name, kind) {
                    due_times.extend(self.start_check(board, &history, kind, schedule, now)?);
                }
            }
        }
        Ok(due_times.into_iter().min())
    }

    /// Returns when it is due, if that is later.
    fn start_check(
        &mut self,
        board: &Board,
        history: &TargetHistory<'_>,
        kind: ProbeKind,
        schedule: Option<&Schedule>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let chain = &self.control.chain;
        let approval =
            chain.last_trusted(&self.control.repo, history.name, &board.trunk.approved)?;
        let database = database_of(&self.control)?;
        let key = format!("{} {}", kind.word(), history.name);
        let start = LastStart {
            at: now,
            approval: approval.commit,
            target_state: history.state(),
        };
        let record = board.record_of(history.name);
        let found = history.if_current(record.and_then(|record| match kind {
            ProbeKind::Verify => record.health.as_ref(),
            _ => record.drift.as_ref(),
        }));
        let outcome = found.map(|found| found.outcome);
        let has_passed = match outcome {
            None if kind == ProbeKind::Verify => {
                history.last_run_was_verified()
                    || (schedule.is_none() && history.last_begun().is_none())
            }
            _ => outcome == Some(ProbeOutcome::Passed),
        };

        let last: Option<LastStart> = database.find_note(LAST_START_NOTES, &key)?;
        let last = last.filter(|last| last.target_state == start.target_state);
        let ended_at = history
            .last_begun()
            .and_then(|execution| execution.progress.ended_at);
        let looked_at = last.as_ref().map(|last| last.at).or(ended_at);
        let zone = &board.trunk.approved.config.timezone;
        let mut due_at = schedule.and_then(|schedule| match looked_at {
            Some(time) => schedule.next_after(time, zone),
            None => Some(now),
        });
        if !has_passed {
            // An approval may have mended the command.
            match last.filter(|last| outcome.is_some() && last.approval == start.approval) {
                None => due_at = Some(now),
                Some(_) if kind == ProbeKind::Drift && outcome == Some(ProbeOutcome::Failed) => {}
                Some(last) => due_at = due_at.into_iter().chain([last.at + RECHECK_INTERVAL]).min(),
            }
        }
        if due_at.is_none_or(|time| time > now) {
            return Ok(due_at);
        }

        // A target that is behind is compared with the files that it was given.
        let mut deployed = None;
        if history.last_success().is_some() && history.behind(&self.control.repo)? > 0 {
            deployed = chain.approval(history.base()).cloned();
            deployed.take_if(|deployed| {
                chain.position(deployed.commit) > chain.position(approval.commit)
            });
        }
        database.note(LAST_START_NOTES, &key, &start)?;
        let probe = Probe {
            approval: approval.clone(),
            target: history.name.clone(),
            kind,
            deployed,
            target_state: start.target_state,
        };
        self.start_probe(probe, None);
        Ok(None)
    }
}
