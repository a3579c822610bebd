//! Makes a folder that a run has used fit for git to read.
//!
//! Git skips a folder that it may not read, and waits for ever on a named pipe where it expects a file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files;

/// What git would not store. The paths are relative to the folder that was tidied.
#[derive(Default)]
pub struct Found {
    /// Named pipes and sockets. They hold no data, and have been removed.
    pub special_files: Vec<PathBuf>,
    /// Folders below the top that have a `.git` of their own.
    pub nested_repos: Vec<PathBuf>,
}

/// Every process of the run must be dead.
pub fn work_tree(top: &Path) -> Found {
    let mut found = Found::default();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        files::unlock(&folder);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            if entry.file_name() == ".git" {
                if folder == top && kind.is_dir() {
                    continue;
                }
                if folder != top {
                    found.nested_repos.extend(folder.strip_prefix(top).map(Path::to_owned));
                }
            }
            if kind.is_dir() {
                folders.push(entry.path());
            } else if !kind.is_file() && would_block(&entry) && fs::remove_file(entry.path()).is_ok() {
                found.special_files.extend(entry.path().strip_prefix(top).map(Path::to_owned));
            }
        }
    }
    found
}

/// Git stores a link without following it, but may follow one that has the name of a file of its own.
fn would_block(entry: &fs::DirEntry) -> bool {
    let path = entry.path();
    let is_followed = !path.is_symlink() || entry.file_name().as_encoded_bytes().starts_with(b".git");
    is_followed && path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Leaves only plain files and folders that git may use, and no lock, since no process is alive to hold one.
pub fn git_dir(git_dir: &Path) {
    files::unlock(git_dir.parent().unwrap_or(git_dir));
    if !files::is_folder(git_dir) {
        let _ = files::remove(git_dir);
        return;
    }
    let objects = git_dir.join("objects");
    let mut folders = vec![git_dir.to_owned()];
    while let Some(folder) = folders.pop() {
        files::unlock(&folder);
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            let path = entry.path();
            if kind.is_dir() {
                folders.push(path);
            } else if !kind.is_file() || path.extension().is_some_and(|extension| extension == "lock") {
                let _ = fs::remove_file(path);
            } else if path.starts_with(&objects) {
                files::make_readable(&path);
            } else {
                files::unlock(&path);
            }
        }
    }
    // With this file, git would take its settings from another folder.
    let _ = files::remove(&git_dir.join("commondir"));
}
