//! What ran under an approval that has since been amended, dropped from trunk or left before the root.
//!
//! By the chain alone, such a plan would be proposed a second time, and a target would be taken to
//! have other files than it has.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use super::Board;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Chain, RunsEntry, TargetLines, on_change_line};
use crate::git::Repo;
use crate::git::ledger::Ledger;
use crate::model::names::{Name, Sha};
use crate::model::plan::Plan;
use crate::model::progress::Stage;
use crate::model::records::ExecutionRecord;

#[derive(Clone, Copy)]
pub struct LostDeploy {
    pub files: Sha,
    pub ended_at: Option<Timestamp>,
}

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

/// For each target, the latest of these executions to have deployed files that this repo still has.
pub fn deploys(
    repo: &Repo,
    lost: &[ExecutionRecord],
    now: Timestamp,
) -> Result<BTreeMap<Name, LostDeploy>> {
    let mut latest_first: Vec<&ExecutionRecord> = lost.iter().collect();
    latest_first.retain(|record| {
        record.progress.state == Stage::Succeeded && record.progress.ended_at <= Some(now)
    });
    latest_first.sort_by_key(|record| std::cmp::Reverse(record.progress.ended_at));
    let mut deploys = BTreeMap::new();
    for record in latest_first {
        if let Some(target) = &record.target
            && !deploys.contains_key(target)
            && record.runs == on_change_line(target)
            && repo.has_commit(record.approval)
        {
            let promotions = TargetLines::of(&repo.commit(record.approval)?).promotes;
            let promoted = promotions.iter().find(|line| line.target == *target);
            let deploy = LostDeploy {
                files: promoted.map_or(record.approval, |line| line.commit),
                ended_at: record.progress.ended_at,
            };
            deploys.insert(target.clone(), deploy);
        }
    }
    deploys.retain(|_, deploy| repo.has_commit(deploy.files));
    Ok(deploys)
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
