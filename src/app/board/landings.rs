//! Whether a task's work is on trunk or would merge there, and whether what it brings has run.

mod awaiting;
#[cfg(test)]
mod tests;
mod trial;
mod trunk_history;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use self::awaiting::ExecutionsByLine;
use self::trial::{Trial, TrialOutcome};
use self::trunk_history::TrunkHistory;
use super::executions::unsettled_lines;
use super::{Execution, Trunk};
use crate::app::projects;
use crate::gate::{Chain, proposed_runs};
use crate::git::{BranchCache, Repo};
use crate::model::layout;
use crate::model::names::{Sha, TaskId};
use crate::model::reasons::Awaiting;
use crate::model::records::{Landing, Run, UnlandedRun};
use crate::model::task_facts::{TaskFacts, WorkBranch};
use crate::model::task_status::State;

/// What is remembered from one board to the next.
#[derive(Default)]
pub struct Landings {
    tips: BranchCache,
    /// For each task whose branch has not landed.
    trials: HashMap<TaskId, Trial>,
    /// For a commit at which work landed, the position in the chain from which every approval
    /// contains it.
    first_covering: HashMap<Sha, usize>,
    /// The root and the head of trunk for which `first_covering` holds.
    covered_span: Option<[Sha; 2]>,
}

/// Traces any number of tasks against one state of the repo.
pub struct LandingTracer<'a> {
    landings: &'a mut Landings,
    repo: &'a Repo,
    chain: &'a Chain,
    trunk: &'a Trunk,
    executions: &'a [Execution],
    now: Timestamp,
    history: TrunkHistory<'a>,
    executions_by_line: OnceCell<ExecutionsByLine<'a>>,
    unsettled_lines: OnceCell<Vec<String>>,
}

impl Landings {
    /// Make one for each board: it does once what all of the board's tasks need.
    pub fn tracer<'a>(
        &'a mut self,
        repo: &'a Repo,
        chain: &'a Chain,
        trunk: &'a Trunk,
        executions: &'a [Execution],
        now: Timestamp,
    ) -> LandingTracer<'a> {
        let span = Some([chain.root().commit, trunk.head]);
        if self.covered_span != span {
            self.covered_span = span;
            self.first_covering.clear();
        }
        LandingTracer {
            landings: self,
            repo,
            chain,
            trunk,
            executions,
            now,
            history: TrunkHistory::new(repo, chain, trunk.head),
            executions_by_line: OnceCell::new(),
            unsettled_lines: OnceCell::new(),
        }
    }
}

