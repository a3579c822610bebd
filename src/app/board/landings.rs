//! Whether a task's work is on trunk or would merge there, and whether what it brings has run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::executions::unsettled_lines;
use super::{Execution, Trunk};
use crate::gate::{Approved, Chain, RunsEntry, proposed_runs};
use crate::git::{Merge, Repo};
use crate::model::layout;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::progress::Stage;
use crate::model::records::{Landing, Run};
use crate::model::task_facts::TaskFacts;

#[derive(Default)]
pub struct Landings {
    /// By the head of a branch that has not landed.
    trials: HashMap<Sha, Trial>,
    /// The paths that trunk touched in going from one commit to another. Most branches ask about the same two.
    touched: Option<([Sha; 2], Vec<RepoPath>)>,
    /// How many of the latest approvals hold a commit at which work landed, under this root and head of trunk.
    covered: (Option<[Sha; 2]>, HashMap<Sha, usize>),
}

struct Trial {
    /// A trunk commit that does not hold the branch's work.
    trunk: Sha,
    changed: Vec<RepoPath>,
    /// Trunk has moved in those paths. It may have renamed one, so any later move can matter.
    is_entangled: bool,
    conflicts: Vec<String>,
}

/// Traces any number of tasks against one state of the repo.
pub struct LandingTracer<'a> {
    landings: &'a mut Landings,
    repo: &'a Repo,
    chain: &'a Chain,
    trunk: &'a Trunk,
    executions: &'a [Execution],
    now: Timestamp,
}

