//! Tells a task that has been edited or moved from a new task that has a deleted one's id.
//!
//! It goes by trunk's history, so the answer does not depend on whether a daemon saw the deletion.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::Trunk;
use super::task_files::{is_task_file, parse};
use crate::git::Repo;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::{TaskRecord, TaskVersion};
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;

/// Where history cannot say, two texts at least this much alike are one task. 1 is the same text.
const MIN_LIKENESS: f64 = 0.8;
/// How far back a new process looks for a file that was added again with the very text that it last ran with.
const RECENT_COMMITS: usize = 30;

#[derive(Default)]
pub struct Namesakes {
    /// For each task whose history has been read, what was compared and whether it is another task.
    verdicts: HashMap<TaskId, (Comparison, bool)>,
    /// Trunk's head, as far as `positions` and `added_at` go.
    head: Option<Sha>,
    /// The commits of trunk that have been looked at, numbered from the oldest.
    positions: HashMap<Sha, usize>,
    /// The number of the last of those that added each task file.
    added_at: HashMap<RepoPath, usize>,
}

#[derive(PartialEq)]
struct Comparison {
    /// The trunk commit that had the task as it last ran.
    commit: Sha,
    then: TaskVersion,
    now: TaskVersion,
    added_at: Option<usize>,
}

impl Namesakes {
    /// Takes the old task's past away from each new task.
    pub fn separate(
        &mut self,
        repo: &Repo,
        trunk: &Trunk,
        sources: &mut [TaskFacts],
    ) -> Result<()> {
        for source in sources {
            let Ok(task) = &source.task else { continue };
            // One that says it is done starts nothing. A run in progress is first stopped and collected.
            if task.status == Status::Done || source.in_progress().is_some() {
                continue;
            }
            let Some((commit, path, key)) = as_it_last_ran(source) else {
                continue;
            };
            self.note_added_files(repo, trunk)?;
            let added_at = self.added_at.get(&task.path).copied();
            let was_added_since = added_at > self.positions.get(&commit).copied();
            if *path == task.path && *key == task.key && !was_added_since {
                continue;
            }
            let then = TaskVersion {
                path: path.clone(),
                key: key.clone(),
            };
            let now = TaskVersion {
                path: task.path.clone(),
                key: task.key.clone(),
            };
            let comparison = Comparison {
                commit,
                then,
                now,
                added_at,
            };
            let is_another = match self.verdicts.get(&source.id) {
                Some((known, is_another)) if *known == comparison => *is_another,
                _ => {
                    let is_another = is_another_task(repo, trunk, &comparison, task)?;
                    self.verdicts
                        .insert(source.id.clone(), (comparison, is_another));
                    is_another
                }
            };
            if is_another {
                let old = source
                    .record
                    .as_deref()
                    .cloned()
                    .unwrap_or_else(|| TaskRecord::new(source.id.clone()));
                source.record = Some(Arc::new(old.for_next_task()));
                source.landing = None;
                source.is_unrecorded_namesake = true;
            }
        }
        Ok(())
    }

    /// Reads the commits that are new since the last call, or at first the recent ones.
    fn note_added_files(&mut self, repo: &Repo, trunk: &Trunk) -> Result<()> {
        if self.head == Some(trunk.head) {
            return Ok(());
        }
        let mut commits = Vec::new();
        let mut commit = repo.commit(trunk.head)?;
        while !self.positions.contains_key(&commit.id)
            && commits.len() < RECENT_COMMITS
            && let Some(parent) = commit.parents.first()
        {
            let parent = repo.commit(*parent)?;
            commits.push((commit, parent.tree));
            commit = parent;
        }
        for (commit, parent_tree) in commits.into_iter().rev() {
            let position = self.positions.len();
            self.positions.insert(commit.id, position);
            for folder in trunk.approved.config.tasks.iter() {
                let changes = repo.changes_under(&folder.0, Some(parent_tree), commit.tree)?;
                let added = changes.into_iter().filter(|change| change.old.is_none());
                self.added_at
                    .extend(added.map(|change| (change.path, position)));
            }
        }
        self.head = Some(trunk.head);
        Ok(())
    }
}

