//! Folders that tools fill and can fill again. They can be huge, so the ignored ones are not
//! entered.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::listing::Listing;
use crate::git;
use crate::paths::in_git_dir;

const CACHE_NAMES: [&str; 6] = [
    "node_modules",
    "__pycache__",
    ".terraform",
    ".gradle",
    ".tox",
    ".next",
];
/// Files that mark their folder as a cache: the Cache Directory Tagging standard's, and a
/// virtualenv's.
const MARKER_FILES: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// Each skipped folder becomes an argument of git's, and a command line has a limit.
const MAX_SKIPPED: usize = 1000;

pub fn has_cache_name(folder: &Path) -> bool {
    CACHE_NAMES.iter().any(|name| folder.ends_with(name))
}

pub fn is_marker_file(file: &Path) -> bool {
    MARKER_FILES.iter().any(|name| file.ends_with(name))
}

/// Returns those of the clone's folders that git never enters, because a `.gitignore` names them
/// and nothing in them is tracked.
pub async fn ignored_among(folders: &[PathBuf]) -> Vec<PathBuf> {
    // Without an index, git cannot tell what is tracked.
    if folders.is_empty() || !in_git_dir("index").exists() {
        return Vec::new();
    }
    let input: String = folders
        .iter()
        .filter_map(|folder| folder.to_str())
        .take(MAX_SKIPPED)
        .map(|name| format!("./{name}\0"))
        .collect();
    let check_ignore = ["check-ignore", "-z", "--verbose", "--stdin"];
    // Git also fails when none of them is ignored.
    let Ok(output) = git::run_with_input(&check_ignore, input.as_bytes()).await else {
        return Vec::new();
    };
    let fields: Vec<&[u8]> = output.split(|byte| *byte == 0).collect();
    let mut ignored = Vec::new();
    for record in fields.chunks(4) {
        if let [source, _line, pattern, path] = record
            && let Some(name) = path.strip_prefix(b"./")
            && source.ends_with(b".gitignore")
            && !pattern.starts_with(b"!")
        {
            ignored.push(git::path_from_bytes(name));
        }
    }
    ignored
}

/// Tells which of a listing's untracked files belong to a cache.
pub struct Caches<'a> {
    listing: &'a Listing,
    marked_folders: HashSet<&'a Path>,
}

impl<'a> Caches<'a> {
    pub fn in_listing(listing: &'a Listing) -> Self {
        let markers = listing.untracked.iter().filter(|path| is_marker_file(path));
        Self {
            listing,
            marked_folders: markers.filter_map(|marker| marker.parent()).collect(),
        }
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.is_cache(folder))
    }

    /// Returns the outermost cache that holds the path, with a slash at its end.
    pub fn outermost_around(&self, path: &Path) -> Option<PathBuf> {
        let caches = path.ancestors().filter(|folder| self.is_cache(folder));
        Some(caches.last()?.join(""))
    }

    fn is_cache(&self, folder: &Path) -> bool {
        let looks_like_one = has_cache_name(folder) || self.marked_folders.contains(folder);
        looks_like_one && !self.listing.tracked_folders.contains(folder)
    }
}
