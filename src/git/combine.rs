//! Merges several branches into one commit that is on no branch.

use anyhow::Result;

use super::{Merge, NewCommit, Repo};
use crate::model::names::Sha;

const AUTHOR: &str = "agentlab <agentlab@localhost>";

impl Repo {
    /// A commit that has both of these, or the paths in which they conflict.
    ///
    /// The same two commits always give the same one.
    pub fn combine(&self, one: Sha, other: Sha) -> Result<Result<Sha, Vec<String>>> {
        let base = self.sole_merge_base(one, other)?;
        if base == Some(other) {
            return Ok(Ok(one));
        }
        if base == Some(one) {
            return Ok(Ok(other));
        }
        let tree = match self.merge_from(base, one, other)? {
            Merge::Tree(tree) => tree,
            Merge::Conflicts(paths) => return Ok(Err(paths)),
        };
        let first_time = self.commit(one)?.committed_at;
        let second_time = self.commit(other)?.committed_at;
        let commit = self.commit_exactly(&NewCommit {
            tree,
            parents: &[one, other],
            author: AUTHOR,
            at: first_time.max(second_time),
            message: "Merge work that is in review\n",
        })?;
        Ok(Ok(commit))
    }
}
