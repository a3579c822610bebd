//! Changes entries of git's index, and compares the index with a commit.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::git;

const GITLINK_MODE: &str = "160000";

/// A file's mode and object id, as git prints them.
pub struct Version {
    mode: String,
    pub object: String,
}

impl Version {
    /// A submodule at this commit.
    pub fn gitlink(commit: &str) -> Self {
        Self {
            mode: GITLINK_MODE.into(),
            object: commit.into(),
        }
    }

    pub fn is_gitlink(&self) -> bool {
        self.mode == GITLINK_MODE
    }

    pub fn is_plain_file(&self) -> bool {
        self.mode == "100644" || self.mode == "100755"
    }

    pub fn with_object(&self, object: &str) -> Self {
        Self {
            mode: self.mode.clone(),
            object: object.to_owned(),
        }
    }
}

/// A path at which the index differs from a commit. Where there is no file, the version is zeros.
pub struct Difference {
    pub path: PathBuf,
    pub in_commit: Version,
    pub in_index: Version,
    /// Git's letter for it, such as `A`, `D` or `M`.
    pub status: String,
}

pub async fn differences_from(commit: &str) -> Result<Vec<Difference>> {
    let output = git::run_for_bytes(&["diff-index", "--cached", "-z", commit, "--"]).await?;
    let mut records = output.split(|byte| *byte == 0);
    let mut differences = Vec::new();
    while let Some(header) = records.next()
        && let Some(path) = records.next()
    {
        let header = String::from_utf8_lossy(header);
        let fields: Vec<&str> = header.trim_start_matches(':').split(' ').collect();
        let [old_mode, new_mode, old_object, new_object, status] = fields[..] else {
            continue;
        };
        differences.push(Difference {
            path: git::path_from_bytes(path),
            in_commit: Version {
                mode: old_mode.into(),
                object: old_object.into(),
            },
            in_index: Version {
                mode: new_mode.into(),
                object: new_object.into(),
            },
            status: status.into(),
        });
    }
    Ok(differences)
}

/// Returns the files in the index that git has seen on disk, and that are no longer there.
pub async fn files_removed_from_disk() -> Result<HashSet<PathBuf>> {
    let output = git::run_for_bytes(&["ls-files", "-z", "--deleted", "--debug"]).await?;
    let mut removed = HashSet::new();
    let mut records = output.split(|byte| *byte == 0);
    let mut path = records.next().unwrap_or_default();
    for record in records {
        // Five lines about one file are followed by the next path.
        let lines: Vec<&[u8]> = record.splitn(6, |byte| *byte == b'\n').collect();
        let [ctime, _, _, _, _, next_path] = lines[..] else {
            break;
        };
        // An entry that was made from a commit, and not from a file, has no time.
        let time = ctime.strip_prefix(b"  ctime: ");
        if time.is_some_and(|time| time != b"0:0") {
            removed.insert(git::path_from_bytes(path));
        }
        path = next_path;
    }
    Ok(removed)
}

/// Entries to put in the index, whatever the files on disk hold.
#[derive(Default)]
pub struct NewEntries {
    input: Vec<u8>,
}

impl NewEntries {
    pub fn add(&mut self, path: &Path, version: &Version) {
        let Version { mode, object } = version;
        self.input.extend(format!("{mode} {object}\t").as_bytes());
        self.input.extend(path.as_os_str().as_bytes());
        self.input.push(0);
    }

    pub async fn write(self) -> Result<()> {
        if !self.input.is_empty() {
            git::run_with_input(&["update-index", "-z", "--index-info"], &self.input).await?;
        }
        Ok(())
    }
}

/// Writes the entries of these paths anew, so that git reads each file again when it is added.
pub async fn forget_flags_and_times(paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let paths: HashSet<&[u8]> = paths
        .iter()
        .map(|path| path.as_os_str().as_bytes())
        .collect();
    let listed = git::run_for_bytes(&["ls-files", "-z", "--stage"]).await?;
    let mut entries = NewEntries::default();
    for entry in listed.split(|byte| *byte == 0) {
        let path = entry.splitn(2, |byte| *byte == b'\t').nth(1);
        if path.is_some_and(|path| paths.contains(path)) {
            entries.input.extend(entry);
            entries.input.push(0);
        }
    }
    entries.write().await
}

/// Runs `git update-index` with these options on the paths, if there are any.
pub async fn update(options: &[&str], paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut input = Vec::new();
    for path in paths {
        input.extend(path.as_os_str().as_bytes());
        input.push(0);
    }
    let arguments = [&["update-index", "-z"], options, &["--stdin"]].concat();
    git::run_with_input(&arguments, &input).await?;
    Ok(())
}
