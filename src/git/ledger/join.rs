//! Brings the remote's ledger into this repo's. If both have moved, a merge commit keeps both histories.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{BRANCH, DAEMON, check_format};
use crate::git::{Entry, Repo};
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::records::{ExecutionRecord, TaskRecord};

pub fn take_in(repo: &Repo) -> Result<()> {
    let Some(theirs) = repo.remote_branch(BRANCH) else {
        return Ok(());
    };
    let ours = repo.local_branch(BRANCH);
    let joined = match ours {
        Some(ours) if repo.contains(ours, theirs)? => return Ok(()),
        Some(ours) if !repo.contains(theirs, ours)? => join(repo, ours, theirs)?,
        _ => theirs,
    };
    repo.move_branch(BRANCH, ours, joined)
}

fn join(repo: &Repo, ours: Sha, theirs: Sha) -> Result<Sha> {
    let their_tree = repo.tree_of(theirs)?;
    check_format(repo, their_tree)?;
    let base_tree = repo
        .merge_base(ours, theirs)?
        .map(|base| repo.tree_of(base))
        .transpose()?;
    let mut files = BTreeMap::new();
    for change in repo.changes_under("", base_tree, repo.tree_of(ours)?)? {
        let Some(our_file) = change.new.filter(|entry| entry.is_regular()) else {
            continue;
        };
        let our_bytes = repo.blob(our_file.id)?;
        let their_file = repo.entry(their_tree, &change.path)?;
        let ours_stands = match their_file.filter(|entry| Entry::is_regular(*entry)) {
            Some(file) if their_file != change.old => {
                wins(&change.path, &our_bytes, &repo.blob(file.id)?)
            }
            _ => true,
        };
        if ours_stands {
            files.insert(change.path.to_string(), our_bytes);
        }
    }
    let tree = repo.tree_with(Some(their_tree), &files)?;
    repo.commit_as_daemon(tree, &[ours, theirs], "Join the remote's ledger\n")
}

/// Whether our version of a record stands when both sides have changed it.
///
/// The remote decides who owns the ledger and who has claimed an execution, since it accepted that first.
fn wins(path: &str, ours: &[u8], theirs: &[u8]) -> bool {
    if path == DAEMON {
        return false;
    }
    if layout::is_within(path, "executions") {
        let theirs = serde_json::from_slice::<ExecutionRecord>(theirs);
        return theirs.is_ok_and(|record| record.progress.state == Stage::Pending);
    }
    let progress = |bytes: &[u8]| {
        let record = serde_json::from_slice::<TaskRecord>(bytes).ok()?;
        let ended = record.all_runs().filter(|run| run.end.is_some()).count();
        Some((
            record.generation,
            record.runs.len(),
            ended,
            record.landing.is_some(),
        ))
    };
    progress(ours) > progress(theirs)
}
