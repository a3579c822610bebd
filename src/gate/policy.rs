//! What an agent's branch would do to trunk, and which of it the approved config does not allow.

mod files;
mod leaks;
mod project;
mod violation;

use std::collections::BTreeSet;

use anyhow::Result;

use self::leaks::LeakSearch;
pub use self::project::ProjectRange;
use self::violation::{Violation, Violations};
use super::linked::Linked;
use super::{RunsEntry, proposed_runs};
use crate::base::problem::refuse;
use crate::git::{Change, Commit, Merge, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::Finding;
use crate::store::mask::Mask;

/// What the branch of one agent and task is held to.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    /// The approved config.
    pub config: &'a Config,
    /// Knows the secrets that the branch must not hold.
    pub mask: &'a Mask,
    pub agent: &'a str,
    pub task: &'a TaskId,
}

/// A branch, held against trunk.
pub struct BranchReview {
    /// The commit that it is held against.
    pub trunk: Sha,
    pub head: Sha,
    pub commits: Vec<Commit>,
    pub merge: Merge,
    /// What merging would change on trunk. If that conflicts, it is what the branch has changed
    /// since it left trunk.
    pub changes: Vec<Change>,
    pub runs: Vec<RunsEntry>,
    pub findings: Vec<Finding>,
}

/// The first step of a review, for a caller that needs only [`BranchReview::changes`].
pub struct TrialMerge {
    merge: Merge,
    /// `changes` lead from this tree to the next.
    old_tree: Sha,
    new_tree: Sha,
    pub changes: Vec<Change>,
}

impl TrialMerge {
    pub fn new(repo: &Repo, task: &TaskId, trunk: Sha, head: Sha) -> Result<Self> {
        let Some(base) = repo.merge_base(trunk, head)? else {
            refuse!(
                "the work on {task} shares no history with trunk",
                "rename its branch and run `agentlab retry {task}`"
            );
        };
        let merge = repo.merge(trunk, head)?;
        let (old_tree, new_tree) = match merge {
            Merge::Tree(merged) => (repo.tree_of(trunk)?, merged),
            Merge::Conflicts(_) => (repo.tree_of(base)?, repo.tree_of(head)?),
        };
        Ok(Self {
            merge,
            old_tree,
            new_tree,
            changes: repo.changes(old_tree, new_tree)?,
        })
    }
}

impl BranchReview {
    pub fn of(repo: &Repo, policy: Policy<'_>, trunk: Sha, head: Sha) -> Result<Self> {
        let TrialMerge {
            merge,
            old_tree,
            new_tree,
            changes,
        } = TrialMerge::new(repo, policy.task, trunk, head)?;
        let mut commits = Vec::new();
        for id in repo.commits(head, &[trunk])? {
            commits.push(repo.commit(id)?);
        }
        let runs = proposed_runs(repo, policy.config, new_tree, &changes)?;

        let mut violations = policy.check_changes(repo, repo.tree_of(trunk)?, &changes)?;
        for entry in &runs {
            if let Err(cause) = &entry.work {
                violations.push((entry.line.clone(), Violation::BrokenPlan(cause.clone())));
            }
        }
        let mut leaks = LeakSearch::new(repo, policy.mask);
        for change in &changes {
            leaks.search_change(change, &[])?;
        }
        // A secret that a later commit removes is still in the history that a merge would publish.
        for commit in &commits {
            leaks.search_commit(commit, old_tree)?;
        }
        violations.extend(leaks.found);

        Ok(Self {
            trunk,
            head,
            commits,
            merge,
            changes,
            runs,
            findings: policy.findings(&violations),
        })
    }
}

impl Policy<'_> {
    fn check_changes(
        &self,
        repo: &Repo,
        trunk_tree: Sha,
        changes: &[Change],
    ) -> Result<Violations> {
        let linked = Linked::find(repo, trunk_tree, self.config)?;
        let mut violations = Violations::new();
        for change in changes {
            if let Some(violation) = self.check_path(&linked, &change.path) {
                violations.push((change.path.to_string(), violation));
            }
            if let Some(violation) = files::check(repo, change)? {
                violations.push((change.path.to_string(), violation));
            }
        }
        Ok(violations)
    }

    /// Why the agent may not change this path, if it may not.
    fn check_path(&self, linked: &Linked, path: &RepoPath) -> Option<Violation> {
        let config = self.config;
        let agent = config.agent(self.agent);
        if let Some(source) = linked.source_of(path)
            && !agent.is_some_and(|agent| agent.allow.matches(path))
        {
            return Some(Violation::LinkedFrom(source.clone()));
        }
        if agent.is_some_and(|agent| config.may_change(agent, path)) || self.is_own_delivery(path) {
            None
        } else if config.is_protected(path) {
            Some(Violation::Protected)
        } else if config.scope.is_none() && *path == layout::handoff(self.task) {
            None
        } else {
            Some(Violation::OutsideLane)
        }
    }

    /// The daemon writes that file. It does nothing unless the task is a project's and is signed.
    fn is_own_delivery(&self, path: &RepoPath) -> bool {
        !self.config.projects.is_empty() && *path == layout::delivery(self.task)
    }

    /// Words the violations for the ledger and for people: redacted, sorted and each once.
    fn findings(&self, violations: &Violations) -> Vec<Finding> {
        let mut findings = BTreeSet::new();
        for (place, violation) in violations {
            findings.insert(Finding {
                rule: violation.rule(),
                path: self.mask.apply(place),
                message: violation.message(self.agent, self.mask),
            });
        }
        findings.into_iter().collect()
    }
}
