//! Finds the executions that a later approval skips, removes, or no longer trusts.
//!
//! The chain is walked once. Each approval is asked only about the lines that it skips and the
//! plans that it deletes, however many executions are waiting.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Execution, is_carried_over, is_join};
use crate::gate::{Approved, Chain, RunsEntry};
use crate::git::Repo;
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::reasons::{DropCause, ExecutionReason};
use crate::planner::execution::Condition;

/// The files under `plans/` that come or go between two trees, kept from one board to the next.
#[derive(Default)]
pub struct PlanChanges(HashMap<[Sha; 2], Vec<PlanChange>>);

struct PlanChange {
    path: String,
    is_deleted: bool,
}

impl PlanChanges {
    fn between(&mut self, repo: &Repo, old: Sha, new: Sha) -> Result<&[PlanChange]> {
        let place = match self.0.entry([old, new]) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let mut changes = Vec::new();
        for change in repo.changes_under(layout::PLANS, Some(old), new)? {
            changes.push(PlanChange {
                path: change.path.to_string(),
                is_deleted: change.new.is_none(),
            });
        }
        Ok(place.insert(changes))
    }
}

/// Marks what later approvals drop. `executions` must be in the chain's order.
pub fn apply(
    repo: &Repo,
    chain: &Chain,
    executions: &mut [Execution],
    plan_changes: &mut PlanChanges,
) -> Result<()> {
    let mut walk = ChainWalk {
        repo,
        chain,
        executions,
        passed: 0,
        open: HashMap::new(),
        pending_plans: 0,
        maybe_deleted: HashSet::new(),
        ancestors: HashSet::new(),
    };
    let mut previous: Option<&Approved> = None;
    for approval in chain.approvals() {
        if let Some(previous) = previous {
            if !approval.since.contains(&previous.commit) {
                walk.ancestors.clear();
            }
            walk.drop_skipped(approval)?;
            if walk.pending_plans > 0 {
                let changes = plan_changes.between(repo, previous.tree, approval.tree)?;
                walk.drop_deleted(approval, changes)?;
            }
            walk.drop_untrusted(approval)?;
        }
        walk.pass(approval);
        previous = Some(approval);
    }
    Ok(())
}

struct ChainWalk<'a> {
    repo: &'a Repo,
    chain: &'a Chain,
    executions: &'a mut [Execution],
    /// How many executions belong to the approvals that the walk has passed.
    passed: usize,
    /// The positions of those that are waiting or have failed and are not dropped, by line.
    open: HashMap<String, Vec<usize>>,
    /// How many of the open ones are plans that are waiting.
    pending_plans: usize,
    /// The lines whose file the current approval may lack. It has the file of every other open line.
    maybe_deleted: HashSet<String>,
    /// Approvals that the current one is known to descend from. Git is asked about any other.
    ancestors: HashSet<Sha>,
}

impl ChainWalk<'_> {
    /// Takes in the approval's own executions, which only later approvals can drop.
    fn pass(&mut self, approval: &Approved) {
        self.ancestors.insert(approval.commit);
        while let Some(execution) = self.executions.get(self.passed)
            && execution.approval.commit == approval.commit
        {
            let line = &execution.entry.line;
            if matches!(
                execution.progress.state,
                Stage::Pending | Stage::Failed | Stage::Unknown
            ) {
                self.open.entry(line.clone()).or_default().push(self.passed);
            }
            if is_pending_plan(execution) {
                self.pending_plans += 1;
                // A line that could not be read may never have had a file.
                if execution.entry.as_written().is_none() {
                    self.maybe_deleted.insert(line.clone());
                }
            }
            self.passed += 1;
        }
    }

    fn drop_skipped(&mut self, approval: &Approved) -> Result<()> {
        for line in &approval.skips {
            // A join that carries a plan over does not excuse that plan's failure.
            self.drop_where(line, approval, DropCause::Skipped, |execution| {
                is_pending(execution) || !is_carried_over(approval, &execution.entry)
            })?;
        }
        Ok(())
    }

    fn drop_deleted(&mut self, approval: &Approved, changes: &[PlanChange]) -> Result<()> {
        for change in changes {
            if change.is_deleted {
                self.maybe_deleted.insert(change.path.clone());
            } else {
                self.maybe_deleted.remove(&change.path);
            }
        }
        for line in std::mem::take(&mut self.maybe_deleted) {
            if !self.has_pending_plan(&line) {
                continue;
            }
            if !RunsEntry::still_exists(self.repo, approval, &line)? {
                self.drop_where(&line, approval, DropCause::PlanRemoved, is_pending_plan)?;
            }
            // An approval on another side of a fork drops nothing, but the one that joins them may.
            self.maybe_deleted.insert(line);
        }
        Ok(())
    }

    /// A revoked key can still fork from an approval that listed it. The join drops what it signed.
    fn drop_untrusted(&mut self, approval: &Approved) -> Result<()> {
        if !is_join(approval) {
            return Ok(());
        }
        let lines: Vec<String> = self.open.keys().cloned().collect();
        for line in &lines {
            self.drop_where(line, approval, DropCause::SignerRemoved, |execution| {
                is_pending(execution) && !approval.signers.lists(&execution.approval.signer.key)
            })?;
        }
        Ok(())
    }

    fn has_pending_plan(&self, line: &str) -> bool {
        let mut positions = self.open.get(line).into_iter().flatten();
        positions.any(|&position| is_pending_plan(&self.executions[position]))
    }

    /// Drops each open execution of a line that `applies` picks and that `by` descends from.
    fn drop_where(
        &mut self,
        line: &str,
        by: &Approved,
        cause: DropCause,
        applies: impl Fn(&Execution) -> bool,
    ) -> Result<()> {
        let mut still_open = Vec::new();
        for position in self.open.remove(line).unwrap_or_default() {
            let execution = &self.executions[position];
            if !applies(execution) || !self.descends(by, execution.approval.commit)? {
                still_open.push(position);
                continue;
            }
            let target = execution.entry.target();
            let shortfall_of = |approval| self.chain.shortfall_on(approval, target?);
            // What has never had its quorum may be withdrawn without one.
            let (Some(shortfall), None) = (shortfall_of(by), shortfall_of(&execution.approval))
            else {
                self.drop_execution(position, by, cause);
                continue;
            };
            // One person may stop it. Letting what comes after it run without it takes the quorum.
            let approval = by.commit;
            let reason = ExecutionReason::AwaitsEndorsement {
                approval,
                shortfall,
            };
            self.executions[position].condition = Some(Condition::stuck(reason));
            still_open.push(position);
        }
        if !still_open.is_empty() {
            self.open.insert(line.into(), still_open);
        }
        Ok(())
    }

    fn descends(&self, current: &Approved, earlier: Sha) -> Result<bool> {
        Ok(self.ancestors.contains(&earlier) || self.repo.contains(current.commit, earlier)?)
    }

    fn drop_execution(&mut self, position: usize, by: &Approved, cause: DropCause) {
        let execution = &mut self.executions[position];
        execution.is_superseded = true;
        if is_pending_plan(execution) {
            self.pending_plans -= 1;
        }
        if is_pending(execution) {
            let by = by.commit;
            execution.skip(ExecutionReason::Dropped { by, cause });
        }
    }
}

fn is_pending(execution: &Execution) -> bool {
    execution.progress.state == Stage::Pending
}

fn is_pending_plan(execution: &Execution) -> bool {
    is_pending(execution) && execution.entry.is_plan()
}
