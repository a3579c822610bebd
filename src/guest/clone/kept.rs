//! Moves work that no branch holds out of the clone, to a folder that outlasts runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::collect::worktrees;
use crate::files;
use crate::paths::in_clone;
use crate::protocol::{KEPT_DIR, OUTPUT_DIR, REPO_DIR};

/// Moves all of the clone, with the run's output and saved worktree files. Returns the new folder.
///
/// The clone's own folder stays, since a person's shell may be in it.
pub fn keep_clone(name: &str) -> Result<String> {
    let folder = create_kept_folder(name)?;
    for path in files::list(Path::new(REPO_DIR))? {
        let file_name = path.file_name().unwrap_or_default();
        move_path(&path, &Path::new(&folder).join(file_name))?;
    }

    let output = Path::new(OUTPUT_DIR);
    if output.is_symlink() || files::list(output).is_ok_and(|paths| !paths.is_empty()) {
        replace_links_to_tmp(output);
        let destination = unused_path(format!("{folder}/agentlab-output"));
        move_path(output, Path::new(&destination))?;
    }

    let worktree_files = Path::new(worktrees::SAVED_DIR);
    if files::is_folder(worktree_files) {
        let destination = unused_path(format!("{folder}/agentlab-worktrees"));
        move_path(worktree_files, Path::new(&destination))?;
    }
    Ok(folder)
}

/// Moves these files of the clone. Returns the new folder.
pub fn keep_files(name: &str, paths: &[PathBuf]) -> Result<String> {
    let folder = create_kept_folder(name)?;
    for path in paths {
        let destination = Path::new(&folder).join(path);
        fs::create_dir_all(destination.parent().unwrap_or(&destination))?;
        move_path(&in_clone(path), &destination)?;
    }
    Ok(folder)
}

/// `/tmp` is about to be wiped, so a link to a file there is replaced by a copy.
fn replace_links_to_tmp(folder: &Path) {
    if !files::is_folder(folder) {
        return;
    }
    for link in files::links_under(folder) {
        let Ok(target) = link.canonicalize() else {
            continue;
        };
        if !target.starts_with("/tmp") || !files::is_plain_file(&target) {
            continue;
        }
        if fs::remove_file(&link).is_ok() {
            let _ = fs::copy(target, link);
        }
    }
}

fn create_kept_folder(name: &str) -> Result<String> {
    files::make_writable(Path::new(KEPT_DIR));
    let folder = unused_path(format!("{KEPT_DIR}/{name}"));
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn unused_path(mut path: String) -> String {
    while files::exists(Path::new(&path)) {
        path.push('+');
    }
    path
}

fn move_path(source: &Path, destination: &Path) -> Result<()> {
    // Moving a folder rewrites its `..`, which takes the right to write to it.
    if files::is_folder(source) {
        files::make_writable(source);
    }
    fs::rename(source, destination).with_context(|| {
        let source = source.display();
        format!("cannot move {source} to {}", destination.display())
    })
}
