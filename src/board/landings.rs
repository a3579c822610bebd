//! Whether a task's work is on trunk, and whether what it brings has run.

use std::collections::HashMap;

use anyhow::Result;

use super::{Execution, Source, Trunk};
use crate::documents::names::Sha;
use crate::gate::{Chain, RunsEntry, proposed_runs};
use crate::repo::Repo;
use crate::repo::records::{Landing, Run};
use crate::store::Stage;

/// For each branch head, a trunk commit that is known not to hold its work.
#[derive(Default)]
pub struct Landings(HashMap<Sha, Sha>);

impl Landings {
    /// Fills in a source's `work`, `landing` and `awaiting`.
    pub fn trace(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        executions: &[Execution],
        source: &mut Source,
    ) -> Result<()> {
        let record = source.record.clone().filter(|_| source.path.is_some());
        if let Some((run, recorded)) = record.as_ref().and_then(|record| record.unlanded()) {
            // A person may have committed on top, or deleted the branch after merging it.
            let tip = repo.branch(&run.branch);
            let landing = match source.open_run() {
                None => self.find(repo, trunk, run, tip.unwrap_or(recorded))?,
                Some(_) => None,
            };
            match landing {
                Some(landing) => source.landing = Some(landing),
                None => source.work = tip.map(|tip| (run.branch.clone(), tip)),
            }
        }
        if let Some(landing) = source.landing.as_mut().filter(|landing| !landing.done) {
            source.awaiting = awaiting(repo, chain, executions, landing)?;
            landing.done = source.awaiting.is_none();
        }
        Ok(())
    }

    fn find(&mut self, repo: &Repo, trunk: &Trunk, run: &Run, head: Sha) -> Result<Option<Landing>> {
        let checked = self.0.get(&head).copied();
        if checked == Some(trunk.head) || !repo.has_commit(head) || !repo.has_commit(run.trunk) {
            return Ok(None);
        }
        let Some(commit) = repo.landing(head, trunk.head, checked.unwrap_or(run.trunk))? else {
            self.0.insert(head, trunk.head);
            return Ok(None);
        };
        let before = repo.tree_of(repo.merge_base(head, run.trunk)?.unwrap_or(run.start))?;
        let tree = repo.tree_of(head)?;
        let runs = proposed_runs(repo, &trunk.approved.config, tree, &repo.changes(before, tree)?)?;
        let brings = runs.into_iter().map(|entry| entry.line).collect();
        Ok(Some(Landing { run: run.number, head, commit, brings, done: false }))
    }
}

fn awaiting(
    repo: &Repo,
    chain: &Chain,
    executions: &[Execution],
    landing: &Landing,
) -> Result<Option<String>> {
    if landing.brings.is_empty() {
        return Ok(None);
    }
    let mut covering = Vec::new();
    for approval in chain.approvals().iter().rev() {
        if !repo.contains(approval.commit, landing.commit)? {
            break;
        }
        covering.push(approval);
    }
    let Some(latest) = covering.first() else {
        return Ok(Some(format!(
            "{} runs only once you sign for it: `agentlab approve --trunk`",
            landing.brings.join(", ")
        )));
    };
    for line in &landing.brings {
        let covered = |execution: &&Execution| {
            covering.iter().any(|approval| approval.commit == execution.approval.commit)
        };
        let mut tries = executions.iter().filter(|execution| execution.entry.line == *line).filter(covered);
        if tries.clone().any(|execution| execution.progress.state == Stage::Succeeded) {
            continue;
        }
        match tries.next_back() {
            Some(execution) if execution.is_settled() => {}
            Some(execution) => {
                let why = execution.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                let is = if execution.progress.state == Stage::Failed { "" } else { "is " };
                return Ok(Some(format!("{line} {is}{}{why}", execution.progress.state)));
            }
            None if covering.iter().any(|approval| approval.skips.contains(line)) => {}
            None if !RunsEntry::still_exists(repo, latest, line)? => {}
            None => {
                return Ok(Some(format!(
                    "approved, but no approval runs {line}: `agentlab approve --trunk` with `--rerun {line}` or `--skip {line}`"
                )));
            }
        }
    }
    Ok(None)
}
