//! Makes a folder that a run has used fit for git to read, and notes what git would not store.
//!
//! Git skips a folder that it may not read, and waits for ever on a named pipe where it expects a
//! file. Every process of the run must be dead before a scan.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use super::caches;
use crate::files;
use crate::protocol::REPO_DIR;

/// The paths are relative to the folder that was scanned.
#[derive(Default)]
pub struct Scan {
    /// Named pipes and sockets. They hold no data, and have been removed.
    pub special_files: Vec<PathBuf>,
    /// Folders below the top that have a `.git` of their own.
    pub nested_repos: Vec<PathBuf>,
    /// Caches that git ignores. They were not entered.
    pub skipped_caches: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum AtCache {
    Enter,
    Stop,
}

pub fn folder(top: &Path) -> Scan {
    let mut scan = Scan::default();
    scan.walk(top, top, AtCache::Enter);
    scan
}

/// Scans the clone, but stays out of the caches that git will stay out of.
pub async fn clone_without_caches() -> Scan {
    let top = Path::new(REPO_DIR);
    let mut scan = Scan::default();
    let all_caches = scan.walk(top, top, AtCache::Stop);
    // A nested repo has its own rules for what is ignored.
    let mut own_caches = all_caches.clone();
    own_caches.retain(|cache| !scan.nested_repos.iter().any(|repo| cache.starts_with(repo)));
    scan.skipped_caches = caches::ignored_among(&own_caches).await;
    for cache in all_caches {
        if !scan.skipped_caches.contains(&cache) {
            scan.walk(top, &top.join(cache), AtCache::Enter);
        }
    }
    scan
}

impl Scan {
    /// Scans `start`, which is `top` or a folder below it. Returns the caches at which it stopped.
    fn walk(&mut self, top: &Path, start: &Path, at_cache: AtCache) -> Vec<PathBuf> {
        let relative = |path: &Path| path.strip_prefix(top).unwrap_or(path).to_owned();
        let mut stopped_at = Vec::new();
        let mut folders = vec![start.to_owned()];
        while let Some(folder) = folders.pop() {
            files::make_writable(&folder);
            let entries: Vec<DirEntry> = files::readable_entries(&folder).collect();
            let is_top = folder == top;
            if at_cache == AtCache::Stop && !is_top && is_cache(&folder, &entries) {
                stopped_at.push(relative(&folder));
                continue;
            }
            for entry in entries {
                let Ok(kind) = entry.file_type() else {
                    continue;
                };
                if entry.file_name() == ".git" {
                    if !is_top {
                        self.nested_repos.push(relative(&folder));
                    } else if kind.is_dir() {
                        continue;
                    }
                }
                if kind.is_dir() {
                    folders.push(entry.path());
                } else if !kind.is_file() && would_block_git(&entry) {
                    let path = entry.path();
                    if fs::remove_file(&path).is_ok() {
                        self.special_files.push(relative(&path));
                    }
                }
            }
        }
        stopped_at
    }
}

fn is_cache(folder: &Path, entries: &[DirEntry]) -> bool {
    let is_marker = |entry: &DirEntry| caches::is_marker_file(entry.file_name().as_ref());
    caches::has_cache_name(folder) || entries.iter().any(is_marker)
}

fn would_block_git(entry: &DirEntry) -> bool {
    let path = entry.path();
    // Git stores a link without following it, but may follow one that is named like its own files.
    let has_name_of_gits = entry.file_name().as_encoded_bytes().starts_with(b".git");
    if path.is_symlink() && !has_name_of_gits {
        return false;
    }
    path.metadata()
        .is_ok_and(|target| !target.is_file() && !target.is_dir())
}