impl LandingTracer<'_> {
    /// Fills in a task's `work`, `stale_base`, `conflicts`, `landing` and `awaiting`.
    pub fn trace(&mut self, facts: &mut TaskFacts) -> Result<()> {
        while let Some(landing) = &facts.landing
            && !is_still_on_trunk(self.repo, self.chain, self.trunk, &facts.id, landing)?
        {
            facts.landing = landing.previous.as_deref().cloned();
            if let Some(record) = &mut facts.record {
                Arc::make_mut(record).landing.clone_from(&facts.landing);
            }
        }
        self.trace_branch(facts)?;

        // Newer work that lands does not settle the plans of the work before it.
        if facts.landing.as_ref().is_none_or(|landing| landing.done) {
            return Ok(());
        }
        facts.delivery_wait = projects::delivery_wait(self.repo, self.chain, self.trunk, facts)?;
        let Some(landing) = &mut facts.landing else {
            return Ok(());
        };
        for open in landing.unsettled().filter(|open| !open.brings.is_empty()) {
            let first_covering = self.first_covering(open.commit)?;
            let executions = self
                .executions_by_line
                .get_or_init(|| ExecutionsByLine::new(self.executions));
            facts.awaiting =
                awaiting::find(self.repo, self.chain, first_covering, executions, open)?;
            if facts.awaiting.is_some() {
                break;
            }
        }
        // A plan may wait for the push, but it has nothing to do with the client's merge.
        if let Some(wait) = &facts.delivery_wait
            && (facts.awaiting.is_none() || wait.state() != State::Delivered)
        {
            facts.awaiting = Some(Awaiting::Delivery(wait.clone()));
        }
        landing.done = facts.awaiting.is_none();
        Ok(())
    }

    /// This also serves a task whose file is gone, since the work itself may have removed that.
    fn trace_branch(&mut self, facts: &mut TaskFacts) -> Result<()> {
        let record = facts.record.clone();
        let unlanded = record.as_ref().and_then(|record| record.unlanded());
        let Some(UnlandedRun { run, head }) = unlanded else {
            return Ok(());
        };
        // A person may have committed on top, or deleted the branch after merging it.
        let tip = self.landings.tips.tip(self.repo, &run.branch, self.now);
        let head = tip.unwrap_or(head);
        if facts.open_run().is_none()
            && let Some(commit) = self.find_landing(&facts.id, run, head)?
        {
            self.landings.tips.forget(self.repo, &run.branch);
            let landing = self.new_landing(run, head, commit)?;
            facts.landing = Some(landing.after(facts.landing.take()));
            return Ok(());
        }
        let Some(tip) = tip else { return Ok(()) };
        facts.work = Some(WorkBranch {
            name: run.branch.clone(),
            head: tip,
        });
        facts.stale_base = stale_base(self.repo, self.chain, run, tip)?;
        if let Some(trial) = self.landings.trials.get(&facts.id)
            && trial.head == tip
            && facts.stale_base.is_none()
        {
            facts.conflicts.clone_from(&trial.conflicts);
        }
        if let Some(state) = facts.project_work_state().cloned() {
            facts.conflicts.extend(state.conflicts);
        }
        Ok(())
    }

    /// The trunk commit that took the work in, if one has.
    fn find_landing(&mut self, task: &TaskId, run: &Run, head: Sha) -> Result<Option<Sha>> {
        let trials = &mut self.landings.trials;
        let is_current = |trial: &Trial| trial.head == head && trial.trunk == self.trunk.head;
        if trials.get(task).is_some_and(is_current) || !self.repo.has_commit(head) {
            return Ok(None);
        }
        let base = base_of(self.repo, run);
        if !self.repo.has_commit(base) {
            return Ok(None);
        }
        match trial::run(&mut self.history, head, base, trials.remove(task))? {
            TrialOutcome::Landed(commit) => Ok(Some(commit)),
            TrialOutcome::NotLanded(trial) => {
                trials.insert(task.clone(), trial);
                Ok(None)
            }
            TrialOutcome::Unrelated => Ok(None),
        }
    }

    fn new_landing(&self, run: &Run, head: Sha, commit: Sha) -> Result<Landing> {
        // A fast-forward makes no commit that would say when it happened.
        let at = if commit == head {
            self.now
        } else {
            self.repo.commit(commit)?.committed_at.min(self.now)
        };
        Ok(Landing {
            run: run.number,
            head,
            commit,
            at,
            brings: self.lines_brought_by(run, head)?,
            done: false,
            previous: None,
            unrecorded: None,
        })
    }

    /// The `Runs:` lines that must be settled before the work is done.
    fn lines_brought_by(&self, run: &Run, head: Sha) -> Result<Vec<String>> {
        let repo = self.repo;
        let start = repo.merge_base(head, own_base_of(repo, run))?;
        let tree = repo.tree_of(head)?;
        let changes = repo.changes(repo.tree_of(start.unwrap_or(run.start))?, tree)?;
        let proposed = proposed_runs(repo, &self.trunk.approved.config, tree, &changes)?;
        let unsettled = self
            .unsettled_lines
            .get_or_init(|| unsettled_lines(self.executions));
        let entries = self
            .chain
            .leave_out_reworded(repo, &changes, unsettled, proposed)?;
        Ok(entries.into_iter().map(|entry| entry.line).collect())
    }

    /// The position in the chain from which every approval contains `commit`.
    fn first_covering(&mut self, commit: Sha) -> Result<usize> {
        if let Some(position) = self.landings.first_covering.get(&commit) {
            return Ok(*position);
        }
        let approvals = self.chain.approvals();
        let mut position = approvals.len();
        if let Some(arrival) = self.history.arrival_depth(commit)? {
            while position > 0 && self.covers(approvals[position - 1].commit, commit, arrival)? {
                position -= 1;
            }
        }
        self.landings.first_covering.insert(commit, position);
        Ok(position)
    }

    /// Whether an approval contains `commit`, which came to trunk's main line at depth `arrival`.
    fn covers(&mut self, approval: Sha, commit: Sha, arrival: usize) -> Result<bool> {
        match self.history.arrival_depth(approval)? {
            Some(depth) if depth <= arrival => {
                let is_on_main_line = self.history.depth(approval)?.is_some();
                Ok(is_on_main_line || self.repo.contains(approval, commit)?)
            }
            _ => Ok(false),
        }
    }
}

/// The trunk commit that a run's work is compared with, or the run's own start if that commit has
/// been pruned.
pub fn base_of(repo: &Repo, run: &Run) -> Sha {
    if repo.has_commit(run.base()) {
        run.base()
    } else {
        run.start
    }
}

/// As [`base_of`], with the work that the run was stacked on.
pub fn own_base_of(repo: &Repo, run: &Run) -> Sha {
    match &run.stack {
        Some(stack) if run.rebased_onto.is_none() && repo.has_commit(stack.base) => stack.base,
        _ => base_of(repo, run),
    }
}

/// A merge can be taken back with `git reset`, at least until an approval covers it.
fn is_still_on_trunk(
    repo: &Repo,
    chain: &Chain,
    trunk: &Trunk,
    id: &TaskId,
    landing: &Landing,
) -> Result<bool> {
    if chain.is_in_history(repo, landing.commit)? {
        return Ok(true);
    }
    if !landing.done {
        return Ok(false);
    }
    // History may have been rewritten with the work still in it. Its handoff shows that.
    let handoff = layout::handoff(id);
    let Some(on_trunk) = repo.entry(trunk.tree, &handoff)? else {
        return Ok(false);
    };
    Ok(!repo.has_commit(landing.head)
        || repo.entry(repo.tree_of(landing.head)?, &handoff)? == Some(on_trunk))
}

/// The commit that a branch was built on, if trunk had it then and no longer does.
fn stale_base(repo: &Repo, chain: &Chain, run: &Run, tip: Sha) -> Result<Option<Sha>> {
    if chain.is_in_history(repo, run.base())? || !repo.has_commit(run.base()) {
        return Ok(None);
    }
    match repo.merge_base(tip, run.base())? {
        Some(base) if !chain.is_in_history(repo, base)? => Ok(Some(base)),
        _ => Ok(None),
    }
}
