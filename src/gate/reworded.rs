//! Plans that were ambiguous, and have been reworded with no change to their blocks.
//!
//! Rewording makes a plan able to run, so it is proposed. But an earlier version of agentlab may have run it as it was.

use anyhow::Result;

use super::{Chain, RunsEntry};
use crate::git::{Change, Repo};
use crate::model::names::RepoPath;
use crate::model::plan::{Plan, PlanFile};

impl Chain {
    /// Takes out of `runs` each reworded plan whose blocks an approval has already had run or skipped.
    ///
    /// `unsettled` has the lines of earlier approvals that are waiting or have failed.
    pub fn leave_out_reworded(
        &self,
        repo: &Repo,
        changes: &[Change],
        unsettled: &[String],
        runs: Vec<RunsEntry>,
    ) -> Result<Vec<RunsEntry>> {
        let mut left = Vec::new();
        for entry in runs {
            let is_dealt_with = match &entry.work {
                Ok(plan) if entry.is_plan() && is_reworded(repo, changes, &entry.line, plan)? => {
                    self.has_settled(repo, &entry.line, plan, unsettled)?
                }
                _ => false,
            };
            if !is_dealt_with {
                left.push(entry);
            }
        }
        Ok(left)
    }

    /// A plan is known by its file's name, since it may have been filed in another folder.
    fn has_settled(
        &self,
        repo: &Repo,
        line: &str,
        plan: &Plan,
        unsettled: &[String],
    ) -> Result<bool> {
        let is_namesake = |other: &str| file_name(other) == file_name(line);
        if unsettled.iter().any(|other| is_namesake(other)) {
            return Ok(false);
        }
        for approval in self.approvals() {
            for earlier in approval.entries(repo)? {
                if is_namesake(&earlier.line) && earlier.as_written() == Some(plan) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn is_reworded(repo: &Repo, changes: &[Change], line: &str, plan: &Plan) -> Result<bool> {
    for change in changes
        .iter()
        .filter(|change| RepoPath::file_name(&change.path) == file_name(line))
    {
        if let Some(old) = change.old.filter(|old| old.is_regular())
            && let Ok(Some(before)) = repo.parse(old.id, PlanFile::parse)?
            && before.ambiguity.is_some()
            && before.plan == *plan
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn file_name(line: &str) -> &str {
    line.rsplit_once('/').map_or(line, |(_, name)| name)
}
