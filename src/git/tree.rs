//! Reading and comparing trees.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Repo, oid, sha};
use crate::base::text;
use crate::model::names::{RepoPath, Sha};
use crate::model::values::{List, Pattern};
use crate::model::{Fault, MAX_DOCUMENT};

/// A few small trees that name each other can unfold into billions of paths.
const MAX_PATHS: usize = 1_000_000;
const MAX_DEPTH: usize = 200;
const MAX_SYMLINK_HOPS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: Sha,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[strum(serialize = "plain file")]
    File,
    Executable,
    Symlink,
    Submodule,
    Folder,
}

/// Anything in a tree but a folder.
#[derive(Debug, Clone)]
pub struct File {
    pub path: RepoPath,
    /// The path's own bytes, which need not be UTF-8.
    pub exact_path: PathBuf,
    pub entry: Entry,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: RepoPath,
    pub exact_path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    /// A value that only the very same change to the same path has.
    pub fn digest(&self) -> String {
        let sides = format!("{:?} {:?}", self.old, self.new);
        let path = self.exact_path.as_os_str().as_bytes();
        text::digest([path, sides.as_bytes()])[..32].into()
    }
}

impl Repo {
    /// `None` if the tree has no such path. A folder whose object is lost is an error.
    pub fn entry(&self, tree: Sha, path: &str) -> Result<Option<Entry>> {
        self.exact_entry(tree, Path::new(path))
    }

    /// As [`Self::entry`], for a path that need not be UTF-8.
    pub fn exact_entry(&self, tree: Sha, path: &Path) -> Result<Option<Entry>> {
        let mut entry = Entry {
            id: tree,
            mode: Mode::Folder,
        };
        for name in path
            .as_os_str()
            .as_bytes()
            .split_inclusive(|byte| *byte == b'/')
        {
            let folder_name = name.strip_suffix(b"/");
            match self.child(entry.id, folder_name.unwrap_or(name))? {
                Some(child) if folder_name.is_none() || child.mode == Mode::Folder => entry = child,
                _ => return Ok(None),
            }
        }
        Ok(Some(entry))
    }

    /// The entry of each name in a folder. The folder is read once.
    pub fn entries(
        &self,
        folder: Sha,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Option<Entry>>> {
        let folder = self.read_folder(folder)?;
        let mut entries = Vec::new();
        for name in names {
            entries.push(folder.get(name.as_ref().as_bytes()));
        }
        Ok(entries)
    }

    /// The name and the entry of all that is directly in a folder.
    pub fn children(&self, folder: Sha) -> Result<Vec<(String, Entry)>> {
        let mut children = Vec::new();
        for (name, entry) in self.read_folder(folder)?.iter() {
            children.push((String::from_utf8_lossy(name).into_owned(), entry));
        }
        Ok(children)
    }

    /// For each name, whether a folder has it.
    pub fn has_each(&self, folder: Sha, names: &[String]) -> Result<Vec<bool>> {
        let entries = self.entries(folder, names)?;
        Ok(entries.iter().map(Option::is_some).collect())
    }

    /// The blob of the regular file at `path`, following symlinks that stay in the tree.
    pub fn follow(&self, tree: Sha, path: &RepoPath) -> Result<Option<Sha>> {
        let mut path = path.clone();
        for _ in 0..MAX_SYMLINK_HOPS {
            let Some(entry) = self.entry(tree, &path)? else {
                break;
            };
            if entry.mode != Mode::Symlink {
                return Ok(entry.is_regular().then_some(entry.id));
            }
            let target = String::from_utf8_lossy(&self.blob(entry.id)?).into_owned();
            match format!("{}/{target}", path.parent()).parse() {
                Ok(next) if !target.starts_with('/') => path = next,
                _ => break,
            }
        }
        Ok(None)
    }

    pub fn blob(&self, id: Sha) -> Result<Vec<u8>> {
        Ok(self.git.find_blob(oid(id))?.content().to_vec())
    }

    pub fn size(&self, id: Sha) -> Result<usize> {
        Ok(self.git.odb()?.read_header(oid(id))?.0)
    }

    /// Parses a blob, unless it is too large to be a document.
    pub fn parse<T>(
        &self,
        id: Sha,
        parse: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<Result<T, Fault>> {
        let blob = self.git.find_blob(oid(id))?;
        if blob.size() > MAX_DOCUMENT {
            return Ok(Err(Fault::too_large(blob.size())));
        }
        Ok(parse(blob.content()))
    }

    /// Everything under a folder, in path order. Empty if there is no such folder.
    pub fn files(&self, tree: Sha, folder: &str) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for change in self.changes_under(folder, None, tree)? {
            if let Some(entry) = change.new {
                files.push(File {
                    path: change.path,
                    exact_path: change.exact_path,
                    entry,
                });
            }
        }
        Ok(files)
    }

    /// What differs between two trees. Folders that are the same are not entered.
    pub fn changes(&self, old: Sha, new: Sha) -> Result<Vec<Change>> {
        self.changes_under("", Some(old), new)
    }

    /// The changes to paths that match. Only the folders that can hold those are compared.
    pub fn changes_matching(
        &self,
        patterns: &List<Pattern>,
        old: Sha,
        new: Sha,
    ) -> Result<Vec<Change>> {
        let folders: BTreeSet<&str> = patterns.iter().map(Pattern::folder).collect();
        let mut changes = Vec::new();
        if folders.contains("") {
            changes = self.changes(old, new)?;
        } else {
            for folder in folders {
                changes.extend(self.changes_under(folder, Some(old), new)?);
            }
            changes.sort_by(|one, other| one.path.cmp(&other.path));
            changes.dedup_by(|one, other| one.exact_path == other.exact_path);
        }
        changes.retain(|change| patterns.matches(&change.path));
        Ok(changes)
    }

    /// With no `old`, every file is new.
    pub fn changes_under(&self, folder: &str, old: Option<Sha>, new: Sha) -> Result<Vec<Change>> {
        let old_folder = match old {
            Some(old) => self.entry(old, folder)?.and_then(Entry::folder),
            None => None,
        };
        let new_folder = self.entry(new, folder)?.and_then(Entry::folder);
        let mut comparison = TreeComparison {
            repo: self,
            changes: Vec::new(),
            paths_seen: 0,
        };
        comparison.compare(Path::new(folder), old_folder, new_folder, 0)?;
        Ok(comparison.changes)
    }
}

struct TreeComparison<'a> {
    repo: &'a Repo,
    changes: Vec<Change>,
    paths_seen: usize,
}

