//! Trunk's latest commits.
//!
//! The last few show a task file that was deleted and added again with the very same text, which no
//! comparison of two trees can. Those since the approval show whose work nobody has signed for.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use crate::git::Repo;
use crate::model::names::Sha;

const MAX_COMMITS: usize = 30;

#[derive(Clone)]
pub struct RecentCommits {
    /// By first parents, oldest first.
    last_few: Vec<RecentCommit>,
    unapproved: Arc<HashSet<Sha>>,
}

#[derive(Clone, Copy)]
pub struct RecentCommit {
    pub id: Sha,
    pub tree: Sha,
    pub parent_tree: Sha,
}

impl RecentCommits {
    pub fn read(repo: &Repo, head: Sha, approval: Sha) -> Result<Self> {
        let mut commits = Vec::new();
        let mut commit = repo.commit(head)?;
        while commits.len() < MAX_COMMITS
            && let Some(parent) = commit.parents.first()
        {
            let parent = repo.commit(*parent)?;
            commits.push(RecentCommit {
                id: commit.id,
                tree: commit.tree,
                parent_tree: parent.tree,
            });
            commit = parent;
        }
        commits.reverse();
        Ok(Self {
            last_few: commits,
            unapproved: Arc::new(repo.commits(head, &[approval])?.into_iter().collect()),
        })
    }

    pub fn is_unapproved(&self, commit: Sha) -> bool {
        self.unapproved.contains(&commit)
    }

    /// Those that come after `commit`, or all if it is not among them.
    pub fn after(&self, commit: Option<Sha>) -> &[RecentCommit] {
        match self.position(commit) {
            Some(position) => &self.last_few[position + 1..],
            None => &self.last_few,
        }
    }

    /// Whether `commit` is recent and `other` is older than it.
    pub fn is_later(&self, commit: Option<Sha>, other: Sha) -> bool {
        self.position(commit) > self.position(Some(other))
    }

    fn position(&self, commit: Option<Sha>) -> Option<usize> {
        let commit = commit?;
        self.last_few.iter().position(|recent| recent.id == commit)
    }
}
