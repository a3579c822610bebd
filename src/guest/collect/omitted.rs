//! Tells the files that a sparse checkout omitted apart from those that the agent deleted.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::commit;
use super::index::{self, Difference, NewEntries};
use super::listing::Listing;
use crate::git_dir::{self, SparsePatterns};
use crate::paths::{in_clone, in_git_dir};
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

/// Returns the files that were checked out, as by a stash or a rebase, and then removed from disk.
///
/// This must be asked before the deletions are staged, since only their entries show it.
pub async fn checked_out_and_removed() -> Result<HashSet<PathBuf>> {
    // A stash and a rebase both write this file, so most runs need not start git here.
    if !in_git_dir("ORIG_HEAD").exists() {
        return Ok(HashSet::new());
    }
    index::files_removed_from_disk().await
}

/// Puts back the omitted files that the index may have lost by accident. Returns their folders.
///
/// Only a flag in the index says that an omitted file has not been deleted, and all the flags go if
/// the agent makes a new index or a new `.git`. A reset to an earlier commit is meant to leave the
/// files as they are, but loses the latest version of those that are not on disk.
///
/// A deletion that the agent has staged can look the same, so the folders must be reported.
pub async fn restore_lost_files(
    sparse: &SparseCheckout,
    checkout: &Checkout,
    listing: &Listing,
    removed_on_purpose: &HashSet<PathBuf>,
) -> Result<Vec<PathBuf>> {
    // An agent that has run `git sparse-checkout` has the files, or has flags that git maintains.
    if git_dir::sparse_patterns() == SparsePatterns::ChangedByAgent {
        return Ok(Vec::new());
    }
    if has_every_flag(sparse, listing) && commit::is_head_at_start(checkout) {
        return Ok(Vec::new());
    }
    let differences = index::differences_from(&checkout.start).await?;
    let (added, mut changed): (Vec<_>, Vec<_>) =
        differences.into_iter().partition(|file| file.status == "A");
    changed.retain(|file| {
        !is_given(sparse, &file.path)
            && !removed_on_purpose.contains(&file.path)
            && !files::exists(&in_clone(&file.path))
    });

    let mut restored_folders = Vec::new();
    let mut lost: Vec<&Difference> = Vec::new();
    for (folder, absent_count) in &sparse.omitted_folders {
        let mut files: Vec<&Difference> = changed.iter().collect();
        files.retain(|file| file.path.starts_with(folder));
        let is_mostly_gone = files.len() > absent_count / 2;
        if is_mostly_gone && were_mostly_moved(&files, &added) {
            continue;
        }
        if !files.is_empty()
            && !is_mostly_gone
            && let Some(undone) = paths_undone_by_reset(&checkout.start).await
        {
            files.retain(|file| undone.contains(&file.path));
        }
        if !files.is_empty() {
            restored_folders.push(Path::new(folder).join(""));
        }
        lost.extend(files);
    }
    put_back(&lost).await?;
    Ok(restored_folders)
}

/// A lost index does not add the files' contents under other names.
fn were_mostly_moved(gone: &[&Difference], added: &[Difference]) -> bool {
    let contents: HashSet<&String> = gone.iter().map(|file| &file.in_commit.object).collect();
    let moved = added
        .iter()
        .filter(|file| contents.contains(&file.in_index.object));
    moved.count() > gone.len() / 2
}

async fn put_back(lost: &[&Difference]) -> Result<()> {
    let mut entries = NewEntries::default();
    for file in lost {
        entries.add(&file.path, &file.in_commit);
    }
    entries.write().await?;
    let paths: Vec<PathBuf> = lost.iter().map(|file| file.path.clone()).collect();
    index::update(&["--skip-worktree"], &paths).await
}

pub fn is_given(sparse: &SparseCheckout, path: &Path) -> bool {
    path.to_str()
        .is_some_and(|path| sparse.given_files.contains_key(path))
}

pub fn has_every_flag(sparse: &SparseCheckout, listing: &Listing) -> bool {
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
