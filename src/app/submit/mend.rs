//! Replaces the file of an invalid task with one that a person has corrected.

use anyhow::{Context, Result, anyhow};

use super::edit::Edit;
use super::task_text::with_endings_of;
use crate::app::board::Board;
use crate::base::problem::refuse;
use crate::git::Repo;
use crate::model::names::Sha;
use crate::model::task::Task;
use crate::model::task_status::State;

pub fn edit(repo: &Repo, board: &Board, id: &str, text: &str, replaces: Sha) -> Result<Edit> {
    let status = board.find_exactly(id)?;
    let path = status
        .facts
        .path
        .clone()
        .context("the task's file is gone")?;
    let file = repo.entry(board.trunk.tree, &path)?;
    if status.state != State::Invalid || file.is_none_or(|file| file.id != replaces) {
        refuse!(
            Conflict,
            "{id} has changed since you saw it, so nothing was committed",
            "read it again first"
        );
    }
    let content = with_endings_of(&repo.blob(replaces)?, format!("{}\n", text.trim_end()));
    let task = Task::parse(&path, content.as_bytes())
        .map_err(|fault| anyhow!("line {}: {}", fault.line, fault.message))?;
    Ok(Edit {
        subject: format!("Mend {}", task.id),
        id: task.id,
        path,
        content,
        others: Vec::new(),
    })
}
