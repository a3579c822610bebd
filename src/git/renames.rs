//! Finds which new files of a diff are renames or copies, for a person who reads it.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use git2::{Delta, DiffFindOptions, Index, IndexEntry, IndexTime};

use super::{Change, Entry, FileDiff, Repo, oid};

/// Every regular file is given this mode, since only its content is compared.
const FILE_MODE: u32 = 0o100_644;

/// What to show for one file.
pub struct PairedChange<'a> {
    /// For a rename or a copy, its `old` is the source's.
    pub change: Change,
    pub source: Option<&'a Change>,
    is_rename: bool,
}

/// Where a new file came from. The number is a position among the changes.
struct Source {
    position: usize,
    is_rename: bool,
}

impl Repo {
    /// The diffs as a person reads them best: with renames and copies, and with changed words.
    pub fn readable_diffs(&self, changes: &[Change]) -> Result<Vec<FileDiff>> {
        let paired = self.pair_renames(changes)?;
        paired.iter().map(|one| self.readable_diff(one)).collect()
    }

    pub fn readable_diff(&self, paired: &PairedChange<'_>) -> Result<FileDiff> {
        let mut diff = self.diff(&paired.change)?;
        if let Some(source) = paired.source {
            diff.status = if paired.is_rename {
                "renamed"
            } else {
                "copied"
            };
            diff.source = Some(source.path.clone());
        }
        diff.mark_changed_words();
        Ok(diff)
    }

    /// Gives each renamed or copied file its source, and leaves out the deletions that are renames.
    pub fn pair_renames<'a>(&self, changes: &'a [Change]) -> Result<Vec<PairedChange<'a>>> {
        let sources = self.find_sources(changes)?;
        let renames = sources.values().filter(|source| source.is_rename);
        let renamed: HashSet<usize> = renames.map(|source| source.position).collect();
        let mut all = Vec::new();
        for (position, change) in changes.iter().enumerate() {
            if renamed.contains(&position) {
                continue;
            }
            let mut paired = PairedChange {
                change: change.clone(),
                source: None,
                is_rename: false,
            };
            if let Some(source) = sources.get(&position) {
                paired.change.old = changes[source.position].old;
                paired.source = Some(&changes[source.position]);
                paired.is_rename = source.is_rename;
            }
            all.push(paired);
        }
        Ok(all)
    }

    /// By the position of the new file.
    fn find_sources(&self, changes: &[Change]) -> Result<HashMap<usize, Source>> {
        let mut sources = HashMap::new();
        let has_new_file = changes.iter().any(|change| change.old.is_none());
        let has_old_file = changes.iter().any(|change| change.old.is_some());
        if !has_new_file || !has_old_file {
            return Ok(sources);
        }
        // Each file is named by its position, because an index refuses some names that a tree has.
        let mut before = Index::new()?;
        let mut after = Index::new()?;
        for (position, change) in changes.iter().enumerate() {
            let mut sides = change.old.iter().chain(&change.new);
            if sides.all(|entry| entry.is_regular()) && self.why_too_large(change)?.is_none() {
                add(&mut before, position, change.old)?;
                add(&mut after, position, change.new)?;
            }
        }
        let mut diff = self.git.diff_index_to_index(&before, &after, None)?;
        diff.find_similar(Some(DiffFindOptions::new().renames(true).copies(true)))?;
        for delta in diff.deltas() {
            if matches!(delta.status(), Delta::Renamed | Delta::Copied)
                && let Some(from) = position_of(&delta.old_file())
                && let Some(to) = position_of(&delta.new_file())
                && changes[to].old.is_none()
            {
                let source = Source {
                    position: from,
                    is_rename: delta.status() == Delta::Renamed && changes[from].new.is_none(),
                };
                sources.insert(to, source);
            }
        }
        Ok(sources)
    }
}

fn add(index: &mut Index, position: usize, entry: Option<Entry>) -> Result<()> {
    let Some(entry) = entry else {
        return Ok(());
    };
    Ok(index.add(&IndexEntry {
        ctime: IndexTime::new(0, 0),
        mtime: IndexTime::new(0, 0),
        dev: 0,
        ino: 0,
        mode: FILE_MODE,
        uid: 0,
        gid: 0,
        file_size: 0,
        id: oid(entry.id),
        flags: 0,
        flags_extended: 0,
        path: format!("{position:09}").into_bytes(),
    })?)
}

fn position_of(file: &git2::DiffFile<'_>) -> Option<usize> {
    file.path()?.to_str()?.parse().ok()
}
