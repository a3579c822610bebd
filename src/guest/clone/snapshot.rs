//! Records the metadata of the clone's files, so that a change to one shows without reading it.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::ctime::Ctime;
use crate::files;
use crate::paths::{in_clone, in_git_dir};
use crate::protocol::REPO_DIR;

pub struct Snapshot {
    /// It is secret, so that an agent cannot make two files that have the same fingerprint.
    hasher: RandomState,
    /// The fingerprint of each file and folder outside `.git`.
    fingerprints: HashSet<u64>,
    /// All fingerprints combined, with those in `.git` apart from its objects.
    checksum: u64,
}

impl Snapshot {
    /// The new snapshot can be compared with the `earlier` one.
    pub fn take(earlier: Option<&Self>) -> Self {
        let hasher = match earlier {
            Some(earlier) => earlier.hasher.clone(),
            None => RandomState::new(),
        };
        let mut snapshot = Self {
            hasher,
            fingerprints: HashSet::new(),
            checksum: 0,
        };
        let git_dir = in_clone(".git");
        for (path, metadata) in walk_clone() {
            let fingerprint = snapshot.fingerprint(&path, &metadata);
            snapshot.checksum ^= fingerprint;
            if !is_within(&path, &git_dir) {
                snapshot.fingerprints.insert(fingerprint);
            }
        }
        snapshot
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        self.fingerprints == other.fingerprints
    }

    /// Whether nothing in the clone has been written, added, renamed or removed.
    pub fn is_current(&self) -> bool {
        let mut checksum = 0;
        for (path, metadata) in walk_clone() {
            checksum ^= self.fingerprint(&path, &metadata);
        }
        checksum == self.checksum
    }

    /// Removes `.git`, and all else that differs from the snapshot.
    ///
    /// Returns whether every file of the snapshot is still there.
    pub fn remove_changed_files(&self, run_began: Ctime) -> Result<bool> {
        let mut folders = vec![PathBuf::from(REPO_DIR)];
        let mut unchanged = 0;
        while let Some(folder) = folders.pop() {
            for path in files::list(&folder)? {
                let metadata = fs::symlink_metadata(&path)?;
                if !self.is_unchanged(&path, &metadata, run_began) {
                    files::remove(&path)?;
                    continue;
                }
                unchanged += 1;
                if metadata.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(unchanged == self.fingerprints.len())
    }

    fn is_unchanged(&self, path: &Path, metadata: &Metadata, run_began: Ctime) -> bool {
        // A ctime moves in ticks, so a file from the tick in which the run began may have changed
        // without a trace.
        let is_old_enough = metadata.is_dir() || Ctime::of(metadata) < run_began;
        is_old_enough
            && self
                .fingerprints
                .contains(&self.fingerprint(path, metadata))
    }

    fn fingerprint(&self, path: &Path, metadata: &Metadata) -> u64 {
        // The path counts, since renaming a folder changes nothing about the files in it.
        let identity = (path.as_os_str(), metadata.ino(), metadata.mode());
        if metadata.is_dir() {
            // A folder's ctime moves with its entries, so it cannot show that an ACL was added.
            let attributes = rustix::fs::llistxattr_query(path).ok();
            self.hasher.hash_one((identity, attributes))
        } else {
            let ctime = Ctime::of(metadata);
            self.hasher.hash_one((identity, ctime, metadata.len()))
        }
    }
}

/// Git's objects are left out. They are no work until a ref or the index names them, and even
/// `git status` touches them.
fn walk_clone() -> impl Iterator<Item = (PathBuf, Metadata)> {
    let objects = in_git_dir("objects");
    files::walk(Path::new(REPO_DIR)).filter_map(move |entry| {
        let path = entry.path();
        if is_within(&path, &objects) {
            return None;
        }
        Some((path, entry.metadata().ok()?))
    })
}

/// As [`Path::starts_with`], which takes several times as long because it parses both paths.
fn is_within(path: &Path, folder: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    let rest = path.strip_prefix(folder.as_os_str().as_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}