/// The trunk commit that had the task, its path and its key. `None`: it has never run.
fn as_it_last_ran(source: &TaskFacts) -> Option<(Sha, &RepoPath, &String)> {
    if let Some(run) = source.runs().last() {
        // A briefing ends with the task.
        return Some((run.trunk, &run.receipt.last()?.path, &run.key));
    }
    let landing = source.landing.as_ref()?;
    let version = landing.unrecorded.as_ref()?;
    Some((landing.commit, &version.path, &version.key))
}

fn is_another_task(
    repo: &Repo,
    trunk: &Trunk,
    comparison: &Comparison,
    task: &Task,
) -> Result<bool> {
    let commit = comparison.commit;
    if !repo.has_commit(commit) {
        return Ok(false);
    }
    let mut tree = repo.tree_of(commit)?;
    let mut path = comparison.then.path.clone();
    let heirs = repo.heirs(commit, trunk.head)?;
    if heirs.is_empty() {
        // Trunk was rewritten, by an amendment or by a reset and a new start.
        return Ok(read(repo, tree, &path)?.is_some_and(|old| !is_like(&old, task)));
    }
    // While the file is gone, the task as it last read.
    let mut deleted: Option<Arc<Task>> = None;
    for id in repo
        .main_line(trunk.head, commit)?
        .into_iter()
        .filter(|id| heirs.contains(id))
    {
        let before = std::mem::replace(&mut tree, repo.tree_of(id)?);
        if deleted.is_none() && repo.entry(tree, &path)?.is_some() {
            continue;
        }
        let added = added_with_id(repo, trunk, before, tree, &task.id)?;
        let is_same = match (deleted.take(), &added) {
            (Some(old), None) => {
                deleted = Some(old);
                continue;
            }
            // Back at another path with the same text, it was moved in two commits.
            (Some(old), Some(new)) => {
                old.path != new.path && old.key == new.key && old.title == new.title
            }
            // Removed and added in one commit, it was renamed, unless the text is another.
            (None, Some(new)) => read(repo, before, &path)?.is_none_or(|old| is_like(&old, new)),
            (None, None) => {
                deleted = read(repo, before, &path)?;
                deleted.is_some()
            }
        };
        if !is_same {
            return Ok(true);
        }
        if let Some(new) = added {
            path.clone_from(&new.path);
        }
    }
    Ok(deleted.is_some())
}

fn is_like(one: &Task, other: &Task) -> bool {
    let text = |task: &Task| format!("{}\n{}", task.title, task.body);
    one.title == other.title
        || one.key == other.key && !one.body.is_empty()
        || strsim::sorensen_dice(&text(one), &text(other)) >= MIN_LIKENESS
}

/// The task of the same id as an earlier tree has it, under whatever name.
pub fn task_at(repo: &Repo, trunk: &Trunk, tree: Sha, task: &Task) -> Result<Option<Arc<Task>>> {
    match read(repo, tree, &task.path)? {
        Some(earlier) if earlier.id == task.id => Ok(Some(earlier)),
        _ => added_with_id(repo, trunk, trunk.tree, tree, &task.id),
    }
}

/// A task with this id whose file `new` has and `old` lacks.
fn added_with_id(
    repo: &Repo,
    trunk: &Trunk,
    old: Sha,
    new: Sha,
    id: &TaskId,
) -> Result<Option<Arc<Task>>> {
    let config = &trunk.approved.config;
    for folder in config.tasks.iter() {
        for change in repo.changes_under(&folder.0, Some(old), new)? {
            if let (None, Some(entry)) = (change.old, change.new)
                && is_task_file(config, &change.path)
                && let Ok(task) = parse(repo, &change.path, entry)?
                && task.id == *id
            {
                return Ok(Some(task));
            }
        }
    }
    Ok(None)
}

fn read(repo: &Repo, tree: Sha, path: &RepoPath) -> Result<Option<Arc<Task>>> {
    let entry = repo.entry(tree, path)?;
    Ok(entry
        .map(|entry| parse(repo, path, entry))
        .transpose()?
        .and_then(Result::ok))
}