impl LandingTracer<'_> {
    /// Fills in a task's `work`, `stale_base`, `conflicts`, `landing` and `awaiting`.
    pub fn trace(&mut self, facts: &mut TaskFacts) -> Result<()> {
        self.landings.trace(
            self.repo,
            self.chain,
            self.trunk,
            self.executions,
            facts,
            self.now,
        )
    }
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
        LandingTracer {
            landings: self,
            repo,
            chain,
            trunk,
            executions,
            now,
        }
    }

    fn trace(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        executions: &[Execution],
        source: &mut TaskFacts,
        now: Timestamp,
    ) -> Result<()> {
        while let Some(landing) = &source.landing
            && !is_still_on_trunk(repo, chain, trunk, &source.id, landing)?
        {
            source.landing = landing.previous.as_deref().cloned();
            if let Some(record) = &mut source.record {
                Arc::make_mut(record).landing.clone_from(&source.landing);
            }
        }
        self.trace_branch(repo, chain, trunk, executions, source, now)?;

        // Newer work that lands does not settle the plans of the work before it.
        let Some(landing) = source.landing.as_mut().filter(|landing| !landing.done) else {
            return Ok(());
        };
        for open in landing.unsettled().filter(|open| !open.brings.is_empty()) {
            let covering = self.covering(repo, chain, trunk, open.commit)?;
            source.awaiting = awaiting(repo, covering, executions, open)?;
            if source.awaiting.is_some() {
                break;
            }
        }
        landing.done = source.awaiting.is_none();
        Ok(())
    }

    /// Also for a task whose file is gone: the work itself may have removed that.
    fn trace_branch(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        executions: &[Execution],
        source: &mut TaskFacts,
        now: Timestamp,
    ) -> Result<()> {
        let record = source.record.clone();
        let Some((run, recorded)) = record.as_ref().and_then(|record| record.unlanded()) else {
            return Ok(());
        };
        // A person may have committed on top, or deleted the branch after merging it.
        let tip = repo.branch(&run.branch);
        let head = tip.unwrap_or(recorded);
        if source.open_run().is_none()
            && let Some(commit) = self.find(repo, trunk, run, head)?
        {
            let brings = brought_by(repo, chain, trunk, executions, run, head)?;
            // A fast-forward makes no commit that would say when it happened.
            let at = if commit == head {
                now
            } else {
                repo.commit(commit)?.committed_at.min(now)
            };
            let landing = Landing {
                run: run.number,
                head,
                commit,
                at,
                brings,
                done: false,
                previous: None,
                unrecorded: None,
            };
            source.landing = Some(landing.after(source.landing.take()));
            return Ok(());
        }
        let Some(tip) = tip else { return Ok(()) };
        source.work = Some((run.branch.clone(), tip));
        source.stale_base = stale_base(repo, chain, run, tip)?;
        if let Some(trial) = self.trials.get(&tip)
            && source.stale_base.is_none()
        {
            source.conflicts.clone_from(&trial.conflicts);
        }
        Ok(())
    }

    /// The latest approvals, as far back as they all hold `commit`.
    fn covering<'a>(
        &mut self,
        repo: &Repo,
        chain: &'a Chain,
        trunk: &Trunk,
        commit: Sha,
    ) -> Result<&'a [Arc<Approved>]> {
        let (span, approvals) = (Some([chain.root().commit, trunk.head]), chain.approvals());
        if self.covered.0 != span {
            self.covered = (span, HashMap::new());
        }
        let count = match self.covered.1.entry(commit) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => {
                let heirs = repo.heirs(commit, trunk.head)?;
                *place.insert(
                    approvals
                        .iter()
                        .rev()
                        .take_while(|approval| heirs.contains(&approval.commit))
                        .count(),
                )
            }
        };
        Ok(&approvals[approvals.len() - count..])
    }

    /// The trunk commit that took the work in, if one has.
    fn find(&mut self, repo: &Repo, trunk: &Trunk, run: &Run, head: Sha) -> Result<Option<Sha>> {
        let checked = self.trials.get(&head).map(|trial| trial.trunk);
        if checked == Some(trunk.head) || !repo.has_commit(head) {
            return Ok(None);
        }
        // Trunk may have been rewritten, and its old commits pruned.
        if checked.is_some_and(|checked| !repo.has_commit(checked)) {
            self.trials.remove(&head);
            return self.find(repo, trunk, run, head);
        }
        let base = base_of(repo, run);
        if !repo.has_commit(base) {
            return Ok(None);
        }
        if self.passed_by(repo, trunk, head)? {
            return Ok(None);
        }
        let Some(commit) = repo.landing(head, trunk.head, checked.unwrap_or(base))? else {
            return self.try_merge(repo, trunk, head).map(|()| None);
        };
        self.trials.remove(&head);
        Ok(Some(commit))
    }

    /// Whether trunk has moved in a way that cannot matter to the branch, as it mostly does.
    fn passed_by(&mut self, repo: &Repo, trunk: &Trunk, head: Sha) -> Result<bool> {
        let Some(trial) = self
            .trials
            .get_mut(&head)
            .filter(|trial| !trial.is_entangled)
        else {
            return Ok(false);
        };
        let span = [trial.trunk, trunk.head];
        let touched = match self.touched.take().filter(|(known, _)| *known == span) {
            Some((_, touched)) => touched,
            None => repo.touched(trial.trunk, trunk.head)?,
        };
        let is_aside = !overlap(&trial.changed, &touched) && !repo.contains(trunk.head, head)?;
        if is_aside {
            trial.trunk = trunk.head;
        }
        self.touched = Some((span, touched));
        Ok(is_aside)
    }

    /// A merge is tried only if trunk has moved in the branch's own paths, which is seldom.
    fn try_merge(&mut self, repo: &Repo, trunk: &Trunk, head: Sha) -> Result<()> {
        let paths = |old, new| {
            Ok::<Vec<_>, anyhow::Error>(
                repo.changes(old, new)?
                    .into_iter()
                    .map(|change| change.path)
                    .collect(),
            )
        };
        let mut trial = match self.trials.remove(&head) {
            Some(trial) => trial,
            None => {
                let Some(base) = repo.merge_base(head, trunk.head)? else {
                    return Ok(());
                };
                Trial {
                    trunk: base,
                    changed: paths(repo.tree_of(base)?, repo.tree_of(head)?)?,
                    is_entangled: false,
                    conflicts: Vec::new(),
                }
            }
        };
        let moved = paths(repo.tree_of(trial.trunk)?, trunk.tree)?;
        trial.is_entangled |= overlap(&trial.changed, &moved);
        if trial.is_entangled {
            trial.conflicts = if let Merge::Conflicts(paths) = repo.merge(trunk.head, head)? {
                paths
            } else {
                Vec::new()
            };
        }
        self.trials.insert(
            head,
            Trial {
                trunk: trunk.head,
                ..trial
            },
        );
        Ok(())
    }
}

