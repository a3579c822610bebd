//! Holds work in a project to the policy. A project has no plans and no handoffs of agentlab's.

use std::collections::HashSet;

use anyhow::Result;

use super::leaks::LeakSearch;
use super::{BranchReview, Policy};
use crate::git::{Change, Merge, Repo};
use crate::model::names::{Name, Sha};
use crate::model::records::{Finding, Rule};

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
    /// For the control repo's branch of a task in `project`. A plan of any other project, or of
    /// none, would run an agent's code on files that are not its client's.
    pub fn hold_plans_to(&mut self, project: &Name) {
        for entry in &self.runs {
            if entry.is_plan() && entry.work.is_ok() && entry.project() != Some(project) {
                self.findings.push(Finding {
                    rule: Rule::Lane,
                    path: entry.line.clone(),
                    message: format!("a plan from this task must have `project: {project}`"),
                });
            }
        }
    }

    /// `policy` has the config of the project's runs.
    ///
    /// Only what the work changed from its base is applied, so nothing comes back that has been
    /// taken out of the project's history. For a pull request that is open, `changes` are what the
    /// work adds to it.
    pub fn in_project(repo: &Repo, policy: Policy<'_>, range: ProjectRange) -> Result<Self> {
        let merge = repo.apply(range.base, range.work, range.onto)?;
        let (old_tree, changes) = match merge {
            Merge::Tree(tree) => (repo.tree_of(range.onto)?, own_changes(repo, range, tree)?),
            Merge::Conflicts(_) => {
                let base = repo.tree_of(range.base)?;
                (base, repo.changes(base, repo.tree_of(range.work)?)?)
            }
        };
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
            trunk: range.head,
            head: range.work,
            commits,
            merge,
            changes,
            runs: Vec::new(),
            findings: policy.findings(&violations),
        })
    }
}

/// How `result` differs from what it goes on, without what it has only merged from the project.
fn own_changes(repo: &Repo, range: ProjectRange, result: Sha) -> Result<Vec<Change>> {
    let onto = repo.tree_of(range.onto)?;
    let mut changes = repo.changes(onto, result)?;
    if range.adds_to_pull_request()
        && let Some(merged) = repo.newly_merged(range.work, range.head, range.onto)?
        && let Some(fork) = repo.merge_base(range.onto, range.head)?
    {
        let of_pull_request = repo.changes(repo.tree_of(fork)?, onto)?;
        let paths: HashSet<_> = of_pull_request.iter().map(|change| &change.path).collect();
        changes.retain(|change| paths.contains(&change.path));
        let mut in_other_paths = repo.changes(repo.tree_of(merged)?, result)?;
        in_other_paths.retain(|change| !paths.contains(&change.path));
        changes.append(&mut in_other_paths);
        changes.sort_by(|one, other| one.path.cmp(&other.path));
    }
    Ok(changes)
}
