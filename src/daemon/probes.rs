//! Starts each target's `verify`, `drift` and `preview` when they are due, and records what they
//! find.

mod checks;
mod follow_ups;
mod previews;

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use self::previews::ReachedTargets;
use super::Daemon;
use super::event::Event;
use super::schedule::Item;
use crate::app::board::Board;
use crate::app::execute::{Probe, ProbeKind};
use crate::git::ledger::Record;
use crate::model::names::{Name, TaskId};
use crate::model::records::{Previewed, ProbeOutcome, Probed, TargetRecord};

#[derive(Default)]
pub struct Probes {
    /// Each target runs one of each kind at a time. One stays here until it is recorded.
    active: HashSet<(Name, &'static str)>,
    unrecorded: Vec<ProbeResult>,
    reached_targets: ReachedTargets,
}

pub struct ProbeResult {
    probe: Probe,
    /// The task, if it is a preview.
    task: Option<TaskId>,
    found: Probed,
}

impl Probes {
    pub fn finish(&mut self, result: ProbeResult) {
        self.unrecorded.push(result);
    }

    fn is_active(&self, target: &Name, kind: ProbeKind) -> bool {
        self.active.contains(&(target.clone(), kind.word()))
    }
}

impl Daemon {
    pub(super) fn reconcile_probes(&mut self, board: &Board, now: Timestamp) {
        if !self.options.only_by_hand && !self.schedule.is_held(&Item::Probes) {
            let result = self.try_to_reconcile_probes(board, now);
            self.schedule.report(Item::Probes, result, now);
        }
    }

    /// Returns when it is next due. After a write to the ledger, that is at once, with a new board.
    fn try_to_reconcile_probes(
        &mut self,
        board: &Board,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        if self.record_probes(board)? {
            return Ok(Some(now));
        }
        if self.is_stopping || !self.may_start_work() || board.trunk.halt.is_some() {
            return Ok(None);
        }
        follow_ups::request_diagnoses(&self.control, board, now)?;
        self.start_previews(board, now)?;
        self.start_checks(board, now)
    }

    fn start_probe(&mut self, probe: Probe, task: Option<TaskId>) {
        self.probes
            .active
            .insert((probe.target.clone(), probe.kind.word()));
        let production = self.executions.production().clone();
        self.background.spawn(async move {
            let found = production.probe(&probe).await;
            Event::Probe(Box::new(ProbeResult { probe, task, found }))
        });
    }

    /// Returns whether the ledger has changed.
    fn record_probes(&mut self, board: &Board) -> Result<bool> {
        let mut has_written = false;
        for (name, recorded) in &board.target_records {
            let Ok(name) = name.parse() else {
                continue;
            };
            let record = without_obsolete_findings(board, &name, recorded);
            has_written |= self.write_target_record(&name, record)?;
        }
        while let Some(result) = self.probes.unrecorded.last() {
            let target = result.probe.target.clone();
            let kind = result.probe.kind;
            let mut record = self.target_record(&target);
            result.add_to(&mut record, &board.history_of(&target).state());
            has_written |= self.write_target_record(&target, record)?;
            self.probes.unrecorded.pop();
            self.probes.active.remove(&(target, kind.word()));
        }
        Ok(has_written)
    }

    fn target_record(&self, target: &str) -> TargetRecord {
        let recorded = self.control.ledger.targets.get(target);
        recorded
            .map(|record| TargetRecord::clone(record))
            .unwrap_or_default()
    }

    /// Returns whether it differs from what the ledger had.
    fn write_target_record(&mut self, target: &Name, record: TargetRecord) -> Result<bool> {
        if record == self.target_record(target) {
            return Ok(false);
        }
        self.ownership.announce(&mut self.control)?;
        let control = &mut self.control;
        let record = Record::Target(target.clone(), Box::new(record));
        control
            .ledger
            .append(&control.repo, &format!("Looked at {target}"), &record)?;
        Ok(true)
    }
}

impl ProbeResult {
    fn add_to(&self, record: &mut TargetRecord, target_state: &str) {
        let mut found = self.found.clone();
        let place = match (self.probe.kind, &self.task) {
            (ProbeKind::Preview(head), Some(task)) => {
                let approval = self.probe.approval.commit;
                record.previews.insert(
                    task.clone(),
                    Previewed {
                        head,
                        approval,
                        found,
                    },
                );
                return;
            }
            // A deploy began meanwhile, so it may have seen half of that.
            _ if found.target_state != target_state => return,
            (ProbeKind::Verify, _) => &mut record.health,
            _ => &mut record.drift,
        };
        // The ledger gets a commit when there is news, and not one for every look.
        if found.outcome == ProbeOutcome::Passed {
            found.output.clear();
        }
        if let Some(before) = place
            .as_ref()
            .filter(|before| before.outcome == found.outcome)
        {
            if self.probe.kind == ProbeKind::Drift {
                found.since = before.since;
            } else if before.target_state == found.target_state {
                return;
            }
        }
        *place = Some(found);
    }
}

/// Drops the previews of work that has left its branch, and the findings of removed commands.
fn without_obsolete_findings(board: &Board, name: &Name, recorded: &TargetRecord) -> TargetRecord {
    let mut record = recorded.clone();
    let target = board.trunk.approved.config.targets.get(name);
    record
        .health
        .take_if(|_| target.is_none_or(|target| target.verify.is_none()));
    record
        .drift
        .take_if(|_| target.is_none_or(|target| target.drift.is_none()));
    record.previews.retain(|id, _| {
        let task = board.in_memory(id);
        task.is_some_and(|task| task.facts.work.is_some() && !task.state.is_finished())
    });
    record
}
