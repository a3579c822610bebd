//! A project's code that is built on other tasks' code, which the project does not have yet.

use anyhow::Result;

use super::read_delivery_file;
use crate::app::board::Board;
use crate::app::stacks;
use crate::base::problem::refuse;
use crate::git::{Mirror, Repo};
use crate::model::delivery::DeliveryFile;
use crate::model::names::Sha;
use crate::model::records::CodeStack;
use crate::model::task_status::TaskStatus;

pub fn for_next_run(
    control: &Repo,
    board: &Board,
    status: &TaskStatus,
    mirror: &Mirror,
) -> Result<Option<CodeStack>> {
    let mut heads = Vec::new();
    let stack = stacks::for_next_run(control, board, status)?;
    for work in stack.iter().flat_map(|stack| &stack.below) {
        let generation = board
            .in_memory(&work.task)
            .map_or(0, |task| task.facts.generation());
        let tree = control.tree_of(work.head)?;
        if let Some(Ok(below)) = read_delivery_file(control, tree, &work.task, generation)? {
            mirror.require_work(control, &work.task, below.work)?;
            heads.push(below.work);
        }
    }
    let Some(mut below) = heads.pop() else {
        return Ok(None);
    };
    for head in heads {
        below = merge(mirror, below, head)?;
    }
    let base = merge(mirror, mirror.head, below)?;
    Ok(Some(CodeStack { below, base }))
}

/// `work` with the code below it as that now is. `file` is what the task's earlier runs have left.
pub fn moved_onto(
    mirror: &Mirror,
    stack: CodeStack,
    work: Sha,
    file: Option<&DeliveryFile>,
) -> Result<Sha> {
    if mirror.contains(work, stack.below)? {
        return Ok(work);
    }
    // The code below is rebased when the client has squashed what that was stacked on in turn.
    if let Some(file) = file
        && let Some(earlier) = file.below
        && !mirror.contains(stack.below, earlier)?
    {
        let base = own_base(mirror, file.fork, file.below)?;
        return Ok(mirror.rebase(file.work, base, stack.base)?.head);
    }
    // If this conflicts, the agent is asked to make the merge.
    Ok(mirror.combine(work, stack.base)?.unwrap_or(work))
}

fn merge(mirror: &Mirror, one: Sha, other: Sha) -> Result<Sha> {
    match mirror.combine(one, other)? {
        Ok(commit) => Ok(commit),
        Err(_) => refuse!(
            "the code that it is stacked on does not merge",
            "have that delivered first"
        ),
    }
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
    Ok(Some(
        mirror.combine(mirror.head, below)?.unwrap_or(mirror.head),
    ))
}
