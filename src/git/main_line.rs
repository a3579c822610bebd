//! The commits of a branch by first parents, indexed so that many questions share one walk.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Entry, Mode, Repo, oid, sha};
use crate::model::names::Sha;

const MIN_COMMITS_READ: usize = 16;

/// A commit's *depth* is its distance from the head, which has depth 0. History is read only as
/// deep, and only in those folders, as the questions need.
pub struct MainLine<'a> {
    repo: &'a Repo,
    head: Sha,
    /// By depth.
    commits: Vec<LineCommit>,
    /// The first commit that has not been read. `None` once the root has been read.
    next: Option<Sha>,
    depths: HashMap<Sha, usize>,
    /// For each commit of a side branch, the depth of the merge that brought it in.
    merge_depths: HashMap<Sha, usize>,
    /// A merge has been read since `merge_depths` was built.
    has_new_merges: bool,
    paths: HashMap<PathBuf, PathHistory>,
}

#[derive(Clone)]
pub struct LineCommit {
    pub id: Sha,
    pub tree: Sha,
    other_parents: Vec<Sha>,
}

#[derive(Default)]
struct PathHistory {
    /// Newest first.
    edits: Vec<PathEdit>,
    /// How many of `edits` have been passed on to the paths in this folder.
    expanded: usize,
    /// The depth of the newest edit before or after which the path was not a folder.
    newest_file_edit: Option<usize>,
}

/// What one commit did to one path.
#[derive(Clone, Copy)]
struct PathEdit {
    depth: usize,
    before: Option<Entry>,
    after: Option<Entry>,
}

impl<'a> MainLine<'a> {
    pub fn new(repo: &'a Repo, head: Sha) -> Self {
        Self {
            repo,
            head,
            commits: Vec::new(),
            next: Some(head),
            depths: HashMap::new(),
            merge_depths: HashMap::new(),
            has_new_merges: false,
            paths: HashMap::new(),
        }
    }

    /// `None` if the line is not that long.
    pub fn at(&mut self, depth: usize) -> Result<Option<LineCommit>> {
        self.read_commits(depth + 1)?;
        Ok(self.commits.get(depth).cloned())
    }

    /// How many commits the whole line has.
    pub fn length(&mut self) -> Result<usize> {
        self.read_commits(usize::MAX)?;
        Ok(self.commits.len())
    }

    /// The depth of the oldest commit of the line that contains `commit`.
    ///
    /// To find that there is none, it must read the whole history.
    pub fn arrival_depth(&mut self, commit: Sha) -> Result<Option<usize>> {
        loop {
            if let Some(depth) = self.depths.get(&commit) {
                return Ok(Some(*depth));
            }
            if self.has_new_merges {
                self.index_merges()?;
            }
            if let Some(depth) = self.merge_depths.get(&commit) {
                return Ok(Some(*depth));
            }
            if self.next.is_none() {
                return Ok(None);
            }
            // Doubling keeps the repeated indexing linear in all.
            self.read_commits(MIN_COMMITS_READ.max(self.commits.len() * 2))?;
        }
    }

    /// The depth of `commit`, if it is on the line itself. It costs as [`Self::arrival_depth`].
    pub fn depth(&mut self, commit: Sha) -> Result<Option<usize>> {
        self.arrival_depth(commit)?;
        Ok(self.depths.get(&commit).copied())
    }

    /// The depth of the oldest of the newest `count` commits that changed `path`.
    pub fn oldest_edit(&mut self, path: &Path, count: usize) -> Result<Option<usize>> {
        self.read_edits(path, count)?;
        let Some(history) = self.paths.get(path) else {
            return Ok(None);
        };
        let within = history.edits.partition_point(|edit| edit.depth < count);
        Ok(history.edits[..within].last().map(|edit| edit.depth))
    }

    /// Whether one of the newest `count` commits changed `path`, or a file that stands where one
    /// of its folders would.
    pub fn has_touched(&mut self, path: &Path, count: usize) -> Result<bool> {
        if self.oldest_edit(path, count)?.is_some() {
            return Ok(true);
        }
        Ok(path.ancestors().skip(1).any(|folder| {
            let history = self.paths.get(folder);
            let depth = history.and_then(|history| history.newest_file_edit);
            depth.is_some_and(|depth| depth < count)
        }))
    }

    fn read_commits(&mut self, count: usize) -> Result<()> {
        while self.commits.len() < count
            && let Some(id) = self.next
        {
            let commit = self.repo.git.find_commit(oid(id))?;
            let mut parents = commit.parent_ids().map(sha);
            self.next = parents.next();
            let other_parents: Vec<Sha> = parents.collect();
            self.has_new_merges |= !other_parents.is_empty();
            self.depths.insert(id, self.commits.len());
            self.commits.push(LineCommit {
                id,
                tree: sha(commit.tree_id()),
                other_parents,
            });
        }
        Ok(())
    }

    fn index_merges(&mut self) -> Result<()> {
        let brought_in = self.repo.commits(self.head, self.next.as_slice())?;
        let mut unassigned: HashSet<Sha> = brought_in.into_iter().collect();
        for (depth, commit) in self.commits.iter().enumerate().rev() {
            unassigned.remove(&commit.id);
            let mut pending = commit.other_parents.clone();
            while let Some(id) = pending.pop() {
                if unassigned.remove(&id) {
                    self.merge_depths.insert(id, depth);
                    pending.extend(self.repo.parents(id)?);
                }
            }
        }
        self.has_new_merges = false;
        Ok(())
    }

    /// Records what the newest `count` commits did to `path` and to its folders.
    fn read_edits(&mut self, path: &Path, count: usize) -> Result<()> {
        self.read_commits(count + 1)?;
        let root_entry = |commit: &LineCommit| Entry {
            id: commit.tree,
            mode: Mode::Folder,
        };
        let root = self.paths.entry(PathBuf::new()).or_default();
        for depth in root.edits.len()..count.min(self.commits.len()) {
            root.edits.push(PathEdit {
                depth,
                before: self.commits.get(depth + 1).map(root_entry),
                after: self.commits.get(depth).map(root_entry),
            });
        }
        let folders: Vec<&Path> = path.ancestors().skip(1).collect();
        for folder in folders.into_iter().rev() {
            while let Some(edit) = self.take_unexpanded_edit(folder, count) {
                self.expand(folder, edit)?;
            }
        }
        Ok(())
    }

    fn take_unexpanded_edit(&mut self, folder: &Path, count: usize) -> Option<PathEdit> {
        let history = self.paths.get_mut(folder)?;
        let edit = *history.edits.get(history.expanded)?;
        if edit.depth >= count {
            return None;
        }
        history.expanded += 1;
        Some(edit)
    }

    /// Passes an edit of a folder on to the paths directly in it.
    fn expand(&mut self, folder: &Path, edit: PathEdit) -> Result<()> {
        let before = edit.before.and_then(Entry::folder);
        let after = edit.after.and_then(Entry::folder);
        for (name, pair) in self.repo.differing_entries(before, after)? {
            let path = folder.join(OsStr::from_bytes(&name));
            let history = self.paths.entry(path).or_default();
            let mut sides = pair.old.into_iter().chain(pair.new);
            if sides.any(|entry| entry.mode != Mode::Folder) {
                history.newest_file_edit.get_or_insert(edit.depth);
            }
            history.edits.push(PathEdit {
                depth: edit.depth,
                before: pair.old,
                after: pair.new,
            });
        }
        Ok(())
    }
}