/// The `Runs:` lines that must be settled before work is done.
fn brought_by(
    repo: &Repo,
    chain: &Chain,
    trunk: &Trunk,
    executions: &[Execution],
    run: &Run,
    head: Sha,
) -> Result<Vec<String>> {
    let before = repo.tree_of(
        repo.merge_base(head, base_of(repo, run))?
            .unwrap_or(run.start),
    )?;
    let tree = repo.tree_of(head)?;
    let changes = repo.changes(before, tree)?;
    let proposed = proposed_runs(repo, &trunk.approved.config, tree, &changes)?;
    let runs = chain.leave_out_reworded(repo, &changes, &unsettled_lines(executions), proposed)?;
    Ok(runs.into_iter().map(|entry| entry.line).collect())
}

/// The trunk commit that a run's work is held against, or if that has been pruned the run's own start.
pub fn base_of(repo: &Repo, run: &Run) -> Sha {
    if repo.has_commit(run.base()) {
        run.base()
    } else {
        run.start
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

fn overlap(ours: &[RepoPath], theirs: &[RepoPath]) -> bool {
    ours.iter().any(|ours| {
        theirs
            .iter()
            .any(|theirs| layout::is_within(ours, theirs) || layout::is_within(theirs, ours))
    })
}

fn awaiting(
    repo: &Repo,
    covering: &[Arc<Approved>],
    executions: &[Execution],
    landing: &Landing,
) -> Result<Option<String>> {
    let Some(latest) = covering.last() else {
        return Ok(Some(format!(
            "{} runs only once you sign for it: `agentlab approve --trunk`",
            landing.brings.join(", ")
        )));
    };
    for line in &landing.brings {
        let covered = |execution: &&Execution| {
            covering
                .iter()
                .any(|approval| approval.commit == execution.approval.commit)
        };
        let mut tries = executions
            .iter()
            .filter(|execution| execution.entry.line == *line)
            .filter(covered);
        if tries
            .clone()
            .any(|execution| execution.progress.state == Stage::Succeeded)
        {
            continue;
        }
        let is_skipped_since = |execution: &Execution| {
            let later = covering
                .iter()
                .skip_while(|approval| approval.commit != execution.approval.commit);
            later.skip(1).any(|approval| approval.skips.contains(line))
        };
        match tries.next_back() {
            Some(execution) if execution.predates_journal && !is_skipped_since(execution) => {
                return Ok(Some(format!(
                    "{line} was approved before the daemon's journal began, and nothing records that it ran: \
                     `agentlab approve --trunk` with `--rerun {line}` or `--skip {line}`"
                )));
            }
            Some(execution) if execution.is_settled() => {}
            Some(execution) => {
                let why = execution
                    .reason
                    .as_ref()
                    .map(|reason| format!(": {reason}"))
                    .unwrap_or_default();
                let is = if execution.progress.state == Stage::Failed {
                    ""
                } else {
                    "is "
                };
                return Ok(Some(format!(
                    "{line} {is}{}{why}",
                    execution.progress.state
                )));
            }
            None if covering
                .iter()
                .any(|approval| approval.skips.contains(line)) => {}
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
