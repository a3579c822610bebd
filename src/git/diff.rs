//! Diffs of raw blobs. No attribute, driver or setting is consulted, so none can hide a change.

use std::fmt;
use std::ops::Range;

use anyhow::Result;
use git2::{DiffLineType, DiffOptions, Patch};
use serde::Serialize;

use super::{Change, Entry, Mode, Repo};
use crate::model::names::RepoPath;

pub const MAX_SHOWN_BYTES: usize = 8 << 20;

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
    /// The lines of `patch`.
    #[serde(skip)]
    pub lines: Vec<DiffLine>,
    /// The file that it was renamed or copied from. Only a diff for people has one, and then its
    /// status says which.
    #[serde(skip)]
    pub source: Option<RepoPath>,
}

#[derive(Debug)]
pub struct DiffLine {
    pub kind: LineKind,
    /// Its number in the new file, or in the old one if it was removed.
    pub number: Option<u32>,
    /// Its number in the old file, unless it was added.
    pub old_number: Option<u32>,
    /// The parts of its text in which it differs from its counterpart.
    pub(super) changed_words: Vec<Range<usize>>,
    /// Where it is in the patch.
    range: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    HunkHeader,
    Context,
    Added,
    Removed,
    /// The remark that the line before it has no line ending.
    NoNewline,
}

/// Why a diff leaves out the lines of a file. Each has the size of the file on the sides where it
/// exists.
#[derive(Debug)]
pub enum Unshown {
    TooLarge(Vec<usize>),
    Binary(Vec<usize>),
}

impl fmt::Display for Unshown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, sizes) = match self {
            Self::TooLarge(sizes) => (format!("over {} MiB", MAX_SHOWN_BYTES >> 20), sizes),
            Self::Binary(sizes) => ("binary".to_owned(), sizes),
        };
        let sizes: Vec<String> = sizes.iter().map(|size| format!("{size} bytes")).collect();
        write!(formatter, "{cause}, {}", sizes.join(" became "))
    }
}

impl FileDiff {
    /// The text of one of its lines, with its mark and without its line ending.
    pub fn text_of(&self, line: &DiffLine) -> &str {
        self.patch[line.range.clone()].trim_matches('\n')
    }

    /// Its status, with the file that it came from.
    pub fn describe_status(&self) -> String {
        match &self.source {
            Some(source) => format!("{} from {source}", self.status),
            None => self.status.into(),
        }
    }

