//! Commits: ancestry, signatures, and where a branch's work landed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use git2::{ErrorCode, Sort};
use jiff::Timestamp;

use super::{Merge, Repo, oid, sha};
use crate::model::names::{RepoPath, Sha};

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: Sha,
    pub tree: Sha,
    pub parents: Vec<Sha>,
    pub message: String,
    pub committed_at: Timestamp,
    trailers: OnceLock<Vec<(String, String)>>,
}

impl Commit {
    pub fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// The values of a trailer, as `git interpret-trailers` finds them.
    pub fn trailers(&self, key: &str) -> Vec<String> {
        let all = self.trailers.get_or_init(|| {
            let Ok(all) = git2::message_trailers_strs(&self.message) else {
                return Vec::new();
            };
            all.iter()
                .map(|(key, value)| (key.into(), value.trim().into()))
                .collect()
        });
        all.iter()
            .filter(|(found, _)| found.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.clone())
            .collect()
    }
}

impl Repo {
    pub fn commit(&self, id: Sha) -> Result<Commit> {
        let commit = self.git.find_commit(oid(id))?;
        Ok(Commit {
            id,
            tree: sha(commit.tree_id()),
            parents: commit.parent_ids().map(sha).collect(),
            message: String::from_utf8_lossy(commit.message_bytes()).into_owned(),
            committed_at: Timestamp::from_second(commit.time().seconds()).unwrap_or_default(),
            trailers: OnceLock::new(),
        })
    }

    pub fn has_commit(&self, id: Sha) -> bool {
        self.git.find_commit(oid(id)).is_ok()
    }

    pub fn tree_of(&self, commit: Sha) -> Result<Sha> {
        Ok(sha(self.git.find_commit(oid(commit))?.tree_id()))
    }

    /// A commit's signature, and the bytes that it signs.
    pub fn signature(&self, commit: Sha) -> Option<(Vec<u8>, Vec<u8>)> {
        let (signature, signed) = self.git.extract_signature(&oid(commit), None).ok()?;
        Some((signature.to_vec(), signed.to_vec()))
    }

    /// Whether `commit` is `ancestor` or descends from it. No commit contains one that the repo lacks.
    pub fn contains(&self, commit: Sha, ancestor: Sha) -> Result<bool> {
        Ok(commit == ancestor
            || self.has_commit(ancestor)
                && self.git.graph_descendant_of(oid(commit), oid(ancestor))?)
    }

    /// All commits in the history of `head` that contain `ancestor`, found in one walk.
    pub fn heirs(&self, ancestor: Sha, head: Sha) -> Result<HashSet<Sha>> {
        if !self.has_commit(ancestor) {
            return Ok(HashSet::new());
        }
        let mut heirs = HashSet::from([ancestor]);
        for id in self.commits(head, &[ancestor])? {
            if self
                .git
                .find_commit(oid(id))?
                .parent_ids()
                .any(|parent| heirs.contains(&sha(parent)))
            {
                heirs.insert(id);
            }
        }
        Ok(if heirs.contains(&head) {
            heirs
        } else {
            HashSet::new()
        })
    }

    pub fn merge_base(&self, one: Sha, other: Sha) -> Result<Option<Sha>> {
        match self.git.merge_base(oid(one), oid(other)) {
            Ok(base) => Ok(Some(sha(base))),
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The commits that `head` has and `known` lack, parents first.
    pub fn commits(&self, head: Sha, known: &[Sha]) -> Result<Vec<Sha>> {
        self.walk(head, known, false)
    }

    /// The first commit of `trunk` after `since` that holds all the work of `head`: by merge, squash or
    /// rebase. What is reverted or edited afterwards has still landed.
    pub fn landing(&self, head: Sha, trunk: Sha, since: Sha) -> Result<Option<Sha>> {
        let Some(base) = self.merge_base(head, since)? else {
            return Ok(None);
        };
        let changes = self.changes(self.tree_of(base)?, self.tree_of(head)?)?;
        let Some(probe) = changes.first() else {
            return Ok(None);
        };
        let heirs = self.heirs(head, trunk)?;
        for id in self.walk(trunk, &[since], true)? {
            let tree = self.tree_of(id)?;
            let holds_it = match heirs.is_empty() {
                false => heirs.contains(&id),
                // One path is enough to pass over nearly every commit without trying a merge.
                true => {
                    self.entry(tree, &probe.path)? != probe.old
                        && self.merge(id, head)? == Merge::Tree(tree)
                }
            };
            if holds_it {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The paths that change at any step from `since` to `trunk`, by first parents.
    pub fn touched(&self, since: Sha, trunk: Sha) -> Result<Vec<RepoPath>> {
        let (mut before, mut paths) = (self.tree_of(since)?, BTreeSet::new());
        // Trunk itself is not in the walk if it was reset to an older commit.
        for id in self.walk(trunk, &[since], true)?.into_iter().chain([trunk]) {
            let tree = self.tree_of(id)?;
            paths.extend(
                self.changes(before, tree)?
                    .into_iter()
                    .map(|change| change.path),
            );
            before = tree;
        }
        Ok(paths.into_iter().collect())
    }

    /// When each of these files came to be as `head` has it. No two commits are given the same time.
    pub fn arrivals(
        &self,
        head: Sha,
        mut files: Vec<(RepoPath, Sha)>,
    ) -> Result<Vec<(RepoPath, Timestamp)>> {
        const DEEPEST: i64 = 1000;
        let (mut commit, mut arrivals) = (self.git.find_commit(oid(head))?, Vec::new());
        for depth in 0.. {
            let at = Timestamp::new(commit.time().seconds(), (DEEPEST - depth) as i32)
                .unwrap_or_default();
            let Some(parent) = commit
                .parent(0)
                .ok()
                .filter(|_| depth < DEEPEST && !files.is_empty())
            else {
                arrivals.extend(files.into_iter().map(|(path, _)| (path, at)));
                break;
            };
            let (root, mut folders) = (parent.tree()?, HashMap::new());
            let is_new = |(path, blob): &mut (RepoPath, Sha)| {
                if !folders.contains_key(path.parent()) {
                    let folder = root
                        .get_path(Path::new(path.parent()))
                        .and_then(|entry| self.git.find_tree(entry.id()));
                    folders.insert(path.parent().to_owned(), folder.ok());
                }
                let before = folders[path.parent()]
                    .as_ref()
                    .and_then(|folder| folder.get_name(path.file_name()));
                before.is_none_or(|entry| entry.id() != oid(*blob))
            };
            arrivals.extend(files.extract_if(.., is_new).map(|(path, _)| (path, at)));
            commit = parent;
        }
        Ok(arrivals)
    }

    /// The commits from `since` to `head` by first parents, oldest first. `since` is not among them.
    pub fn main_line(&self, head: Sha, since: Sha) -> Result<Vec<Sha>> {
        self.walk(head, &[since], true)
    }

    /// Whether an agent or the daemon wrote a commit, by its author's address.
    pub fn is_by_agentlab(&self, commit: Sha) -> Result<bool> {
        Ok(self
            .git
            .find_commit(oid(commit))?
            .author()
            .email_bytes()
            .ends_with(b"@agentlab.invalid"))
    }

    fn walk(&self, head: Sha, known: &[Sha], first_parents_only: bool) -> Result<Vec<Sha>> {
        let mut walk = self.git.revwalk()?;
        walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
        if first_parents_only {
            walk.simplify_first_parent()?;
        }
        walk.push(oid(head))?;
        known
            .iter()
            .try_for_each(|commit| walk.hide(oid(*commit)))?;
        walk.map(|id| Ok(sha(id?))).collect()
    }
}
