//! Plans that repeat: whether each still does, and which of its slots is due.
//!
//! An execution holds only its latest slot, so a board costs the same however many have run.

use anyhow::Result;
use jiff::Timestamp;

use super::Execution;
use crate::app::control_repo::ControlRepo;
use crate::model::plan::Plan;
use crate::model::progress::{Progress, Stage};
use crate::model::reasons::{ExecutionReason, LocalTime};
use crate::planner::execution::Condition;

pub fn find_slots(
    control: &ControlRepo,
    executions: &mut [Execution],
    now: Timestamp,
) -> Result<()> {
    for execution in executions.iter_mut().filter(|one| one.entry.repeats()) {
        let state = execution.progress.state;
        if matches!(state, Stage::Running | Stage::Skipped) {
            continue;
        }
        if is_ended_by_an_approval(control, execution)? {
            execution.is_superseded = true;
            if state == Stage::Pending {
                execution.skip(ExecutionReason::Replaced);
            }
            continue;
        }
        // The end of one slot must be in the ledger before the next takes its place there.
        let is_recorded = !execution.awaits_record();
        if matches!(state, Stage::Pending | Stage::Succeeded) && is_recorded {
            find_slot(control, execution, now);
        }
    }
    Ok(())
}

/// Whether a later approval runs or skips its line, or has changed or removed its plan.
fn is_ended_by_an_approval(control: &ControlRepo, execution: &Execution) -> Result<bool> {
    let repo = &control.repo;
    let line = &execution.entry.line;
    let position = control.chain.position(execution.approval.commit);
    let later = &control.chain.approvals()[position.map_or(0, |own| own + 1)..];
    if later
        .iter()
        .any(|one| one.runs.contains(line) || one.skips.contains(line))
    {
        return Ok(true);
    }
    let mut known_file = repo.entry(execution.approval.tree, line)?;
    for approval in later {
        let file = repo.entry(approval.tree, line)?;
        if file == known_file {
            continue;
        }
        let Some(entry) = file.filter(|entry| entry.is_regular()) else {
            return Ok(true);
        };
        let plan = repo.parse(entry.id, Plan::parse)?.ok().flatten();
        if plan.as_ref() != execution.entry.as_written() {
            return Ok(true);
        }
        known_file = file;
    }
    Ok(false)
}

fn find_slot(control: &ControlRepo, execution: &mut Execution, now: Timestamp) {
    let Ok(plan) = &execution.entry.work else {
        return;
    };
    let zone = &execution.approval.config.timezone;
    let last = &execution.progress;
    let is_pending = last.state == Stage::Pending;
    let slot = match last.slot {
        // It was claimed, and provably never began.
        Some(slot) if is_pending => Some(slot),
        // However many slots have been missed, one runs.
        Some(slot) => plan
            .timing
            .slot_after(slot.max(last.started_at.unwrap_or(slot)), zone),
        None => plan.timing.slot_after(execution.approval.at, zone),
    };
    let is_over = plan.timing.until.is_some_and(|until| until < now);
    let line = execution.entry.line.clone();
    let (Some(slot), false) = (slot, is_over) else {
        if is_pending {
            step_aside(
                execution,
                Condition::stuck(ExecutionReason::Expired { line }),
            );
        }
        return;
    };
    if let Some(cause) = cause_to_stop(control, execution) {
        step_aside(
            execution,
            Condition::stuck(ExecutionReason::StandingStopped { line, cause }),
        );
        return;
    }
    execution.next_slot = Some(slot);
    if slot <= now {
        execution.is_ours &= is_pending;
        execution.progress = Progress::new(Stage::Pending, None);
        execution.progress.slot = Some(slot);
    } else if is_pending {
        let reason = ExecutionReason::AwaitsTime(LocalTime::new(slot, zone, now));
        step_aside(execution, Condition::passing(reason));
    }
}

fn cause_to_stop(control: &ControlRepo, execution: &Execution) -> Option<&'static str> {
    let current = control.chain.current();
    if !execution.is_in_journal {
        Some("it was approved before the daemon's machine was trusted or restored")
    } else if !current.signers.lists(&execution.approval.signer.key) {
        Some("the key that signed it is no longer listed")
    } else if !current
        .config
        .targets
        .contains_key(execution.entry.target()?)
    {
        Some("its target is no longer in the config")
    } else {
        None
    }
}

fn step_aside(execution: &mut Execution, condition: Condition) {
    execution.is_ours = false;
    execution.progress = Progress::new(Stage::Pending, None);
    execution.condition = Some(condition.aside());
}
