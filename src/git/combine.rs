//! Merges several branches into one commit that is on no branch.

use anyhow::Result;
use jiff::Timestamp;

use super::{Merge, NewCommit, Repo};
use crate::model::names::Sha;

const AUTHOR: &str = "agentlab <agentlab@localhost>";

impl Repo {
    /// A commit that has both of these, or the paths in which they conflict.
    ///
    /// The same two commits always give the same one.
    pub fn combine(&self, one: Sha, other: Sha) -> Result<Result<Sha, Vec<String>>> {
        self.combine_with_merge(one, &[one], other)
    }

    /// As [`Self::combine`], where `one` merges the commits `merged`. Its own history is not read.
    pub fn combine_with_merge(
        &self,
        one: Sha,
        merged: &[Sha],
        other: Sha,
    ) -> Result<Result<Sha, Vec<String>>> {
        let base = self.sole_merge_base(&[&[other], merged].concat())?;
        if base == Some(other) {
            return Ok(Ok(one));
        }
        if base == Some(one) {
            return Ok(Ok(other));
        }
        let merge = self.merge_from(base, one, other)?;
        self.commit_merge(merge, &[one, other])
    }

    /// A commit on `onto` with what has changed from `base` to `head`, or the paths that conflict.
    pub fn apply_as_commit(
        &self,
        base: Sha,
        head: Sha,
        onto: Sha,
    ) -> Result<Result<Sha, Vec<String>>> {
        let merge = self.apply(base, head, onto)?;
        self.commit_merge(merge, &[onto])
    }

    fn commit_merge(&self, merge: Merge, parents: &[Sha]) -> Result<Result<Sha, Vec<String>>> {
        let tree = match merge {
            Merge::Tree(tree) => tree,
            Merge::Conflicts(paths) => return Ok(Err(paths)),
        };
        self.commit_combination(tree, parents).map(Ok)
    }

    /// The same tree and parents always give the same commit.
    pub fn commit_combination(&self, tree: Sha, parents: &[Sha]) -> Result<Sha> {
        let mut latest = Timestamp::MIN;
        for parent in parents {
            latest = latest.max(self.commit(*parent)?.committed_at);
        }
        self.commit_exactly(&NewCommit {
            tree,
            parents,
            author: AUTHOR,
            at: latest,
            message: "Merge work that is in review\n",
        })
    }
}
