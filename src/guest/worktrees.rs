//! Saves what a run left in worktrees that it added. Their folders may be in `/tmp`, which is wiped.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::caches::Caches;
use crate::leftovers::Leftovers;
use crate::listing::Listing;
use crate::protocol::message::LeftoverKind;
use crate::protocol::{REPO_DIR, SCRATCH_DIR, USER_HOME};
use crate::{files, git, tidy};

/// Holds copies of the files that git did not commit, each under its full path, until the clone is kept.
pub const SAVED_DIR: &str = "/workspace/.agentlab/worktrees";

/// Their commits are in the clone, which is then kept.
pub async fn save_all(message: &str, leftovers: &mut Leftovers) -> Result<()> {
    let listing = git::run(&["worktree", "list", "--porcelain"])
        .await
        .unwrap_or_default();
    for folder in listing
        .lines()
        .filter_map(|line| line.strip_prefix("worktree "))
        .skip(1)
    {
        tidy::work_tree(Path::new(folder));
        let _ = git::run(&["-C", folder, "add", "--all", "--ignore-errors"]).await;
        let _ = git::run(&["-C", folder, "commit", "--quiet", "--message", message]).await;
        // One in the clone is kept as a nested repo, and the other two places are not wiped.
        let is_safe = [REPO_DIR, USER_HOME, SCRATCH_DIR]
            .iter()
            .any(|place| Path::new(folder).starts_with(place));
        if !is_safe {
            save_uncommitted(folder, leftovers).await?;
        }
    }
    Ok(())
}

async fn save_uncommitted(folder: &str, leftovers: &mut Leftovers) -> Result<()> {
    // The agent may have removed the folder without telling git.
    let Ok(listing) = Listing::read_in(folder, &[]).await else {
        return Ok(());
    };
    let caches = Caches::in_listing(&listing);
    let saved = Path::new(SAVED_DIR).join(folder.trim_start_matches('/'));
    let folder = Path::new(folder);
    // What git holds only as a pointer is a submodule or a nested repo.
    let has_files = |path: &&PathBuf| files::tree(&folder.join(path)).next().is_some();
    let pointers: Vec<_> = listing
        .submodules
        .iter()
        .filter(has_files)
        .map(|path| path.join(""))
        .collect();
    for path in listing.untracked.iter().chain(&pointers) {
        if caches.holding(path).is_none() {
            let source = folder.join(path);
            copy(&source, &saved.join(path))
                .with_context(|| format!("cannot save {}", source.display()))?;
            leftovers.add(
                LeftoverKind::WorktreeFile,
                folder.join(listing.topmost_untracked(path)),
            );
        }
    }
    Ok(())
}

/// Copies a file, a link or a folder, over what an earlier collection of the same run has copied.
fn copy(source: &Path, place: &Path) -> Result<()> {
    files::remove(place)?;
    fs::create_dir_all(place.parent().unwrap_or(place))?;
    if files::is_folder(source) {
        for path in files::entries(source)? {
            copy(&path, &place.join(path.file_name().unwrap_or_default()))?;
        }
    } else if source.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, place)?;
    } else {
        files::make_readable(source);
        fs::copy(source, place)?;
    }
    Ok(())
}
