//! Commits: their content, signatures and ancestry.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use anyhow::Result;
use git2::{ErrorCode, Sort};
use jiff::Timestamp;

use super::program::{git, parse_id, run};
use super::write::is_agentlabs_address;
use super::{Entry, Repo, oid, sha};
use crate::model::names::{RepoPath, Sha};

/// How far back [`Repo::arrivals`] looks.
const MAX_ARRIVAL_DEPTH: i32 = 1000;

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: Sha,
    pub tree: Sha,
    pub parents: Vec<Sha>,
    pub message: String,
    pub authored_at: Timestamp,
    pub committed_at: Timestamp,
    trailers: OnceLock<Vec<Trailer>>,
}

#[derive(Debug, Clone)]
pub struct Trailer {
    pub key: String,
    pub value: String,
}

/// A commit's signature as git stores it.
pub struct RawSignature {
    pub armor: Vec<u8>,
    /// The commit's text without the signature.
    pub signed: Vec<u8>,
}

impl Commit {
    pub fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// The values of a trailer, as `git interpret-trailers` finds them.
    pub fn trailers(&self, key: &str) -> Vec<String> {
        let trailers = self.trailers.get_or_init(|| parse_trailers(&self.message));
        trailers
            .iter()
            .filter(|trailer| trailer.key.eq_ignore_ascii_case(key))
            .map(|trailer| trailer.value.clone())
            .collect()
    }
}

pub fn parse_trailers(message: &str) -> Vec<Trailer> {
    let Ok(trailers) = git2::message_trailers_strs(message) else {
        return Vec::new();
    };
    let trailers = trailers.iter().map(|(key, value)| Trailer {
        key: key.into(),
        value: value.trim().into(),
    });
    trailers.collect()
}

impl Repo {
    pub fn commit(&self, id: Sha) -> Result<Commit> {
        let commit = self.git.find_commit(oid(id))?;
        Ok(Commit {
            id,
            tree: sha(commit.tree_id()),
            parents: commit.parent_ids().map(sha).collect(),
            message: String::from_utf8_lossy(commit.message_bytes()).into_owned(),
            authored_at: Timestamp::from_second(commit.author().when().seconds())
                .unwrap_or_default(),
            committed_at: Timestamp::from_second(commit.time().seconds()).unwrap_or_default(),
            trailers: OnceLock::new(),
        })
    }

    pub fn parents(&self, commit: Sha) -> Result<Vec<Sha>> {
        let commit = self.git.find_commit(oid(commit))?;
        Ok(commit.parent_ids().map(sha).collect())
    }

    pub fn has_commit(&self, id: Sha) -> bool {
        self.git.find_commit(oid(id)).is_ok()
    }

    pub fn tree_of(&self, commit: Sha) -> Result<Sha> {
        Ok(sha(self.git.find_commit(oid(commit))?.tree_id()))
    }

    /// It is cheaper before [`Self::commit`] than after, since libgit2 drops a commit's text from
    /// its cache once it has parsed it.
    pub fn signature(&self, commit: Sha) -> Option<RawSignature> {
        let (armor, signed) = self.git.extract_signature(&oid(commit), None).ok()?;
        Some(RawSignature {
            armor: armor.to_vec(),
            signed: signed.to_vec(),
        })
    }

    /// Whether `commit` is `ancestor` or descends from it. No commit contains one that the repo
    /// lacks.
    pub fn contains(&self, commit: Sha, ancestor: Sha) -> Result<bool> {
        if commit == ancestor {
            return Ok(true);
        }
        if !self.has_commit(ancestor) {
            return Ok(false);
        }
        let walker = self.walker(&[commit, ancestor]);
        Ok(walker.graph_descendant_of(oid(commit), oid(ancestor))?)
    }

    /// All commits in the history of `head` that contain `ancestor`, found in one walk.
    pub fn heirs(&self, ancestor: Sha, head: Sha) -> Result<HashSet<Sha>> {
        if !self.has_commit(ancestor) {
            return Ok(HashSet::new());
        }
        let mut heirs = HashSet::from([ancestor]);
        for id in self.commits(head, &[ancestor])? {
            if self
                .parents(id)?
                .iter()
                .any(|parent| heirs.contains(parent))
            {
                heirs.insert(id);
            }
        }
        if !heirs.contains(&head) {
            heirs.clear();
        }
        Ok(heirs)
    }

