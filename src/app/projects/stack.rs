//! A project's code that is built on other tasks' code, which the project does not have yet.

use anyhow::Result;

use super::read_delivery_file;
use crate::app::board::Board;
use crate::app::stacks;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::{Mirror, Repo};
use crate::model::delivery::DeliveryFile;
use crate::model::names::{Sha, TaskId};
use crate::model::records::{CodeStack, StackedWork};
use crate::model::task_status::TaskStatus;

/// The code that the task's next run builds on, if that is more than the project has.
pub fn code_for_next_run(
    control: &Repo,
    board: &Board,
    status: &TaskStatus,
    mirror: &Mirror,
) -> Result<Option<CodeStack>> {
    let Some(stack) = stacks::for_next_run(control, board, status)? else {
        return Ok(None);
    };
    let mut combined = None;
    for (task, head) in code_of(control, board, &stack.below, mirror)? {
        match mirror.combine(combined.unwrap_or(head), head)? {
            Ok(commit) => combined = Some(commit),
            Err(paths) => {
                let paths = text::some_of(paths.iter().map(String::as_str));
                refuse!(
                    "the code of {task} conflicts with other code that this is stacked on, in {paths}",
                    "have one of them delivered first"
                );
            }
        }
    }
    let Some(below) = combined else {
        return Ok(None);
    };
    // A conflict with the project is for the task below to settle. This one is moved after that.
    let base = mirror.combine(mirror.head, below)?.unwrap_or(below);
    Ok(Some(CodeStack { below, base }))
}

/// The head of each task's code. A task that has none stands for those below it.
fn code_of(
    control: &Repo,
    board: &Board,
    below: &[StackedWork],
    mirror: &Mirror,
) -> Result<Vec<(TaskId, Sha)>> {
    let mut heads = Vec::new();
    for work in below {
        let Some(task) = board.in_memory(&work.task) else {
            continue;
        };
        let tree = control.tree_of(work.head)?;
        let file = read_delivery_file(control, tree, &work.task, task.facts.generation())?;
        let file = file.transpose().map_err(anyhow::Error::msg)?;
        if let Some(file) = file.filter(|file| file.signed.is_none()) {
            mirror.require_work(control, &work.task, file.work)?;
            heads.push((work.task.clone(), file.work));
        } else {
            let further_below = stacks::unmerged(control, board, task.facts.stacked_on())?;
            heads.extend(code_of(control, board, &further_below, mirror)?);
        }
    }
    Ok(heads)
}

/// Makes the commit that stacked work is based on. It is never sent, so each machine makes it.
pub fn ensure_base_commit(mirror: &Repo, file: &DeliveryFile) -> Result<()> {
    own_base(mirror, file.fork, file.below)?;
    Ok(())
}

/// The commit from which the changes are the task's own. Every machine makes the same one.
pub fn own_base(mirror: &Repo, fork: Sha, below: Option<Sha>) -> Result<Sha> {
    match below {
        // If they conflict, the work has merged the project and settled that itself.
        Some(below) => Ok(mirror.combine(fork, below)?.unwrap_or(fork)),
        None => Ok(fork),
    }
}

/// The project as it will be with the code below the work, if it does not have that yet.
pub fn awaited_head(mirror: &Mirror, file: &DeliveryFile) -> Result<Option<Sha>> {
    let Some(below) = file.below else {
        return Ok(None);
    };
    let since = mirror
        .merge_base(mirror.head, below)?
        .unwrap_or(mirror.head);
    if mirror.has_taken(below, since)? {
        return Ok(None);
    }
    match mirror.combine(mirror.head, below)? {
        Ok(combined) => Ok(Some(combined)),
        // The conflict is not this work's, so the work is shown as it was made.
        Err(_) => own_base(mirror, file.fork, file.below).map(Some),
    }
}
