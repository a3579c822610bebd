//! Holds work in a project to the policy. A project has no plans and no handoffs of agentlab's.

use anyhow::Result;

use super::leaks::LeakSearch;
use super::{BranchReview, Policy};
use crate::git::{Merge, Repo};
use crate::model::names::Sha;

/// Work in a project, and what it would be put on.
#[derive(Clone, Copy)]
pub struct ProjectRange {
    /// The head of the project's own branch.
    pub head: Sha,
    /// The commit that the work was built on.
    pub base: Sha,
    pub work: Sha,
    /// `head`, or the tip of the pull request that the work adds to.
    pub onto: Sha,
}

impl ProjectRange {
    pub fn adds_to_pull_request(self) -> bool {
        self.onto != self.head
    }
}

impl BranchReview {
    /// `policy` has the config of the project's runs.
    ///
    /// Only what the work changed from its base is applied, so nothing comes back that has been
    /// taken out of the project's history. For a pull request that is open, `changes` are all of it.
    pub fn in_project(repo: &Repo, policy: Policy<'_>, range: ProjectRange) -> Result<Self> {
        let merge = repo.apply(range.base, range.work, range.onto)?;
        let (old_commit, new_tree) = match merge {
            Merge::Tree(tree) => (compared_with(repo, range)?, tree),
            Merge::Conflicts(_) => (range.base, repo.tree_of(range.work)?),
        };
        let old_tree = repo.tree_of(old_commit)?;
        let changes = repo.changes(old_tree, new_tree)?;
        let mut commits = Vec::new();
        for id in repo.commits(range.work, &[range.base, range.head])? {
            commits.push(repo.commit(id)?);
        }

        let mut violations = policy.check_changes(repo, repo.tree_of(range.head)?, &changes)?;
        let mut leaks = LeakSearch::new(repo, policy.mask);
        for change in &changes {
            leaks.search_change(change, &[])?;
        }
        // The project gets none of these commits, but the control repo's remote does.
        for commit in &commits {
            leaks.search_commit(commit, old_tree)?;
        }
        violations.extend(leaks.found);
        Ok(Self {
            head: range.work,
            commits,
            merge,
            changes,
            runs: Vec::new(),
            findings: policy.findings(&violations),
        })
    }
}

/// The commit that a forge would compare the result with.
fn compared_with(repo: &Repo, range: ProjectRange) -> Result<Sha> {
    if !range.adds_to_pull_request() {
        return Ok(range.head);
    }
    let of_pull_request = repo.merge_base(range.onto, range.head)?;
    let merged = repo.newly_merged(range.work, range.head, range.onto)?;
    Ok(merged.or(of_pull_request).unwrap_or(range.onto))
}
