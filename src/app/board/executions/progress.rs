//! How far each execution has got, by this machine's journal and by the ledger.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::{Execution, is_carried_over, is_join};
use crate::app::control_repo::ControlRepo;
use crate::gate::{Approved, Chain, RunsEntry};
use crate::model::names::Sha;
use crate::model::progress::{Progress, Stage, execution_id};
use crate::model::reasons::ExecutionReason;
use crate::model::records::ExecutionRecord;

/// Makes an execution for each `Runs:` line, as if no later approval had dropped any.
pub fn read(control: &ControlRepo) -> Result<Vec<Execution>> {
    let mut journal = Default::default();
    let mut ledger_is_ours = false;
    if let Some(database) = &control.database {
        journal = database.executions()?;
        ledger_is_ours = database.host_id()? == control.ledger.daemon.host;
    }
    let covered = approvals_in_journal(control, ledger_is_ours)?;

    let mut executions: Vec<Execution> = Vec::new();
    for approval in control.chain.approvals() {
        let predates_journal = match &covered {
            Some(covered) => !covered.contains(&approval.commit),
            None => false,
        };
        let begun_in_fork = begun_in_fork(&control.chain, approval, &executions);
        for entry in approval.entries(&control.repo)? {
            let id = execution_id(approval.commit, &entry.line);
            let record = control.ledger.executions.get(&id);
            let mut execution = pending_execution(approval, entry, record);
            let in_journal = journal.remove(&(approval.commit, entry.line.clone()));
            let slots = in_journal.iter().chain(&execution.recorded);
            let latest_slot = slots.filter_map(|progress| progress.slot).max();
            execution.is_in_journal = !predates_journal;
            execution
                .recorded_end
                .take_if(|end| end.slot != latest_slot);
            if let Some(progress) = in_journal
                && progress.slot == latest_slot
                && overrules_ledger(&progress, execution.recorded.as_ref())
            {
                execution.progress = progress;
                execution.is_ours = true;
            } else if let Some(record) = record
                && execution
                    .recorded
                    .as_ref()
                    .is_none_or(|one| one.slot == latest_slot)
                && let Some(progress) = progress_in_ledger(record, ledger_is_ours)
            {
                execution.progress = progress;
            } else if predates_journal {
                execution.predates_journal = true;
                execution.skip(ExecutionReason::PredatesJournal);
            } else if repeats_any(&begun_in_fork, approval, entry) {
                execution.skip(ExecutionReason::BegunInFork);
            } else {
                execution.progress = progress_before_start(approval, entry);
                execution.progress.slot = latest_slot;
            }
            executions.push(execution);
        }
    }
    Ok(executions)
}

fn pending_execution(
    approval: &Arc<Approved>,
    entry: &RunsEntry,
    record: Option<&Result<ExecutionRecord, String>>,
) -> Execution {
    let recorded = match record {
        Some(Ok(record)) => Some(&record.progress),
        _ => None,
    };
    let recorded_end = recorded.filter(|progress| progress.ended_at.is_some());
    Execution {
        approval: approval.clone(),
        entry: entry.clone(),
        progress: Progress::new(Stage::Pending, None),
        reason: None,
        is_ours: false,
        is_recorded: false,
        recorded_end: recorded_end.cloned(),
        predates_journal: false,
        is_next: false,
        is_coming: false,
        is_superseded: false,
        recorded: recorded.cloned(),
        is_in_journal: true,
        condition: None,
        next_slot: None,
        rolls_back_to: None,
    }
}

/// The approvals that came after the journal began. `None` if no journal has begun.
fn approvals_in_journal(
    control: &ControlRepo,
    ledger_is_ours: bool,
) -> Result<Option<HashSet<Sha>>> {
    let chain = &control.chain;
    // What will run is for the daemon's journal to say, not that of a machine which only looks on.
    if !ledger_is_ours
        && !control.is_daemon
        && let Some(start) = control.ledger.daemon.journal_start
        && chain.position(start).is_some()
    {
        return Ok(Some(chain.following(start)));
    }
    let journal = control.journal()?;
    Ok(journal.map(|journal| chain.following(journal.start)))
}

/// The journal says `pending` of an execution that was claimed and provably never began.
///
/// That undoes only that same claim. Any other in the ledger is another daemon's, and may have run.
fn overrules_ledger(journal: &Progress, ledger: Option<&Progress>) -> bool {
    if journal.state != Stage::Pending {
        return true;
    }
    ledger.is_some_and(|ledger| {
        ledger.state == Stage::Running && ledger.started_at == journal.started_at
    })
}

/// The ledger is believed here, because all that it can do is prevent a run.
///
/// Returns `None` if it shows no start.
fn progress_in_ledger(
    record: &Result<ExecutionRecord, String>,
    ledger_is_ours: bool,
) -> Option<Progress> {
    let progress = match record {
        Ok(record) => &record.progress,
        Err(fault) => return Some(Progress::new(Stage::Unknown, Some(fault.clone()))),
    };
    match progress.state {
        Stage::Pending => None,
        Stage::Running if ledger_is_ours => {
            let cause = "another machine began it, and never recorded its end; it may still be \
                         running there";
            Some(Progress::new(Stage::Unknown, Some(cause.into())))
        }
        _ => Some(progress.clone()),
    }
}

fn progress_before_start(approval: &Approved, entry: &RunsEntry) -> Progress {
    // Such a plan was fit to sign, and a version that reads it as its signer did may yet run it.
    let may_yet_run = entry.ambiguous.is_some() || approval.unreadable.is_some();
    match &entry.work {
        Err(cause) if !may_yet_run => Progress::new(Stage::Failed, Some(cause.to_string())),
        _ => Progress::new(Stage::Pending, None),
    }
}

/// What had begun on any side of the fork that this approval joins.
fn begun_in_fork(chain: &Chain, approval: &Approved, earlier: &[Execution]) -> Vec<RunsEntry> {
    if !is_join(approval) {
        return Vec::new();
    }
    let sides = chain.joined_by(approval).iter();
    let sides: HashSet<Sha> = sides.map(|side| side.commit).collect();
    // The sides are the approvals just before the one that joins them.
    earlier
        .iter()
        .rev()
        .take_while(|execution| sides.contains(&execution.approval.commit))
        .filter(|execution| !matches!(execution.progress.state, Stage::Pending | Stage::Skipped))
        .map(|execution| execution.entry.clone())
        .collect()
}

/// Whether a joining approval carries over a plan that is among those that have begun.
fn repeats_any(begun: &[RunsEntry], approval: &Approved, entry: &RunsEntry) -> bool {
    let is_same = |other: &RunsEntry| other.line == entry.line && other.work == entry.work;
    begun.iter().any(is_same) && is_carried_over(approval, entry)
}
