//! Tells what a run did apart from what `workspace.setup` did before it.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::listing::Listing;
use crate::ctime::Ctime;
use crate::paths::{in_clone, in_git_dir};
use crate::{files, git};

/// An index of the files as `workspace.setup` left them.
const SETUP_INDEX: &str = ".git/setup-index";

/// Returns `None` if there was no `workspace.setup`.
pub fn ended_at() -> Option<Ctime> {
    Ctime::of_path(&in_clone(SETUP_INDEX))
}

/// Returns the files that have changed since the setup. Git's own index cannot show these, since
/// git was told to overlook all that the setup wrote, and whole folders with it.
pub async fn changed_files(skipped_caches: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let arguments = [
        "ls-files",
        "-z",
        "--modified",
        "--others",
        "--exclude-per-directory=.gitignore",
    ];
    let mut command = git::command(&[], &arguments);
    let output = command.env("GIT_INDEX_FILE", SETUP_INDEX).output().await?;
    let mut paths = git::split_paths(&output.stdout);

    // A file that the agent's own sparse checkout took away has not been deleted.
    if in_git_dir("info/sparse-checkout").exists() {
        let listing = Listing::of_clone(skipped_caches).await?;
        let skipped: HashSet<PathBuf> = listing.skip_worktree.into_iter().collect();
        paths.retain(|path| !skipped.contains(path) || files::exists(&in_clone(path)));
    }
    Ok(paths)
}
