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
        let check = Check {
            board,
            history,
            kind,
            schedule,
        };
        let due_at = check.due_at(database.find_note(LAST_START_NOTES, &key)?, &start);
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

/// One target's `verify` or `drift`.
struct Check<'a> {
    board: &'a Board,
    history: &'a TargetHistory<'a>,
    kind: ProbeKind,
    schedule: Option<&'a Schedule>,
}

impl Check<'_> {
    /// `next` is the start that it would have now.
    fn due_at(&self, mut last: Option<LastStart>, next: &LastStart) -> Option<Timestamp> {
        last.take_if(|last| last.target_state != next.target_state);
        let scheduled_at = self.scheduled_at(last.as_ref(), next.at);
        let outcome = self.outcome();
        if outcome == Some(ProbeOutcome::Passed) {
            return scheduled_at;
        }
        let (Some(outcome), Some(last)) = (outcome, last) else {
            return Some(next.at);
        };
        // An approval may have mended the command.
        if last.approval != next.approval {
            return Some(next.at);
        }
        if self.kind == ProbeKind::Drift && outcome == ProbeOutcome::Failed {
            return scheduled_at;
        }
        scheduled_at
            .into_iter()
            .chain([last.at + RECHECK_INTERVAL])
            .min()
    }

    fn scheduled_at(&self, last: Option<&LastStart>, now: Timestamp) -> Option<Timestamp> {
        let schedule = self.schedule?;
        let ended_at = self
            .history
            .last_begun()
            .and_then(|execution| execution.progress.ended_at);
        match last.map(|last| last.at).or(ended_at) {
            Some(time) => schedule.next_after(time, &self.board.trunk.approved.config.timezone),
            None => Some(now),
        }
    }

    /// What is known of the target as it now is. `None` if that has to be found out.
    fn outcome(&self) -> Option<ProbeOutcome> {
        let history = self.history;
        let found = self
            .board
            .record_of(history.name)
            .and_then(|record| match self.kind {
                ProbeKind::Verify => record.health.as_ref(),
                _ => record.drift.as_ref(),
            });
        if let Some(found) = history.if_current(found) {
            return Some(found.outcome);
        }
        let has_nothing_to_verify = self.schedule.is_none() && history.last_begun().is_none();
        let needs_no_look = self.kind == ProbeKind::Verify
            && (history.last_run_was_verified() || has_nothing_to_verify);
        needs_no_look.then_some(ProbeOutcome::Passed)
    }
}
