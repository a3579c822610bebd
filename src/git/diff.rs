//! Diffs of raw blobs. No attribute, driver or setting is consulted, so none can hide a change.

use anyhow::Result;
use git2::{DiffOptions, Patch};
use serde::Serialize;

use super::{Change, Entry, Mode, Repo};
use crate::model::names::RepoPath;

const MAX_SHOWN: usize = 8 << 20;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct FileDiff {
    pub path: RepoPath,
    /// `added`, `modified` or `deleted`.
    pub status: &'static str,
    /// What the lines do not show: a mode, a link, a submodule, binary content.
    pub notes: Vec<String>,
    pub additions: usize,
    pub deletions: usize,
    /// Hunks in unified format.
    pub patch: String,
}

impl Repo {
    pub fn diffs(&self, changes: &[Change]) -> Result<Vec<FileDiff>> {
        changes.iter().map(|change| self.diff(change)).collect()
    }

    pub fn diff(&self, change: &Change) -> Result<FileDiff> {
        let status = match (change.old, change.new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        };
        let mut diff = FileDiff {
            path: change.path.clone(),
            status,
            notes: Vec::new(),
            additions: 0,
            deletions: 0,
            patch: String::new(),
        };
        match (
            change.old.map(|entry| entry.mode),
            change.new.map(|entry| entry.mode),
        ) {
            (Some(old), Some(new)) if old != new => {
                diff.notes
                    .push(format!("{} became {}", old.noun(), new.noun()))
            }
            (_, Some(mode)) | (Some(mode), None) if mode != Mode::File => {
                diff.notes.push(mode.noun().into())
            }
            _ => {}
        }

        if let Some(why) = self.why_unshown(change)? {
            diff.notes.push(format!("NOT SHOWN: {why}"));
            return Ok(diff);
        }
        let (old, new) = (self.content(change.old)?, self.content(change.new)?);
        let mut patch = Patch::from_buffers(
            &old,
            None,
            &new,
            None,
            Some(DiffOptions::new().force_text(true)),
        )?;
        (_, diff.additions, diff.deletions) = patch.line_stats()?;
        patch.print(&mut |_, _, line| {
            match line.origin() {
                'F' => return true,
                mark @ ('+' | '-' | ' ') => diff.patch.push(mark),
                _ => {}
            }
            diff.patch
                .push_str(&String::from_utf8_lossy(line.content()));
            true
        })?;
        Ok(diff)
    }

    /// `None`: its diff has every line that changed.
    pub fn why_unshown(&self, change: &Change) -> Result<Option<String>> {
        let mut sizes = Vec::new();
        for entry in [change.old, change.new]
            .into_iter()
            .flatten()
            .filter(|entry| entry.mode != Mode::Submodule)
        {
            sizes.push(self.size(entry.id)?);
        }
        let size = sizes
            .iter()
            .map(|size| format!("{size} bytes"))
            .collect::<Vec<_>>()
            .join(" became ");
        if sizes.iter().any(|size| *size > MAX_SHOWN) {
            return Ok(Some(format!("over {} MiB, {size}", MAX_SHOWN >> 20)));
        }
        // A script with one NUL in it still runs, so text is shown even if git would call it binary.
        let bytes = self.content(change.new.or(change.old))?;
        Ok((bytes.contains(&0) && str::from_utf8(&bytes).is_err())
            .then(|| format!("binary, {size}")))
    }

    fn content(&self, entry: Option<Entry>) -> Result<Vec<u8>> {
        match entry {
            None => Ok(Vec::new()),
            Some(Entry {
                id,
                mode: Mode::Submodule,
            }) => Ok(format!("commit {id}\n").into()),
            Some(entry) => self.blob(entry.id),
        }
    }
}

impl Mode {
    fn noun(self) -> &'static str {
        match self {
            Self::File => "plain file",
            Self::Executable => "executable",
            Self::Symlink => "symlink",
            Self::Submodule => "submodule",
            Self::Folder => "folder",
        }
    }
}
