//! What a signature would put on a target beside the changes of its own approval.

use std::sync::Arc;

use anyhow::Result;

use crate::app::board::Board;
use crate::base::problem::refuse;
use crate::gate::quorums_over;
use crate::gate::{Approved, Chain, RunsEntry};
use crate::git::{Change, Repo};
use crate::model::names::{Name, Sha};
use crate::model::plan::Plan;

pub struct NamedChanges {
    pub heading: String,
    pub changes: Vec<Change>,
}

/// All that each deploy changes on its target, if that is not simply what changes from `previous`
/// to `tree`: the target lacks something, or the deploy is a promotion.
pub fn lacking(
    repo: &Repo,
    board: &Board,
    entries: &[RunsEntry],
    previous: &Approved,
    tree: Sha,
) -> Result<Vec<NamedChanges>> {
    let mut all = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.is_plan()) {
        let Ok(plan) = &entry.work else {
            continue;
        };
        let history = board.history_of(&plan.target);
        for (position, base) in history.possible_bases().into_iter().enumerate() {
            let new_tree = match plan.files {
                Some(promoted) => repo.tree_of(promoted)?,
                None if history.changes(repo, base, previous.commit)?.is_empty() => continue,
                None => tree,
            };
            let changes = history.changes_to_tree(repo, base, new_tree)?;
            if !changes.is_empty() {
                let place = if position == 0 {
                    "which is at"
                } else {
                    "if it is at"
                };
                let heading = format!(
                    "All that changes on {}, {place} {}",
                    plan.target,
                    base.short()
                );
                all.push(NamedChanges { heading, changes });
            }
        }
    }
    Ok(all)
}

/// What has been approved, up to `previous`, since the quorums of these targets last signed.
///
/// One person may have changed a script there, which the next signatures would let run.
pub fn without_quorum(
    repo: &Repo,
    chain: &Chain,
    targets: &[Name],
    previous: &Arc<Approved>,
) -> Result<Option<NamedChanges>> {
    let mut oldest = previous;
    for target in targets {
        let trusted = chain.last_trusted(repo, target, previous)?;
        if chain.position(trusted.commit) < chain.position(oldest.commit) {
            oldest = trusted;
        }
    }
    let changes = oldest.changes_to(repo, previous.tree)?;
    let heading = format!(
        "Approved since {} with no quorum. Your signature covers this too",
        oldest.commit.short()
    );
    Ok((!changes.is_empty()).then_some(NamedChanges { heading, changes }))
}

/// For each promotion or undo on a target with a quorum, how the files that it runs from differ
/// from those of `previous`. One person may have approved them, and have changed them back since.
pub fn other_files(
    repo: &Repo,
    chain: &Chain,
    entries: &[RunsEntry],
    previous: &Approved,
) -> Result<Vec<NamedChanges>> {
    let mut all = Vec::new();
    for entry in entries {
        let Ok(Plan {
            target,
            files: Some(commit),
            ..
        }) = &entry.work
        else {
            continue;
        };
        let line = &entry.line;
        let short = commit.short();
        let Some(approval) = chain.approval(*commit) else {
            refuse!(
                "{line} runs from {short}, which is no approval",
                "leave it out"
            );
        };
        if quorums_over(&previous.config, &previous.config, target).is_empty() {
            continue;
        }
        let changes = previous.changes_to(repo, approval.tree)?;
        if !changes.is_empty() {
            let heading = format!("{line} runs from the files of {short}, which differ as follows");
            all.push(NamedChanges { heading, changes });
        }
    }
    Ok(all)
}
