//! Makes a folder that a run has used fit for git to read.
//!
//! Git skips a folder that it may not read, and waits for ever on a named pipe where it expects a file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::protocol::REPO_DIR;
use crate::{caches, files};

/// What git would not store. The paths are relative to the folder that was tidied.
#[derive(Default)]
pub struct Found {
    /// Named pipes and sockets. They hold no data, and have been removed.
    pub special_files: Vec<PathBuf>,
    /// Folders below the top that have a `.git` of their own.
    pub nested_repos: Vec<PathBuf>,
    /// Caches that git ignores. They were not entered.
    pub skipped_caches: Vec<PathBuf>,
}

/// Every process of the run must be dead.
pub fn work_tree(top: &Path) -> Found {
    let mut found = Found::default();
    found.walk(top, top, AtCache::Enter);
    found
}

/// Like [`work_tree`] for the clone, but it stays out of the caches that git will stay out of.
pub async fn clone_without_caches() -> Found {
    let top = Path::new(REPO_DIR);
    let mut found = Found::default();
    let stopped_at = found.walk(top, top, AtCache::Stop);
    // A nested repo has its own rules for what is ignored.
    let mut candidates = stopped_at.clone();
    candidates.retain(|folder| {
        !found
            .nested_repos
            .iter()
            .any(|repo| folder.starts_with(repo))
    });
    found.skipped_caches = caches::ignored_among(&candidates).await;
    for folder in stopped_at {
        if !found.skipped_caches.contains(&folder) {
            found.walk(top, &top.join(folder), AtCache::Enter);
        }
    }
    found
}

#[derive(Clone, Copy, PartialEq)]
enum AtCache {
    Enter,
    Stop,
}

impl Found {
    /// Tidies `start`, which is `top` or a folder below it. Returns the caches at which it stopped.
    fn walk(&mut self, top: &Path, start: &Path, at_cache: AtCache) -> Vec<PathBuf> {
        let mut stopped_at = Vec::new();
        let mut folders = vec![start.to_owned()];
        while let Some(folder) = folders.pop() {
            files::unlock(&folder);
            let entries: Vec<fs::DirEntry> = fs::read_dir(&folder)
                .into_iter()
                .flatten()
                .flatten()
                .collect();
            if at_cache == AtCache::Stop && folder != top && is_cache(&folder, &entries) {
                stopped_at.extend(folder.strip_prefix(top).map(Path::to_owned));
                continue;
            }
            for entry in entries {
                let Ok(kind) = entry.file_type() else {
                    continue;
                };
                if entry.file_name() == ".git" {
                    if folder == top && kind.is_dir() {
                        continue;
                    }
                    if folder != top {
                        self.nested_repos
                            .extend(folder.strip_prefix(top).map(Path::to_owned));
                    }
                }
                if kind.is_dir() {
                    folders.push(entry.path());
                } else if !kind.is_file()
                    && would_block(&entry)
                    && fs::remove_file(entry.path()).is_ok()
                {
                    self.special_files
                        .extend(entry.path().strip_prefix(top).map(Path::to_owned));
                }
            }
        }
        stopped_at
    }
}

fn is_cache(folder: &Path, entries: &[fs::DirEntry]) -> bool {
    caches::has_cache_name(folder)
        || entries
            .iter()
            .any(|entry| caches::is_mark(entry.file_name().as_ref()))
}

/// Git stores a link without following it, but may follow one that has the name of a file of its own.
fn would_block(entry: &fs::DirEntry) -> bool {
    let path = entry.path();
    let is_followed =
        !path.is_symlink() || entry.file_name().as_encoded_bytes().starts_with(b".git");
    is_followed
        && path
            .metadata()
            .is_ok_and(|found| !found.is_file() && !found.is_dir())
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
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let path = entry.path();
            if kind.is_dir() {
                folders.push(path);
            } else if !kind.is_file()
                || path
                    .extension()
                    .is_some_and(|extension| extension == "lock")
            {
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
