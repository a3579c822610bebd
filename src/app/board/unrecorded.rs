//! Work that is on trunk although the ledger has no record of its task, as when the ledger is lost.
//!
//! Every run that changes something leaves a handoff, so the commit that brought the handoff shows
//! the landing.

use std::collections::HashMap;

use anyhow::Result;

use super::Trunk;
use super::namesakes::task_at;
use crate::app::index::{Inputs, WorkingSet};
use crate::gate::proposed_runs;
use crate::git::{Commit, Entry, Repo};
use crate::model::layout::{self, HANDOFFS};
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::{Landing, TaskVersion};
use crate::model::task::Task;

/// It remembers what it has found for as long as trunk only moves on, with the same handoffs.
#[derive(Default)]
pub struct UnrecordedWork {
    searched: Option<Searched>,
    /// `None` if the task's handoff does not show a landing.
    landings: HashMap<TaskId, Option<Landing>>,
}

/// What the landings were found from.
struct Searched {
    trunk: Sha,
    handoffs: Option<Sha>,
    ledger_has_tasks: bool,
}

impl UnrecordedWork {
    /// Gives a landing to each task that has no record, and whose work is on trunk.
    pub fn fill_in(&mut self, inputs: Inputs<'_>, set: &mut WorkingSet) -> Result<()> {
        if set.with_unrecorded_handoff.is_empty() {
            return Ok(());
        }
        self.forget_if_outdated(inputs)?;
        let mut wanted = HashMap::new();
        for facts in &set.tasks {
            if let Ok(task) = &facts.task
                && set.with_unrecorded_handoff.contains(&task.id)
                && !self.landings.contains_key(&task.id)
            {
                wanted.insert(layout::handoff(&task.id), &**task);
            }
        }
        self.landings.extend(search(inputs, wanted)?);
        for facts in &mut set.tasks {
            if facts.task.is_ok() && facts.record.is_none() {
                facts.landing = self.landings.get(&facts.id).cloned().flatten();
            }
        }
        Ok(())
    }

    fn forget_if_outdated(&mut self, inputs: Inputs<'_>) -> Result<()> {
        let repo = inputs.repo;
        let handoffs = repo.entry(inputs.trunk.tree, HANDOFFS)?;
        let now = Searched {
            trunk: inputs.trunk.head,
            handoffs: handoffs.and_then(Entry::folder),
            ledger_has_tasks: inputs.ledger.has_tasks(),
        };
        let is_current = self.searched.as_ref().is_some_and(|before| {
            before.handoffs == now.handoffs
                && before.ledger_has_tasks == now.ledger_has_tasks
                // After a rewind, the earlier head may have been pruned.
                && repo.contains(now.trunk, before.trunk).unwrap_or(false)
        });
        if !is_current {
            self.landings.clear();
        }
        self.searched = Some(now);
        Ok(())
    }
}

/// Goes back along trunk to the commit that last changed each of these handoffs.
fn search(
    inputs: Inputs<'_>,
    mut wanted: HashMap<RepoPath, &Task>,
) -> Result<HashMap<TaskId, Option<Landing>>> {
    let repo = inputs.repo;
    let mut landings: HashMap<_, _> = wanted
        .values()
        .map(|task| (task.id.clone(), None))
        .collect();
    let mut commit = repo.commit(inputs.trunk.head)?;
    while !wanted.is_empty()
        && let Some(parent) = commit.parents.first()
    {
        let parent = repo.commit(*parent)?;
        for change in repo.changes_under(HANDOFFS, Some(parent.tree), commit.tree)? {
            if let Some(task) = wanted.remove(&change.path)
                && let Some(then) = task_at(repo, inputs.trunk, parent.tree, task)?
                && is_work_of_a_run(inputs, &commit, &parent, &task.id)?
            {
                landings.insert(task.id.clone(), Some(landing(inputs, &commit, &then)?));
            }
        }
        commit = parent;
    }
    Ok(landings)
}

fn is_work_of_a_run(
    inputs: Inputs<'_>,
    commit: &Commit,
    parent: &Commit,
    task: &TaskId,
) -> Result<bool> {
    if is_from_agentlab(inputs.repo, commit, parent, task)? {
        return Ok(true);
    }
    // A squash has nothing of agentlab's about it, and is believed only if no task has a record.
    if inputs.ledger.has_tasks() {
        return Ok(false);
    }
    changes_more_than_notes(inputs.repo, inputs.trunk, commit, parent)
}

fn is_from_agentlab(repo: &Repo, commit: &Commit, parent: &Commit, task: &TaskId) -> Result<bool> {
    let handoff = layout::handoff(task);
    for id in repo.commits(commit.id, &[parent.id])? {
        if repo.is_by_agentlab(id)? && repo.entry(repo.tree_of(id)?, &handoff)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn changes_more_than_notes(
    repo: &Repo,
    trunk: &Trunk,
    commit: &Commit,
    parent: &Commit,
) -> Result<bool> {
    let config = &trunk.approved.config;
    let is_note = |path: &str| layout::is_within(path, HANDOFFS) || config.in_task_folder(path);
    let changes = repo.changes(parent.tree, commit.tree)?;
    Ok(changes.iter().any(|change| !is_note(&change.path)))
}

/// The landing is taken to bring all that was proposed since the approval before it.
fn landing(inputs: Inputs<'_>, commit: &Commit, task: &Task) -> Result<Landing> {
    let repo = inputs.repo;
    let mut before = commit.clone();
    while let Some(parent) = before.parents.first() {
        before = repo.commit(*parent)?;
        if inputs.chain.position(before.id).is_some() {
            break;
        }
    }
    let changes = repo.changes(before.tree, commit.tree)?;
    let runs = proposed_runs(repo, &inputs.trunk.approved.config, commit.tree, &changes)?;
    let version = TaskVersion {
        path: task.path.clone(),
        key: task.key.clone(),
    };
    Ok(Landing {
        run: 0,
        head: commit.id,
        commit: commit.id,
        at: commit.committed_at,
        brings: runs.into_iter().map(|entry| entry.line).collect(),
        done: false,
        previous: None,
        unrecorded: Some(Box::new(version)),
    })
}
