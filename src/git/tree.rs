//! Reading and comparing trees.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use git2::ErrorCode;

use super::{Repo, oid, sha};
use crate::model::names::{RepoPath, Sha};
use crate::model::{Fault, MAX_DOCUMENT};

/// A few small trees that name each other can unfold into billions of paths.
const MAX_PATHS: usize = 1_000_000;
const DEEPEST: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub id: Sha,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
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

impl Repo {
    pub fn entry(&self, tree: Sha, path: &str) -> Result<Option<Entry>> {
        if path.is_empty() {
            return Ok(Some(Entry {
                id: tree,
                mode: Mode::Folder,
            }));
        }
        match self.git.find_tree(oid(tree))?.get_path(Path::new(path)) {
            Ok(entry) => Ok(Some(Entry::of(&entry))),
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// For each name, whether a folder has it. The folder is read once.
    pub fn has_each(&self, folder: Sha, names: &[String]) -> Result<Vec<bool>> {
        let folder = self.git.find_tree(oid(folder))?;
        Ok(names
            .iter()
            .map(|name| folder.get_name(name).is_some())
            .collect())
    }

    /// The blob of the regular file at `path`, following symlinks that stay in the tree.
    pub fn follow(&self, tree: Sha, path: &RepoPath) -> Result<Option<Sha>> {
        let mut path = path.clone();
        for _ in 0..8 {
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
        Ok(match self.size(id)? {
            size if size > MAX_DOCUMENT => Err(Fault::too_large(size)),
            _ => parse(self.git.find_blob(oid(id))?.content()),
        })
    }

    /// Everything under a folder, in path order. Empty if there is no such folder.
    pub fn files(&self, tree: Sha, folder: &str) -> Result<Vec<File>> {
        let files = self.changes_under(folder, None, tree)?.into_iter();
        Ok(files
            .filter_map(|change| {
                Some(File {
                    entry: change.new?,
                    path: change.path,
                    exact_path: change.exact_path,
                })
            })
            .collect())
    }

    /// What differs between two trees. Folders that are the same are not entered.
    pub fn changes(&self, old: Sha, new: Sha) -> Result<Vec<Change>> {
        self.changes_under("", Some(old), new)
    }

    /// With no `old`, every file is new.
    pub fn changes_under(&self, folder: &str, old: Option<Sha>, new: Sha) -> Result<Vec<Change>> {
        let within = |tree| anyhow::Ok(self.entry(tree, folder)?.and_then(Entry::folder));
        let mut walk = Walk {
            repo: self,
            changes: Vec::new(),
            seen: 0,
        };
        walk.compare(
            Path::new(folder),
            old.map(within).transpose()?.flatten(),
            within(new)?,
            0,
        )?;
        Ok(walk.changes)
    }

    /// Does `read` to each item, on every core if there are many.
    pub fn read_each<I: Sync, T: Send>(
        &self,
        items: &[I],
        read: impl Fn(&Self, &I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        const WORTH_A_THREAD: usize = 200;
        let read_all = |repo: &Self, items: &[I]| {
            items
                .iter()
                .map(|item| read(repo, item))
                .collect::<Result<Vec<T>>>()
        };
        if items.len() <= WORTH_A_THREAD {
            return read_all(self, items);
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (own, others) = items.split_at(items.len().div_ceil(cores).max(WORTH_A_THREAD));
        let folder = &self.folder;
        std::thread::scope(|scope| {
            let start = |share| scope.spawn(move || read_all(&Self::open(folder)?, share));
            let threads: Vec<_> = others.chunks(own.len()).map(start).collect();
            let mut all = read_all(self, own)?;
            for thread in threads {
                all.extend(
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                );
            }
            Ok(all)
        })
    }
}

struct Walk<'a> {
    repo: &'a Repo,
    changes: Vec<Change>,
    seen: usize,
}

impl Walk<'_> {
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
            depth <= DEEPEST,
            "folders are nested more than {DEEPEST} deep"
        );
        for (name, [old, new]) in self
            .differing(old, new)?
            .into_iter()
            .filter(|(_, [old, new])| old != new)
        {
            self.seen += 1;
            ensure!(self.seen <= MAX_PATHS, "more than {MAX_PATHS} paths differ");
            let exact_path = folder.join(OsStr::from_bytes(&name));
            self.compare(
                &exact_path,
                old.and_then(Entry::folder),
                new.and_then(Entry::folder),
                depth + 1,
            )?;
            let [old, new] =
                [old, new].map(|entry| entry.filter(|entry| entry.mode != Mode::Folder));
            if old != new {
                let path = RepoPath::root().child(&exact_path.to_string_lossy());
                self.changes.push(Change {
                    path,
                    exact_path,
                    old,
                    new,
                });
            }
        }
        Ok(())
    }

    /// The entries of two folders by name, less the many that are the same and stand side by side.
    fn differing(
        &self,
        old: Option<Sha>,
        new: Option<Sha>,
    ) -> Result<BTreeMap<Vec<u8>, [Option<Entry>; 2]>> {
        let find = |tree: Option<Sha>| {
            tree.map(|tree| self.repo.git.find_tree(oid(tree)))
                .transpose()
        };
        let trees = [find(old)?, find(new)?];
        let mut lists = trees
            .each_ref()
            .map(|tree| tree.iter().flatten().peekable());
        let mut sides = BTreeMap::<Vec<u8>, [Option<Entry>; 2]>::new();
        loop {
            let side = match lists.each_mut().map(|list| list.peek()) {
                [Some(old), Some(new)]
                    if old.name_bytes() == new.name_bytes() && Entry::of(old) == Entry::of(new) =>
                {
                    lists.iter_mut().for_each(|list| drop(list.next()));
                    continue;
                }
                [Some(old), Some(new)] => usize::from(new < old),
                [old, _] => usize::from(old.is_none()),
            };
            let Some(entry) = lists[side].next() else {
                return Ok(sides);
            };
            sides.entry(entry.name_bytes().into()).or_default()[side] = Some(Entry::of(&entry));
        }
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
