//! Questions of ancestry about trunk. All branches share one walk of its commits.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use crate::gate::Chain;
use crate::git::{MainLine, Repo};
use crate::model::names::Sha;

pub struct TrunkHistory<'a> {
    pub repo: &'a Repo,
    pub head: Sha,
    pub line: MainLine<'a>,
    chain: &'a Chain,
    /// The answers of [`Self::count_after`].
    counts_after: HashMap<Sha, usize>,
}

impl<'a> TrunkHistory<'a> {
    pub fn new(repo: &'a Repo, chain: &'a Chain, head: Sha) -> Self {
        Self {
            repo,
            head,
            line: MainLine::new(repo, head),
            chain,
            counts_after: HashMap::new(),
        }
    }

    pub fn contains(&mut self, commit: Sha) -> Result<bool> {
        // The chain stops at its root if trunk does not descend from that.
        if self.chain.head() == self.head {
            self.chain.is_in_history(self.repo, commit)
        } else {
            Ok(self.line.arrival_depth(commit)?.is_some())
        }
    }

    /// The depth of the oldest commit of trunk's main line that contains `commit`.
    pub fn arrival_depth(&mut self, commit: Sha) -> Result<Option<usize>> {
        if !self.contains(commit)? {
            return Ok(None);
        }
        self.line.arrival_depth(commit)
    }

    /// The depth of `commit`, if it is on trunk's main line.
    pub fn depth(&mut self, commit: Sha) -> Result<Option<usize>> {
        if !self.contains(commit)? {
            return Ok(None);
        }
        self.line.depth(commit)
    }

    /// How many commits of the main line `commit` does not contain. They are the newest.
    pub fn count_after(&mut self, commit: Sha) -> Result<usize> {
        if let Some(count) = self.counts_after.get(&commit) {
            return Ok(*count);
        }
        let mut depths = Vec::new();
        for ancestor in nearest_ancestors(self.repo, commit, |id| Ok(self.depth(id)?.is_some()))? {
            depths.push(self.line.depth(ancestor)?);
        }
        let count = match depths.into_iter().flatten().min() {
            Some(depth) => depth,
            None => self.line.length()?,
        };
        self.counts_after.insert(commit, count);
        Ok(count)
    }

    /// The merge base of a branch and trunk. It walks the branch's own commits, and not trunk's.
    pub fn fork_point(&mut self, branch: Sha) -> Result<Option<Sha>> {
        let mut newest: Option<Sha> = None;
        for candidate in nearest_ancestors(self.repo, branch, |id| self.contains(id))? {
            match newest {
                Some(known) if self.repo.contains(known, candidate)? => {}
                Some(known) if !self.repo.contains(candidate, known)? => {
                    return self.repo.merge_base(branch, self.head);
                }
                _ => newest = Some(candidate),
            }
        }
        Ok(newest)
    }
}

/// Walks back from `start`, and returns the commits at which `is_wanted` stopped the walk.
fn nearest_ancestors(
    repo: &Repo,
    start: Sha,
    mut is_wanted: impl FnMut(Sha) -> Result<bool>,
) -> Result<BTreeSet<Sha>> {
    let mut found = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut pending = vec![start];
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        if is_wanted(id)? {
            found.insert(id);
        } else {
            pending.extend(repo.parents(id)?);
        }
    }
    Ok(found)
}
