//! What git's index says of each file in the clone, from one `git ls-files`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::git;

#[derive(Default)]
pub struct Listing {
    /// Git was told to overlook changes to these, with `--assume-unchanged`.
    pub assumed_unchanged: Vec<PathBuf>,
    /// Git was told to overlook these, with `--skip-worktree` or by a sparse checkout.
    pub skipped: Vec<PathBuf>,
    /// Folders that the index holds only as a pointer to a commit.
    pub submodules: Vec<PathBuf>,
    /// Files that are not in the index, whether or not they are ignored. A nested repo is one entry.
    pub untracked: Vec<PathBuf>,
    /// Every folder with something in the index below it.
    pub tracked_folders: HashSet<PathBuf>,
    /// The index has a `.gitattributes`, so git may convert files as it stores them.
    pub has_attributes: bool,
}

impl Listing {
    pub async fn read() -> Result<Self> {
        let output = git::feed(&["ls-files", "-z", "-v", "--stage", "--others"], &[]).await?;
        let mut listing = Self::default();
        for record in output.split(|byte| *byte == 0) {
            match record {
                [b'?', b' ', path @ ..] => listing.untracked.push(OsStr::from_bytes(path).into()),
                [tag, b' ', entry @ ..] => listing.add_tracked(*tag, entry),
                _ => {}
            }
        }
        Ok(listing)
    }

    /// The entry reads `MODE OBJECT STAGE`, a tab, and the path.
    fn add_tracked(&mut self, tag: u8, entry: &[u8]) {
        let Some(path) = entry.splitn(2, |byte| *byte == b'\t').nth(1) else { return };
        let path = Path::new(OsStr::from_bytes(path));
        if tag.is_ascii_lowercase() {
            self.assumed_unchanged.push(path.into());
        }
        if tag.eq_ignore_ascii_case(&b'S') {
            self.skipped.push(path.into());
        }
        if entry.starts_with(b"160000") {
            self.submodules.push(path.into());
        }
        self.has_attributes |= path.ends_with(".gitattributes");
        for folder in path.ancestors().skip(1) {
            if self.tracked_folders.contains(folder) {
                break;
            }
            self.tracked_folders.insert(folder.into());
        }
    }
}