impl TreeComparison<'_> {
    fn compare(
        &mut self,
        folder: &Path,
        old: Option<Sha>,
        new: Option<Sha>,
        depth: usize,
    ) -> Result<()> {
        if old == new {
            return Ok(());
        }
        ensure!(
            depth <= MAX_DEPTH,
            "folders are nested more than {MAX_DEPTH} deep"
        );
        for (name, pair) in self.repo.differing_entries(old, new)? {
            self.paths_seen += 1;
            ensure!(
                self.paths_seen <= MAX_PATHS,
                "more than {MAX_PATHS} paths differ"
            );
            let exact_path = folder.join(OsStr::from_bytes(&name));
            let old_folder = pair.old.and_then(Entry::folder);
            let new_folder = pair.new.and_then(Entry::folder);
            self.compare(&exact_path, old_folder, new_folder, depth + 1)?;

            let old_file = pair.old.filter(|entry| entry.mode != Mode::Folder);
            let new_file = pair.new.filter(|entry| entry.mode != Mode::Folder);
            if old_file != new_file {
                self.changes.push(Change {
                    path: RepoPath::root().child(&exact_path.to_string_lossy()),
                    exact_path,
                    old: old_file,
                    new: new_file,
                });
            }
        }
        Ok(())
    }
}

impl Entry {
    pub fn is_regular(self) -> bool {
        matches!(self.mode, Mode::File | Mode::Executable)
    }

    pub fn folder(self) -> Option<Sha> {
        (self.mode == Mode::Folder).then_some(self.id)
    }

    pub(super) fn of(entry: &git2::TreeEntry<'_>) -> Self {
        let mode = match entry.filemode() {
            0o040_000 => Mode::Folder,
            0o100_755 => Mode::Executable,
            0o120_000 => Mode::Symlink,
            0o160_000 => Mode::Submodule,
            _ => Mode::File,
        };
        Self {
            id: sha(entry.id()),
            mode,
        }
    }
}

impl Change {
    /// Whether it is a regular file on each side on which it exists.
    pub fn is_regular(&self) -> bool {
        self.old.into_iter().chain(self.new).all(Entry::is_regular)
    }
}
