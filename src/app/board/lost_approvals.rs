//! Plans that ran under an approval which has since been amended or dropped from trunk.
//!
//! To the chain they look new, and would be proposed a second time.

use anyhow::Result;

use super::Board;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Chain, RunsEntry};
use crate::git::ledger::Ledger;
use crate::model::plan::Plan;
use crate::model::progress::Stage;
use crate::model::records::ExecutionRecord;

pub fn executions(ledger: &Ledger, chain: &Chain) -> Vec<ExecutionRecord> {
    let is_lost = |record: &&ExecutionRecord| {
        !matches!(record.progress.state, Stage::Pending | Stage::Skipped)
            && chain.position(record.approval).is_none()
    };
    ledger
        .executions
        .values()
        .flatten()
        .filter(is_lost)
        .cloned()
        .collect()
}

/// The lost execution that a proposed plan would repeat, if there is one.
pub fn repeated_by<'a>(
    control: &ControlRepo,
    board: &'a Board,
    entry: &RunsEntry,
) -> Result<Option<&'a ExecutionRecord>> {
    let repo = &control.repo;
    let line = &entry.line;
    let approvals = control.chain.approvals();
    let is_decided = approvals
        .iter()
        .any(|approval| approval.skips.contains(line));
    if !entry.is_plan() || is_decided {
        return Ok(None);
    }
    for record in board
        .lost_executions
        .iter()
        .filter(|record| record.runs == *line)
    {
        // If the approval has been pruned, the name is all that there is to go by.
        if !repo.has_commit(record.approval) {
            return Ok(Some(record));
        }
        if let Some(file) = repo.entry(repo.tree_of(record.approval)?, line)?
            && repo.parse(file.id, Plan::parse)?.ok().flatten().as_ref() == entry.as_written()
        {
            return Ok(Some(record));
        }
    }
    Ok(None)
}
