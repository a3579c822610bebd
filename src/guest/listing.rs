//! What git's index says of each file in the clone, from one `git ls-files`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::git;
use crate::protocol::REPO_DIR;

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
    /// Of the clone. The untracked files in the `skipped` folders are not listed.
    pub async fn read(skipped: &[PathBuf]) -> Result<Self> {
        Self::read_in(REPO_DIR, skipped).await
    }

    pub async fn read_in(work_tree: &str, skipped: &[PathBuf]) -> Result<Self> {
        let exclusions: Vec<String> = skipped.iter().map(|folder| exclusion(folder)).collect();
        let mut arguments = vec!["ls-files", "-z", "-v", "--stage", "--others"];
        arguments.extend(exclusions.iter().map(String::as_str));
        if work_tree != REPO_DIR {
            arguments.splice(..0, ["-C", work_tree]);
        }
        let output = git::feed(&arguments, &[]).await?;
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

    /// A folder of which git has nothing is named once, and not file by file.
    pub fn topmost_untracked(&self, path: &Path) -> PathBuf {
        let is_untracked = |folder: &&Path| {
            !folder.as_os_str().is_empty() && !self.tracked_folders.contains(*folder)
        };
        match path.ancestors().skip(1).filter(is_untracked).last() {
            Some(folder) => folder.join(""),
            None => path.into(),
        }
    }

    /// The entry reads `MODE OBJECT STAGE`, a tab, and the path.
    fn add_tracked(&mut self, tag: u8, entry: &[u8]) {
        let Some(path) = entry.splitn(2, |byte| *byte == b'\t').nth(1) else {
            return;
        };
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

/// The option that excludes exactly this folder, whatever characters its name has.
fn exclusion(folder: &Path) -> String {
    let mut option = String::from("--exclude=/");
    for character in folder.to_string_lossy().chars() {
        if matches!(character, '*' | '?' | '[' | '\\') {
            option.push('\\');
        }
        option.push(character);
    }
    option + "/"
}
