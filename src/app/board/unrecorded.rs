//! Work that is on trunk although the ledger has no record of its task, as when the ledger has been lost.
//!
//! Every run that changes something leaves a handoff, so the commit that brought the handoff shows the landing.

use std::collections::HashMap;

use anyhow::Result;

use super::Trunk;
use super::namesakes::task_at;
use crate::gate::{Chain, proposed_runs};
use crate::git::ledger::Ledger;
use crate::git::{Commit, Repo};
use crate::model::layout::{self, HANDOFFS};
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::{Landing, TaskVersion};
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;

/// What has been found for the handoffs folder as it now is. `None`: that task has not landed.
#[derive(Default)]
pub struct UnrecordedWork {
    folder: Option<Sha>,
    landings: HashMap<TaskId, Option<Landing>>,
}

impl UnrecordedWork {
    /// Gives a landing to each task that has no record, and whose work is on trunk.
    pub fn fill_in(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        ledger: &Ledger,
        sources: &mut [TaskFacts],
    ) -> Result<()> {
        let folder = repo
            .entry(trunk.tree, HANDOFFS)?
            .and_then(|entry| entry.folder());
        if folder != self.folder {
            *self = Self {
                folder,
                landings: HashMap::new(),
            };
        }
        let Some(folder) = folder else { return Ok(()) };
        let unrecorded = || {
            sources
                .iter()
                .filter(|source| source.record.is_none())
                .flat_map(|source| &source.task)
        };
        let new_tasks: Vec<&Task> = unrecorded()
            .map(|task| &**task)
            .filter(|task| !self.landings.contains_key(&task.id))
            .collect();
        if !new_tasks.is_empty() {
            let names: Vec<String> = new_tasks
                .iter()
                .map(|task| format!("{}.md", task.id))
                .collect();
            let mut wanted = HashMap::new();
            for (task, has_handoff) in new_tasks.into_iter().zip(repo.has_each(folder, &names)?) {
                self.landings.insert(task.id.clone(), None);
                if has_handoff {
                    wanted.insert(layout::handoff(&task.id), task);
                }
            }
            self.search(repo, chain, trunk, ledger, wanted)?;
        }
        for source in sources.iter_mut().filter(|source| source.record.is_none()) {
            source.landing = self.landings.get(&source.id).cloned().flatten();
        }
        Ok(())
    }

    /// Goes back along trunk to the commit that last changed each of these handoffs.
    fn search(
        &mut self,
        repo: &Repo,
        chain: &Chain,
        trunk: &Trunk,
        ledger: &Ledger,
        mut wanted: HashMap<RepoPath, &Task>,
    ) -> Result<()> {
        let mut commit = repo.commit(trunk.head)?;
        while !wanted.is_empty()
            && let Some(parent) = commit.parents.first()
        {
            let parent = repo.commit(*parent)?;
            for change in repo.changes_under(HANDOFFS, Some(parent.tree), commit.tree)? {
                let Some(task) = wanted.remove(&change.path) else {
                    continue;
                };
                let Some(then) = task_at(repo, trunk, parent.tree, task)? else {
                    continue;
                };
                // A squash has nothing of agentlab's about it, and is believed only if no task has a record.
                let is_a_runs_work = is_from_agentlab(repo, &commit, &parent, &task.id)?
                    || !ledger.has_tasks()
                        && changes_more_than_notes(repo, trunk, &commit, &parent)?;
                if is_a_runs_work {
                    let version = TaskVersion {
                        path: then.path.clone(),
                        key: then.key.clone(),
                    };
                    self.landings.insert(
                        task.id.clone(),
                        Some(landing(repo, chain, trunk, &commit, version)?),
                    );
                }
            }
            commit = parent;
        }
        Ok(())
    }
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
    let is_note = |path: &str| {
        layout::is_within(path, HANDOFFS) || trunk.approved.config.in_task_folder(path)
    };
    Ok(repo
        .changes(parent.tree, commit.tree)?
        .iter()
        .any(|change| !is_note(&change.path)))
}

/// It is taken to bring all that was proposed since the approval before it.
fn landing(
    repo: &Repo,
    chain: &Chain,
    trunk: &Trunk,
    commit: &Commit,
    task: TaskVersion,
) -> Result<Landing> {
    let mut before = commit.clone();
    while let Some(parent) = before.parents.first() {
        before = repo.commit(*parent)?;
        if chain.position(before.id).is_some() {
            break;
        }
    }
    let changes = repo.changes(before.tree, commit.tree)?;
    let runs = proposed_runs(repo, &trunk.approved.config, commit.tree, &changes)?;
    Ok(Landing {
        run: 0,
        head: commit.id,
        commit: commit.id,
        at: commit.committed_at,
        brings: runs.into_iter().map(|entry| entry.line).collect(),
        done: false,
        previous: None,
        unrecorded: Some(Box::new(task)),
    })
}
