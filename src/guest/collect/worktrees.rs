//! Saves what a run left in worktrees that it added. They may be in `/tmp`, which is wiped.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::caches::Caches;
use super::leftovers::Leftovers;
use super::listing::Listing;
use super::scan;
use crate::protocol::message::LeftoverKind;
use crate::protocol::{REPO_DIR, SCRATCH_DIR, USER_HOME};
use crate::{files, git};

/// Holds copies of the files that git did not commit, each under its full path, until the clone is
/// kept.
pub const SAVED_DIR: &str = "/workspace/.agentlab/worktrees";
/// A worktree in the clone is kept as a nested repo, and the other two folders are not wiped.
const SAFE_FOLDERS: [&str; 3] = [REPO_DIR, USER_HOME, SCRATCH_DIR];

/// Commits each worktree's changes. Those commits are in the clone, which is then kept.
pub(super) async fn save_all(message: &str, leftovers: &mut Leftovers) -> Result<()> {
    // The first worktree is the clone itself.
    for folder in list_field("worktree ").await.iter().skip(1) {
        let path = Path::new(folder);
        scan::folder(path);
        let _ = git::run(&["-C", folder, "add", "--all", "--ignore-errors"]).await;
        let _ = git::run(&["-C", folder, "commit", "--quiet", "--message", message]).await;
        if !SAFE_FOLDERS.iter().any(|safe| path.starts_with(safe)) {
            save_uncommitted(folder, leftovers).await?;
        }
    }
    Ok(())
}

/// Returns the commit that each worktree is at.
pub(super) async fn heads() -> Vec<String> {
    list_field("HEAD ").await
}

async fn list_field(prefix: &str) -> Vec<String> {
    let listing = git::run(&["worktree", "list", "--porcelain"]).await;
    listing
        .unwrap_or_default()
        .lines()
        .filter_map(|line| line.strip_prefix(prefix))
        .map(String::from)
        .collect()
}

async fn save_uncommitted(worktree: &str, leftovers: &mut Leftovers) -> Result<()> {
    // The agent may have removed the folder without telling git.
    let Ok(listing) = Listing::of_worktree(worktree).await else {
        return Ok(());
    };
    let caches = Caches::in_listing(&listing);
    let saved = Path::new(SAVED_DIR).join(worktree.trim_start_matches('/'));
    let worktree = Path::new(worktree);

    let mut paths: Vec<PathBuf> = listing.untracked.clone();
    // Git holds a submodule or a nested repo only as a pointer.
    for submodule in &listing.submodules {
        if files::walk(&worktree.join(submodule)).next().is_some() {
            paths.push(submodule.join(""));
        }
    }
    paths.retain(|path| !caches.contains(path));
    for path in paths {
        let source = worktree.join(&path);
        copy(&source, &saved.join(&path))
            .with_context(|| format!("cannot save {}", source.display()))?;
        let name = worktree.join(listing.topmost_untracked(&path));
        leftovers.add(LeftoverKind::WorktreeFile, name);
    }
    Ok(())
}

/// Copies a file, a link or a folder, over what an earlier collection of the same run has copied.
fn copy(source: &Path, destination: &Path) -> Result<()> {
    files::remove(destination)?;
    fs::create_dir_all(destination.parent().unwrap_or(destination))?;
    if files::is_folder(source) {
        for path in files::list(source)? {
            let name = path.file_name().unwrap_or_default();
            copy(&path, &destination.join(name))?;
        }
    } else if source.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, destination)?;
    } else {
        files::make_readable(source);
        fs::copy(source, destination)?;
    }
    Ok(())
}
