//! Plans that were ambiguous, and have been reworded with no change to their blocks.
//!
//! Rewording makes a plan able to run, so it is proposed. But an earlier version of agentlab may
//! have run it as it was. A plan is known here by its file's name, since it may also have been
//! filed in another folder.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Chain, RunsEntry};
use crate::git::{Change, Repo};
use crate::model::plan::{Plan, PlanFile};

impl Chain {
    /// Takes out of `runs` each reworded plan whose blocks an approval has had run or skipped.
    ///
    /// `unsettled` has the lines of earlier approvals that are waiting or have failed.
    pub fn leave_out_reworded(
        &self,
        repo: &Repo,
        changes: &[Change],
        unsettled: &[String],
        mut runs: Vec<RunsEntry>,
    ) -> Result<Vec<RunsEntry>> {
        let ambiguous = formerly_ambiguous(repo, changes, &runs)?;
        if !runs.iter().any(|entry| ambiguous.has(entry)) {
            return Ok(runs);
        }
        let approved = self.approved_plans(repo)?;
        let unsettled: HashSet<&str> = unsettled.iter().map(|line| file_name(line)).collect();
        runs.retain(|entry| {
            let is_settled = approved.has(entry) && !unsettled.contains(file_name(&entry.line));
            !(ambiguous.has(entry) && is_settled)
        });
        Ok(runs)
    }

    fn approved_plans(&self, repo: &Repo) -> Result<PlansByName> {
        let mut plans = PlansByName::default();
        for approval in self.approvals() {
            for entry in approval.entries(repo)? {
                if let Some(plan) = entry.as_written() {
                    plans.insert(file_name(&entry.line), plan.clone());
                }
            }
        }
        Ok(plans)
    }
}

#[derive(Default)]
struct PlansByName(HashMap<String, Vec<Plan>>);

impl PlansByName {
    fn insert(&mut self, name: &str, plan: Plan) {
        self.0.entry(name.into()).or_default().push(plan);
    }

    /// Whether it has a plan with the entry's name, target and blocks.
    fn has(&self, entry: &RunsEntry) -> bool {
        match (&entry.work, self.0.get(file_name(&entry.line))) {
            (Ok(plan), Some(plans)) => entry.is_plan() && plans.contains(plan),
            _ => false,
        }
    }
}

/// The ambiguous plans that the changes replace or remove, under the names of `runs`.
fn formerly_ambiguous(repo: &Repo, changes: &[Change], runs: &[RunsEntry]) -> Result<PlansByName> {
    let names: HashSet<&str> = runs.iter().map(|entry| file_name(&entry.line)).collect();
    let mut plans = PlansByName::default();
    for change in changes {
        let name = change.path.file_name();
        if names.contains(name)
            && let Some(old) = change.old.filter(|old| old.is_regular())
            && let Ok(Some(before)) = repo.parse(old.id, PlanFile::parse)?
            && before.ambiguity.is_some()
        {
            plans.insert(name, before.plan);
        }
    }
    Ok(plans)
}

fn file_name(line: &str) -> &str {
    line.rsplit_once('/').map_or(line, |(_, name)| name)
}
