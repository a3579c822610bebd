//! Folders that tools fill and can fill again. They can be huge, so collection stays out of the ignored ones.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::git;
use crate::listing::Listing;
use crate::stage::in_clone;

const FOLDERS: [&str; 6] = [
    "node_modules",
    "__pycache__",
    ".terraform",
    ".gradle",
    ".tox",
    ".next",
];
/// Files that mark their folder as a cache: the Cache Directory Tagging standard's, and a virtualenv's.
const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// Each skipped folder becomes an argument of git's, and a command line has a limit.
const MAX_SKIPPED: usize = 1000;

pub fn has_cache_name(folder: &Path) -> bool {
    FOLDERS.iter().any(|name| folder.ends_with(name))
}

pub fn is_mark(file: &Path) -> bool {
    MARKS.iter().any(|mark| file.ends_with(mark))
}

/// Those of the clone's folders that git never enters: a `.gitignore` names them, and nothing in them is tracked.
pub async fn ignored_among(folders: &[PathBuf]) -> Vec<PathBuf> {
    // Without an index, git cannot tell what is tracked.
    if folders.is_empty() || !in_clone(".git/index").exists() {
        return Vec::new();
    }
    let names = folders
        .iter()
        .filter_map(|folder| folder.to_str())
        .take(MAX_SKIPPED);
    let input: String = names.map(|name| format!("./{name}\0")).collect();
    // Git also fails when none of them is ignored.
    let output = git::feed(
        &["check-ignore", "-z", "--verbose", "--stdin"],
        input.as_bytes(),
    )
    .await;
    let output = output.unwrap_or_default();
    let fields: Vec<&[u8]> = output.split(|byte| *byte == 0).collect();
    let mut ignored = Vec::new();
    for record in fields.chunks(4) {
        if let [source, _line, pattern, [b'.', b'/', name @ ..]] = record
            && source.ends_with(b".gitignore")
            && !pattern.starts_with(b"!")
        {
            ignored.push(OsStr::from_bytes(name).into());
        }
    }
    ignored
}

/// Tells which of a listing's untracked files belong to a cache.
pub struct Caches<'a> {
    listing: &'a Listing,
    marked: HashSet<&'a Path>,
}

impl<'a> Caches<'a> {
    pub fn in_listing(listing: &'a Listing) -> Self {
        let marks = listing.untracked.iter().filter(|path| is_mark(path));
        Self {
            listing,
            marked: marks.filter_map(|mark| mark.parent()).collect(),
        }
    }

    /// The outermost cache that holds the path, with a slash at its end.
    pub fn holding(&self, path: &Path) -> Option<PathBuf> {
        let is_cache = |folder: &&Path| {
            let looks_so = has_cache_name(folder) || self.marked.contains(folder);
            looks_so && !self.listing.tracked_folders.contains(*folder)
        };
        path.ancestors()
            .filter(is_cache)
            .last()
            .map(|folder| folder.join(""))
    }
}
