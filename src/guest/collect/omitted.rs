//! Tells the files that a sparse checkout omitted apart from those that the agent deleted.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::commit;
use super::index::{self, Difference, NewEntries};
use super::listing::Listing;
use crate::git_dir::{self, SparsePatterns};
use crate::paths::in_clone;
use crate::protocol::message::{Checkout, SparseCheckout};
use crate::{files, git};

/// Stages the deletion of each given file that is gone. Git takes it for one that was never there.
pub async fn stage_deleted_given_files(sparse: &SparseCheckout) -> Result<()> {
    // The agent's own sparse checkout may have taken them away.
    if git_dir::sparse_patterns() == SparsePatterns::ChangedByAgent {
        return Ok(());
    }
    let mut deleted: Vec<PathBuf> = sparse.given_files.keys().map(PathBuf::from).collect();
    deleted.retain(|path| !files::exists(&in_clone(path)));
    index::update(&["--force-remove"], &deleted).await
}

/// Puts back the omitted files that the index has lost by accident. Returns whether there were any.
///
/// Only a flag in the index says that an omitted file has not been deleted, and all the flags go if
/// the agent makes a new index or a new `.git`. A reset to an earlier commit is meant to leave the
/// files as they are, but loses the latest version of those that are not on disk.
pub async fn restore_lost_files(
    sparse: &SparseCheckout,
    checkout: &Checkout,
    listing: &Listing,
) -> Result<bool> {
    // An agent that has run `git sparse-checkout` has the files, or has flags that git maintains.
    if git_dir::sparse_patterns() == SparsePatterns::ChangedByAgent {
        return Ok(false);
    }
    if has_every_flag(sparse, listing) && commit::is_head_at_start(checkout) {
        return Ok(false);
    }
    let mut changed = index::differences_from(&checkout.start).await?;
    changed.retain(|file| {
        file.status != "A" && !is_given(sparse, &file.path) && !files::exists(&in_clone(&file.path))
    });

    let mut lost: Vec<&Difference> = Vec::new();
    for (folder, absent_count) in &sparse.omitted_folders {
        let mut files: Vec<&Difference> = changed.iter().collect();
        files.retain(|file| file.path.starts_with(folder));
        let is_mostly_gone = files.len() > absent_count / 2;
        if !files.is_empty()
            && !is_mostly_gone
            && let Some(undone) = paths_undone_by_reset(&checkout.start).await
        {
            files.retain(|file| undone.contains(&file.path));
        }
        lost.extend(files);
    }

    let mut entries = NewEntries::default();
    for file in &lost {
        entries.add(&file.path, &file.in_commit);
    }
    entries.write().await?;
    let paths: Vec<PathBuf> = lost.iter().map(|file| file.path.clone()).collect();
    index::update(&["--skip-worktree"], &paths).await?;
    Ok(!paths.is_empty())
}

fn is_given(sparse: &SparseCheckout, path: &Path) -> bool {
    path.to_str()
        .is_some_and(|path| sparse.given_files.contains_key(path))
}

fn has_every_flag(sparse: &SparseCheckout, listing: &Listing) -> bool {
    let absent_count: usize = sparse.omitted_folders.values().sum();
    listing.skip_worktree.len() == absent_count
}

/// Returns the paths that the commits up to `start` changed, of those commits that `HEAD` no longer
/// has. Returns `None` if `HEAD` has none of the history.
async fn paths_undone_by_reset(start: &str) -> Option<HashSet<PathBuf>> {
    let base = git::run(&["merge-base", start, "HEAD"]).await.ok()?;
    let diff_tree = ["diff-tree", "-r", "-z", "--name-only", &base, start];
    let output = git::run_for_bytes(&diff_tree).await.ok()?;
    Some(git::split_paths(&output).into_iter().collect())
}