    fn add_line(&mut self, line: &git2::DiffLine<'_>) {
        let (kind, mark, number) = match line.origin_value() {
            DiffLineType::FileHeader | DiffLineType::Binary => return,
            DiffLineType::HunkHeader => (LineKind::HunkHeader, "", None),
            DiffLineType::Context => (LineKind::Context, " ", line.new_lineno()),
            DiffLineType::Addition => (LineKind::Added, "+", line.new_lineno()),
            DiffLineType::Deletion => (LineKind::Removed, "-", line.old_lineno()),
            DiffLineType::ContextEOFNL | DiffLineType::AddEOFNL | DiffLineType::DeleteEOFNL => {
                (LineKind::NoNewline, "", None)
            }
        };
        let start = self.patch.len();
        self.patch += mark;
        self.patch += &String::from_utf8_lossy(line.content());
        self.lines.push(DiffLine {
            kind,
            number,
            old_number: line.old_lineno(),
            changed_words: Vec::new(),
            range: start..self.patch.len(),
        });
    }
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
            notes: Vec::from_iter(note_on_mode(change)),
            additions: 0,
            deletions: 0,
            patch: String::new(),
            lines: Vec::new(),
            source: None,
        };
        if let Some(cause) = self.why_unshown(change)? {
            diff.notes.push(format!("NOT SHOWN: {cause}"));
            return Ok(diff);
        }

        let mut old = self.content(change.old)?;
        if is_binary(&old) {
            diff.notes
                .push(format!("it was binary, {} bytes", old.len()));
            old.clear();
        }
        let new = self.content(change.new)?;
        let mut options = DiffOptions::new();
        options.force_text(true);
        let mut patch = Patch::from_buffers(&old, None, &new, None, Some(&mut options))?;
        (_, diff.additions, diff.deletions) = patch.line_stats()?;
        patch.print(&mut |_, _, line| {
            diff.add_line(&line);
            true
        })?;
        Ok(diff)
    }

    /// How many lines these changes add and remove.
    pub fn count_changed_lines(&self, changes: &[Change]) -> Result<usize> {
        let mut count = 0;
        for change in changes {
            let diff = self.diff(change)?;
            count += diff.additions + diff.deletions;
        }
        Ok(count)
    }

    /// Returns `None` if the change's diff has every line that changed.
    pub fn why_unshown(&self, change: &Change) -> Result<Option<Unshown>> {
        if let Some(cause) = self.why_too_large(change)? {
            return Ok(Some(cause));
        }
        if is_binary(&self.content(change.new.or(change.old))?) {
            return Ok(Some(Unshown::Binary(self.sizes(change)?)));
        }
        Ok(None)
    }

    pub(super) fn why_too_large(&self, change: &Change) -> Result<Option<Unshown>> {
        let sizes = self.sizes(change)?;
        let is_too_large = sizes.iter().any(|size| *size > MAX_SHOWN_BYTES);
        Ok(is_too_large.then_some(Unshown::TooLarge(sizes)))
    }

    fn sizes(&self, change: &Change) -> Result<Vec<usize>> {
        let mut sizes = Vec::new();
        for entry in change.old.into_iter().chain(change.new) {
            if entry.mode != Mode::Submodule {
                sizes.push(self.size(entry.id)?);
            }
        }
        Ok(sizes)
    }

    fn content(&self, entry: Option<Entry>) -> Result<Vec<u8>> {
        match entry {
            None => Ok(Vec::new()),
            Some(entry) if entry.mode == Mode::Submodule => {
                Ok(format!("commit {}\n", entry.id).into())
            }
            Some(entry) => self.blob(entry.id),
        }
    }
}

/// A script with a NUL in it still runs, so text is shown even if git would call it binary.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) && str::from_utf8(bytes).is_err()
}

/// Says what kind of file it is, unless it is a plain one on both sides.
fn note_on_mode(change: &Change) -> Option<String> {
    let mode = change.new.or(change.old)?.mode;
    match change.old {
        Some(old) if old.mode != mode => Some(format!("{} became {mode}", old.mode)),
        _ if mode == Mode::File => None,
        _ => Some(mode.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::test_repo::TestRepo;

    #[test]
    fn each_line_has_its_kind_and_its_number_in_the_file() {
        let test_repo = TestRepo::empty();
        test_repo.run("seq 9 >a; save; sed -i '7d; 9d' a; printf '@@ -1 +1 @@' >>a; save");
        let repo = test_repo.open();
        let old_tree = repo.tree_of(test_repo.resolve("HEAD~1")).unwrap();
        let new_tree = repo.tree_of(test_repo.resolve("HEAD")).unwrap();
        let changes = repo.changes(old_tree, new_tree).unwrap();

        let diff = repo.diff(&changes[0]).unwrap();

        let describe = |line: &DiffLine| (line.kind, line.number, diff.text_of(line));
        let lines: Vec<_> = diff.lines.iter().map(describe).collect();
        let expected = [
            (LineKind::HunkHeader, None, "@@ -4,6 +4,5 @@"),
            (LineKind::Context, Some(4), " 4"),
            (LineKind::Context, Some(5), " 5"),
            (LineKind::Context, Some(6), " 6"),
            (LineKind::Removed, Some(7), "-7"),
            (LineKind::Context, Some(7), " 8"),
            (LineKind::Removed, Some(9), "-9"),
            (LineKind::Added, Some(8), "+@@ -1 +1 @@"),
            (LineKind::NoNewline, None, "\\ No newline at end of file"),
        ];
        assert_eq!(lines, expected);
        assert!(diff.patch.lines().eq(expected.map(|(_, _, text)| text)));
    }
}