    pub fn merge_base(&self, one: Sha, other: Sha) -> Result<Option<Sha>> {
        match self.walker(&[one, other]).merge_base(oid(one), oid(other)) {
            Ok(base) => Ok(Some(sha(base))),
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The commits that `head` has and `known` lack, parents first.
    pub fn commits(&self, head: Sha, known: &[Sha]) -> Result<Vec<Sha>> {
        let walk = self.walker(&[known, &[head]].concat()).revwalk()?;
        collect_walk(walk, head, known)
    }

    /// When each of these files, given with its blob, came to be as `head` has it.
    ///
    /// A commit's time has only seconds, so its depth is put in the nanoseconds to order them.
    pub fn arrivals(
        &self,
        head: Sha,
        files: Vec<(RepoPath, Sha)>,
    ) -> Result<Vec<(RepoPath, Timestamp)>> {
        let mut folders = HashMap::<String, UndatedFolder>::new();
        for (path, blob) in files {
            let folder = folders.entry(path.parent().to_owned()).or_default();
            folder.files.push((path, blob));
        }
        let mut arrivals = Vec::new();
        let mut commit = self.commit(head)?;
        let mut depth = 0;
        while !folders.is_empty() {
            let seconds = commit.committed_at.as_second();
            let at = Timestamp::new(seconds, MAX_ARRIVAL_DEPTH - depth).unwrap_or_default();
            let parent = match commit.parents.first() {
                Some(parent) if depth < MAX_ARRIVAL_DEPTH => self.commit(*parent).ok(),
                _ => None,
            };
            for (path, folder) in &mut folders {
                let before = match &parent {
                    Some(parent) => self.entry(parent.tree, path)?.and_then(Entry::folder),
                    None => None,
                };
                for path in folder.take_files_missing_from(self, before)? {
                    arrivals.push((path, at));
                }
            }
            folders.retain(|_, folder| !folder.files.is_empty());
            let Some(parent) = parent else { break };
            commit = parent;
            depth += 1;
        }
        Ok(arrivals)
    }

    /// The commits after `since` up to `head` by first parents, oldest first.
    pub fn main_line(&self, head: Sha, since: Sha) -> Result<Vec<Sha>> {
        let mut walk = self.walker(&[head, since]).revwalk()?;
        walk.simplify_first_parent()?;
        collect_walk(walk, head, &[since])
    }

    /// Every path under these folders that a commit up to `head` has deleted or renamed.
    pub fn deleted_paths<'a>(
        &self,
        head: Sha,
        folders: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<RepoPath>> {
        let mut command = git(&self.folder);
        command.args(["--literal-pathspecs", "log", "--no-show-signature"]);
        command.args(["--format=", "--name-only", "-z"]);
        command.args(["--no-renames", "--diff-filter=D", &head.to_string()]);
        let listing = run(command.arg("--").args(folders))?;
        let paths = listing.split('\0').filter_map(|path| path.parse().ok());
        Ok(paths.collect())
    }

    /// The commits up to `head` that have changed a file since it was last added, oldest first.
    pub fn commits_of_file(&self, head: Sha, path: &RepoPath) -> Result<Vec<Sha>> {
        let mut command = git(&self.folder);
        command.args([
            "--literal-pathspecs",
            "rev-list",
            "--remove-empty",
            "--reverse",
        ]);
        command.args([&head.to_string(), "--", path]);
        run(&mut command)?.lines().map(parse_id).collect()
    }

    pub fn author_name(&self, commit: Sha) -> Result<String> {
        let commit = self.git.find_commit(oid(commit))?;
        let name = String::from_utf8_lossy(commit.author().name_bytes()).into_owned();
        Ok(name)
    }

    /// Whether an agent or the daemon wrote a commit, by its author's address.
    pub fn is_by_agentlab(&self, commit: Sha) -> Result<bool> {
        let commit = self.git.find_commit(oid(commit))?;
        let author = commit.author();
        Ok(is_agentlabs_address(author.email_bytes()))
    }
}

fn collect_walk(mut walk: git2::Revwalk<'_>, head: Sha, known: &[Sha]) -> Result<Vec<Sha>> {
    walk.set_sorting(Sort::TOPOLOGICAL | Sort::REVERSE)?;
    walk.push(oid(head))?;
    for commit in known {
        walk.hide(oid(*commit))?;
    }
    walk.map(|id| Ok(sha(id?))).collect()
}

/// The files of one folder whose arrival has yet to be found.
#[derive(Default)]
struct UndatedFolder {
    /// Each with its blob.
    files: Vec<(RepoPath, Sha)>,
    /// A version of the folder that has them all.
    checked: Option<Sha>,
}

impl UndatedFolder {
    /// Removes and returns the files that this version of the folder does not have.
    fn take_files_missing_from(&mut self, repo: &Repo, tree: Option<Sha>) -> Result<Vec<RepoPath>> {
        if tree.is_some() && tree == self.checked {
            return Ok(Vec::new());
        }
        self.checked = tree;
        let tree = tree.map(|id| repo.git.find_tree(oid(id))).transpose()?;
        let missing = self.files.extract_if(.., |(path, blob)| {
            let entry = tree
                .as_ref()
                .and_then(|tree| tree.get_name(path.file_name()));
            entry.is_none_or(|entry| entry.id() != oid(*blob))
        });
        Ok(missing.map(|(path, _)| path).collect())
    }
}
