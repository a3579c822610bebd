//! Writes tasks' records to the ledger.

use anyhow::{Result, anyhow};

use crate::app::control_repo::ControlRepo;
use crate::git::ledger::TaskUpdate;
use crate::model::names::TaskId;
use crate::model::records::TaskRecord;
use crate::model::task_facts::TaskFacts;

/// Writes the updates in one commit, which costs little more than a commit of one. Returns the
/// result of each, in order.
pub fn write_all(control: &mut ControlRepo, updates: &[TaskUpdate]) -> Vec<Result<()>> {
    if updates.len() > 1 && write(control, updates).is_ok() {
        return updates.iter().map(|_| Ok(())).collect();
    }
    // One at a time, a record that cannot be written holds up no other.
    let mut results: Vec<Result<()>> = Vec::new();
    for update in updates.chunks(1) {
        let result = match &results[..] {
            // After three failures the cause is the ledger itself, and a write that fails is slow.
            [.., Err(_), Err(_), Err(last)] => Err(anyhow!("{last:#}")),
            _ => write(control, update),
        };
        results.push(result);
    }
    results
}

fn write(control: &mut ControlRepo, updates: &[TaskUpdate]) -> Result<()> {
    control.ledger.append_tasks(&control.repo, updates)?;
    Ok(())
}

/// The record as the ledger has it now, which may be ahead of the board. It is empty if the ledger
/// has none.
pub fn current(control: &ControlRepo, task: &TaskId) -> Result<TaskRecord> {
    match control.ledger.readable_task(&control.repo, task)? {
        Some(record) => Ok(TaskRecord::clone(&record)),
        None => Ok(TaskRecord::new(task.clone())),
    }
}

/// What the ledger lacks of what git says: that the task is a new one with a deleted task's id, or
/// else where its work has landed.
pub fn update_from_git(control: &ControlRepo, facts: &TaskFacts) -> Result<Option<TaskUpdate>> {
    let id = &facts.id;
    let mut record = current(control, id)?;
    if facts.is_unrecorded_namesake {
        // The start of its first run may have recorded it.
        if record.generation == facts.generation() {
            return Ok(None);
        }
        return Ok(facts.record.as_deref().map(|record| TaskUpdate {
            message: format!("{id}: a new task has this id"),
            record: record.clone(),
        }));
    }
    record.landing = facts.landing.clone();
    let message = match facts.awaiting {
        Some(_) => format!("{id}: merged"),
        None => format!("{id}: done"),
    };
    Ok(Some(TaskUpdate { message, record }))
}
