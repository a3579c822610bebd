//! Tells a task that has been edited from a new task that has a deleted one's id.
//!
//! It goes by trunk's history, so the answer is the same whether or not a daemon saw the deletion.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::sources::{is_task_file, parse};
use super::{Source, Trunk};
use crate::documents::names::{RepoPath, Sha, TaskId};
use crate::documents::task::{Status, Task};
use crate::repo::records::{TaskRecord, TaskVersion};
use crate::repo::{Entry, Repo};

/// Where history cannot say, two texts at least this much alike are one task. 1 is the same text.
const MIN_LIKENESS: f64 = 0.8;

#[derive(Default)]
pub struct Namesakes {
    /// For each task that has changed since it last ran, what was compared and whether it is another task.
    verdicts: HashMap<TaskId, (Comparison, bool)>,
}

#[derive(PartialEq)]
struct Comparison {
    /// The trunk commit that had the task as it last ran.
    commit: Sha,
    then: TaskVersion,
    now: TaskVersion,
}

impl Namesakes {
    /// Takes the old task's past away from each new task.
    pub fn separate(&mut self, repo: &Repo, trunk: &Trunk, sources: &mut [Source]) -> Result<()> {
        for source in sources {
            let Ok(task) = &source.task else { continue };
            // One that says it is done starts nothing. A run in progress is first stopped and collected.
            if task.status == Status::Done || source.in_progress().is_some() {
                continue;
            }
            let Some(comparison) = comparison(source, task) else { continue };
            let is_another = match self.verdicts.get(&source.id) {
                Some((known, is_another)) if *known == comparison => *is_another,
                _ => {
                    let is_another = is_another_task(repo, trunk, &comparison, task)?;
                    self.verdicts.insert(source.id.clone(), (comparison, is_another));
                    is_another
                }
            };
            if is_another {
                let old =
                    source.record.as_deref().cloned().unwrap_or_else(|| TaskRecord::new(source.id.clone()));
                source.record = Some(Arc::new(old.for_next_task()));
                source.landing = None;
            }
        }
        Ok(())
    }
}

/// `None`: it has never run, or has the path and the text that it last ran with. So a file that is restored is the same task.
fn comparison(source: &Source, task: &Task) -> Option<Comparison> {
    let (commit, path, key) = match source.runs().last() {
        // A briefing ends with the task.
        Some(run) => (run.trunk, &run.receipt.last()?.path, &run.key),
        None => {
            let landing = source.landing.as_ref()?;
            let version = landing.unrecorded.as_ref()?;
            (landing.commit, &version.path, &version.key)
        }
    };
    if *path == task.path && *key == task.key {
        return None;
    }
    let then = TaskVersion { path: path.clone(), key: key.clone() };
    Some(Comparison { commit, then, now: TaskVersion { path: task.path.clone(), key: task.key.clone() } })
}

fn is_another_task(repo: &Repo, trunk: &Trunk, comparison: &Comparison, task: &Task) -> Result<bool> {
    let Comparison { commit, then, .. } = comparison;
    if !repo.has_commit(*commit) {
        return Ok(false);
    }
    let mut tree = repo.tree_of(*commit)?;
    let mut path = then.path.clone();
    let heirs = repo.heirs(*commit, trunk.head)?;
    if heirs.is_empty() {
        // Trunk was rewritten, by an amendment or by a reset and a new start.
        return Ok(read(repo, tree, &path)?.is_some_and(|old| !is_like(&old, task)));
    }
    let mut was_deleted = false;
    for id in repo.main_line(trunk.head, *commit)?.into_iter().filter(|id| heirs.contains(id)) {
        let next_tree = repo.tree_of(id)?;
        if was_deleted || repo.entry(next_tree, &path)?.is_none() {
            let added = added_with_id(repo, trunk, tree, next_tree, &task.id)?;
            if let Some(added) = &added {
                let is_same = if was_deleted {
                    added.path == then.path && added.key == then.key
                } else {
                    // Removed and added in one commit: a rename, unless the text is another.
                    read(repo, tree, &path)?.is_none_or(|old| is_like(&old, added))
                };
                if !is_same {
                    return Ok(true);
                }
                path.clone_from(&added.path);
            }
            was_deleted = added.is_none();
        }
        tree = next_tree;
    }
    Ok(was_deleted)
}

fn is_like(one: &Task, other: &Task) -> bool {
    let text = |task: &Task| format!("{}\n{}", task.title, task.body);
    one.title == other.title
        || one.key == other.key && !one.body.is_empty()
        || strsim::sorensen_dice(&text(one), &text(other)) >= MIN_LIKENESS
}

/// The task of the same id as an earlier tree has it, under whatever name.
pub(super) fn task_at(repo: &Repo, trunk: &Trunk, tree: Sha, task: &Task) -> Result<Option<Arc<Task>>> {
    match read(repo, tree, &task.path)? {
        Some(earlier) if earlier.id == task.id => Ok(Some(earlier)),
        _ => added_with_id(repo, trunk, trunk.tree, tree, &task.id),
    }
}

/// A task with this id whose file `new` has and `old` lacks.
fn added_with_id(repo: &Repo, trunk: &Trunk, old: Sha, new: Sha, id: &TaskId) -> Result<Option<Arc<Task>>> {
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
    let entry: Option<Entry> = repo.entry(tree, path)?;
    Ok(entry.map(|entry| parse(repo, path, entry)).transpose()?.and_then(Result::ok))
}
