//! Commits a change to one task file, and nothing else that may be lying in the working tree.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use super::Place;
use super::terminal::say;
use crate::board::{Board, Card, Control, State};
use crate::documents::names::{RepoPath, TaskId};
use crate::documents::task::{Status, Task, with_field};
use crate::documents::{Fault, decode};
use crate::problem::problem;
use crate::{clock, text};

/// Rewrites the task that `words` name. `verb` opens the commit's subject.
pub fn task(
    place: &Place,
    words: &str,
    verb: &str,
    rewrite: impl FnOnce(&Card, &Task, String) -> Result<String>,
) -> Result<ExitCode> {
    let mut control = place.open()?;
    let _turn = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    let card = board.find(words)?;
    let task = card.source.task.as_ref().map_err(|cause| problem(cause, "edit the file and commit it"))?;
    let file = control.repo.entry(board.trunk.tree, &task.path)?.context("the task's file is gone")?;
    let before = control.repo.blob(file.id)?;

    let after = rewrite(card, task, decode(&before).map_err(fault)?)?;
    Task::parse(&task.path, after.as_bytes()).map_err(fault)?;
    // A file saved on Windows stays so, or the diff would be every line.
    let after =
        if before.windows(2).any(|pair| pair == b"\r\n") { after.replace('\n', "\r\n") } else { after };
    commit(&control, &board, &task.path, &after, &format!("{verb} {}", task.id))?;
    say!("Committed the change to {}", text::line(&task.path));
    say_what_follows(&mut control, &task.id)
}

pub fn set(text: &str, key: &str, value: &str) -> Result<String> {
    with_field(text, key, value).map_err(fault)
}

/// Asking for another run of a task that was cancelled or closed opens it again.
pub fn reopened(task: &Task, text: String) -> Result<String> {
    if matches!(task.status, Status::Cancelled | Status::Done) {
        set(&text, "status", "To Do")
    } else {
        Ok(text)
    }
}

pub fn commit(control: &Control, board: &Board, path: &RepoPath, content: &str, subject: &str) -> Result<()> {
    let (repo, trunk) = (&control.repo, &board.trunk);
    let tree = repo.tree_with(Some(trunk.tree), &BTreeMap::from([(&**path, content)]))?;
    let commit =
        repo.commit_as_person(tree, &[trunk.head], &format!("{}\n", text::short(subject, 100)), None)?;
    repo.fast_forward(&trunk.name, Some(trunk.head), commit)
}

pub fn say_what_follows(control: &mut Control, id: &TaskId) -> Result<ExitCode> {
    let board = control.board(clock::now())?;
    let card = board.find(id)?;
    match (card.state, &card.reason) {
        _ if card.is_withdrawn() => {}
        (State::Queued | State::Running, _) if control.home.daemon_is_running() => {
            say!("Watch it with: agentlab logs {id} -f")
        }
        (State::Queued, _) => say!("It starts once `agentlab up` is running."),
        (state, Some(reason)) => say!("It is {state}: {}", text::line(reason)),
        (_, None) => {}
    }
    Ok(ExitCode::SUCCESS)
}

pub fn text_or_stdin(text: String) -> Result<String> {
    if text == "-" { Ok(std::io::read_to_string(std::io::stdin())?) } else { Ok(text) }
}

fn fault(fault: Fault) -> anyhow::Error {
    anyhow!(fault.message)
}
