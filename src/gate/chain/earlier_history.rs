//! Tells which commits are ancestors of the chain's first root.
//!
//! An adopted repo may have a long history before its root. That is read at most once, and not at
//! all while every question is about a commit that was made on top of an approval.

use std::collections::HashSet;

use anyhow::Result;

use super::Chain;
use crate::git::Repo;
use crate::model::names::Sha;

const MAX_REMEMBERED_DESCENDANTS: usize = 100_000;

#[derive(Default)]
pub struct EarlierHistory {
    /// The root and all of its ancestors, once they have been read.
    ancestors: Option<HashSet<Sha>>,
    /// Commits that are known to descend from the root, and so are not its ancestors.
    descendants: HashSet<Sha>,
}

impl EarlierHistory {
    /// `commit` must not be the root itself.
    pub fn contains(&mut self, repo: &Repo, chain: &Chain, commit: Sha) -> Result<bool> {
        if let Some(ancestors) = &self.ancestors {
            return Ok(ancestors.contains(&commit));
        }
        if !repo.has_commit(commit) || self.is_built_on_an_approval(repo, chain, commit)? {
            return Ok(false);
        }
        let ancestors = repo.commits(chain.first().commit, &[])?;
        let ancestors = self.ancestors.insert(HashSet::from_iter(ancestors));
        Ok(ancestors.contains(&commit))
    }

    /// Whether the commit's first parents lead to an approval.
    fn is_built_on_an_approval(&mut self, repo: &Repo, chain: &Chain, commit: Sha) -> Result<bool> {
        if self.descendants.len() > MAX_REMEMBERED_DESCENDANTS {
            self.descendants.clear();
        }
        let mut walked = Vec::new();
        let mut id = commit;
        while chain.position(id).is_none() && !self.descendants.contains(&id) {
            walked.push(id);
            match repo.parents(id)?.first() {
                Some(parent) => id = *parent,
                None => return Ok(false),
            }
        }
        self.descendants.extend(walked);
        Ok(true)
    }
}
