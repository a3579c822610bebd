//! Work that is built on other tasks' unmerged work.

use anyhow::Result;

use super::board::Board;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::Repo;
use crate::model::names::{Sha, TaskId};
use crate::model::records::Run;
use crate::model::records::{Stack, StackedWork};
use crate::model::task_status::TaskStatus;

/// What the task's next run builds on, if that is more than trunk.
pub fn for_next_run(repo: &Repo, board: &Board, status: &TaskStatus) -> Result<Option<Stack>> {
    let facts = &status.facts;
    let mut below = unmerged(repo, board, facts.stacked_on())?;
    let mut ids: Vec<TaskId> = below.iter().map(|work| work.task.clone()).collect();
    if facts.task.as_ref().is_ok_and(|task| task.stack) {
        ids.extend(status.after.iter().cloned());
    }
    for id in ids {
        if let Some(other) = board.in_memory(&id)
            && other.can_be_base_of(status)
            && let Some(work) = &other.facts.work
        {
            below.retain(|earlier| earlier.task != id);
            below.push(StackedWork {
                task: id,
                head: work.head,
            });
        }
    }
    if below.is_empty() {
        return Ok(None);
    }
    let Some(base) = combine(repo, board.trunk.head, &below)? else {
        let ids = text::some_of(below.iter().map(|work| &*work.task));
        refuse!(
            "the work that it is stacked on does not merge: {ids}",
            "approve one of those first"
        );
    };
    Ok(Some(Stack { base, below }))
}

/// What a run's work is compared with: `trunk`, and the work below that has yet to land.
pub fn upstream(repo: &Repo, board: &Board, run: &Run, trunk: Sha) -> Result<Sha> {
    let below = unmerged(repo, board, run.below())?;
    Ok(combine(repo, trunk, &below)?.unwrap_or(trunk))
}

/// Those of `below` that are still part of their own task's unlanded work.
///
/// Any other counts as the work of the task above it, and is reviewed with that.
pub fn unmerged(repo: &Repo, board: &Board, below: &[StackedWork]) -> Result<Vec<StackedWork>> {
    let mut all = Vec::new();
    for stacked in below {
        if let Some(task) = board.in_memory(&stacked.task)
            && let Some(work) = &task.facts.work
            && repo.has_commit(stacked.head)
            && repo.contains(work.head, stacked.head)?
            && !repo.contains(board.trunk.head, stacked.head)?
        {
            all.push(stacked.clone());
        }
    }
    Ok(all)
}

/// Every task whose unmerged work this one has, from the bottom up.
pub fn all_below(repo: &Repo, board: &Board, top: &TaskStatus) -> Result<Vec<TaskId>> {
    let mut ids = Vec::new();
    let mut pending = vec![top];
    while let Some(task) = pending.pop() {
        for below in unmerged(repo, board, task.facts.stacked_on())? {
            if !ids.contains(&below.task) {
                pending.extend(board.in_memory(&below.task));
                ids.insert(0, below.task);
            }
        }
    }
    Ok(ids)
}

/// Returns `None` if they conflict.
fn combine(repo: &Repo, trunk: Sha, below: &[StackedWork]) -> Result<Option<Sha>> {
    let mut base = trunk;
    for work in below {
        match repo.combine(base, work.head)? {
            Ok(commit) => base = commit,
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(base))
}

/// Whether the commit has all the work that the stack has below.
pub fn is_up_to_date(repo: &Repo, stack: &Stack, commit: Sha) -> Result<bool> {
    for work in &stack.below {
        if !repo.contains(commit, work.head)? {
            return Ok(false);
        }
    }
    Ok(true)
}
