//! Plans that ran under an approval which has since been amended or dropped from trunk.
//!
//! To the chain they look new, and would be proposed a second time.

use anyhow::Result;

use super::Board;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Chain, RunsEntry};
use crate::git::Repo;
use crate::git::ledger::Ledger;
use crate::model::plan::Plan;
use crate::model::progress::Stage;
use crate::model::records::ExecutionRecord;

/// The executions that began under an approval which the chain lacks, sorted by their lines.
pub fn executions(ledger: &Ledger, chain: &Chain) -> Vec<ExecutionRecord> {
    let mut lost = Vec::new();
    for record in ledger.executions.values().flatten() {
        let has_begun = !matches!(record.progress.state, Stage::Pending | Stage::Skipped);
        if has_begun && chain.position(record.approval).is_none() {
            lost.push(record.clone());
        }
    }
    lost.sort_by(|one, other| one.runs.cmp(&other.runs));
    lost
}

/// The lost execution that a proposed plan would repeat, unless an approval has skipped the plan.
pub fn repeated_by<'a>(
    control: &ControlRepo,
    board: &'a Board,
    entry: &RunsEntry,
) -> Result<Option<&'a ExecutionRecord>> {
    if !entry.is_plan() {
        return Ok(None);
    }
    let lost = &board.lost_executions;
    let start = lost.partition_point(|record| record.runs < entry.line);
    let end = lost.partition_point(|record| record.runs <= entry.line);
    for record in &lost[start..end] {
        if ran_the_same_plan(&control.repo, record, entry)? {
            let mut approvals = control.chain.approvals().iter();
            if approvals.any(|approval| approval.skips.contains(&entry.line)) {
                return Ok(None);
            }
            return Ok(Some(record));
        }
    }
    Ok(None)
}

fn ran_the_same_plan(repo: &Repo, record: &ExecutionRecord, entry: &RunsEntry) -> Result<bool> {
    // If the approval has been pruned, the plan's name is all that there is to go by.
    if !repo.has_commit(record.approval) {
        return Ok(true);
    }
    let Some(file) = repo.entry(repo.tree_of(record.approval)?, &entry.line)? else {
        return Ok(false);
    };
    let plan = repo.parse(file.id, Plan::parse)?.ok().flatten();
    Ok(plan.as_ref() == entry.as_written())
}
