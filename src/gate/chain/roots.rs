//! Which commits could be a root of trust: those signed by a key in their own `allowed_signers`.

use std::collections::HashSet;
use std::fmt::Display;

use anyhow::Result;

use super::candidates::Candidate;
use super::{Approved, Chain};
use crate::base::problem::problem;
use crate::gate::rule_files::RuleFileCache;
use crate::gate::trailers::{CONTINUES, SINCE};
use crate::git::Repo;
use crate::model::names::Sha;

impl Chain {
    /// The oldest commit in the history of `head` that could be a root.
    pub fn first_root(repo: &Repo, head: Sha) -> Result<Option<Sha>> {
        find_root(repo, &repo.commits(head, &[])?, |_| true)
    }

    /// A later commit that could be a root, under a key that no approval lists. Replacing a lost
    /// key leaves such a commit.
    pub fn rival_root(&self, repo: &Repo) -> Result<Option<Sha>> {
        let mut listed_keys = HashSet::new();
        for approval in &self.approvals {
            let signers = approval.signers.usable.iter();
            listed_keys.extend(signers.map(|signer| signer.key.key_data()));
        }
        let mut later = repo.commits(self.head, &[self.root().commit])?;
        later.retain(|id| self.position(*id).is_none());
        find_root(repo, &later, |root| {
            !listed_keys.contains(root.signer.key.key_data())
        })
    }
}

pub fn require_root(repo: &Repo, id: Sha, cache: &mut RuleFileCache) -> Result<Approved> {
    if !repo.has_commit(id) {
        return Err(not_a_root(id, "this repo has no such commit"));
    }
    let candidate = Candidate::new(repo, repo.commit(id)?, repo.signature(id), cache)?;
    Approved::new_root(&candidate).map_err(|reason| not_a_root(id, reason))
}

/// The chain up to the approval that a root names in `Continues:`. The root's signer vouches for it.
pub fn chain_continued_by(repo: &Repo, root: Sha) -> Result<Option<Chain>> {
    let Some(value) = repo.commit(root)?.trailers(CONTINUES).pop() else {
        return Ok(None);
    };
    let unusable = || {
        problem(
            format!(
                "{} cannot be the root: its `{CONTINUES}:` names no approval in its history",
                root.short()
            ),
            "make the commit again, with all 40 digits of an approval's id there",
        )
    };
    let last = value.parse().ok().filter(|last| repo.has_commit(*last));
    let last = last.ok_or_else(unusable)?;
    if !repo.contains(root, last)? {
        return Err(unusable());
    }
    let mut chain = Chain::new(repo, root_of(repo, last)?).map_err(|_| unusable())?;
    chain.advance(repo, last)?;
    if chain.position(last).is_none() {
        return Err(unusable());
    }
    Ok(Some(chain))
}

/// Follows `Approves-Since` back, for as long as it names an ancestor.
fn root_of(repo: &Repo, mut approval: Sha) -> Result<Sha> {
    while let Some(value) = repo.commit(approval)?.trailers(SINCE).first()
        && let Ok(previous) = value.parse()
        && repo.has_commit(previous)
        && repo.contains(approval, previous)?
    {
        approval = previous;
    }
    Ok(approval)
}

fn not_a_root(commit: Sha, cause: impl Display) -> anyhow::Error {
    problem(
        format!("{} cannot be the root: {cause}", commit.short()),
        "run `agentlab trust` with a commit that is signed by a key in its own allowed_signers",
    )
}

fn find_root(
    repo: &Repo,
    commits: &[Sha],
    is_wanted: impl Fn(&Approved) -> bool,
) -> Result<Option<Sha>> {
    let mut cache = RuleFileCache::default();
    for id in commits {
        let Some(signature) = repo.signature(*id) else {
            continue;
        };
        let candidate = Candidate::new(repo, repo.commit(*id)?, Some(signature), &mut cache)?;
        if Approved::new_root(&candidate).is_ok_and(|root| is_wanted(&root)) {
            return Ok(Some(*id));
        }
    }
    Ok(None)
}
