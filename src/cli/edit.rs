//! Commits one task file, new or changed, and nothing else that may be lying in the working tree.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};

use super::Place;
use super::terminal::{BOLD, paint, say};
use crate::board::{Board, Card, Control, State, Trunk};
use crate::documents::names::{Sha, TaskId};
use crate::documents::task::{Status, Task, with_field};
use crate::documents::{Fault, decode, layout};
use crate::problem::problem;
use crate::{clock, text};

/// Rewrites the task that `words` name. `verb` opens the commit's subject.
pub fn task(
    place: &Place,
    words: &str,
    verb: &str,
    rewrite: impl Fn(&Board, &Card, &Task, String) -> Result<String>,
) -> Result<ExitCode> {
    place.until_pushed(|| task_once(place, words, verb, &rewrite))
}

fn task_once(
    place: &Place,
    words: &str,
    verb: &str,
    rewrite: impl Fn(&Board, &Card, &Task, String) -> Result<String>,
) -> Result<ExitCode> {
    let mut control = place.open()?;
    let _turn = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    let card = board.find(words)?;
    let task = card.source.task.as_ref().map_err(|cause| problem(cause, "edit the file and commit it"))?;
    let after = rewritten(&control, board.trunk.tree, task, |text| rewrite(&board, card, task, text))?;
    commit(&control, &board.trunk, &[(task.path.to_string(), after)].into(), &format!("{verb} {}", task.id))?;
    say!("Committed \"{verb} {}\" to {}", task.id, text::line(&task.path));
    say_what_follows(&mut control, &task.id)
}

/// The task's file in `tree`, after a change that leaves it a valid task.
pub fn rewritten(
    control: &Control,
    tree: Sha,
    task: &Task,
    rewrite: impl FnOnce(String) -> Result<String>,
) -> Result<String> {
    let file = control.repo.entry(tree, &task.path)?.filter(|entry| entry.is_regular());
    let before = control.repo.blob(file.context("the task's file is gone")?.id)?;
    let after = rewrite(decode(&before).map_err(fault)?)?;
    Task::parse(&task.path, after.as_bytes()).map_err(fault)?;
    Ok(with_endings_of(&before, after))
}

/// A file saved on Windows stays so, or the diff would be every line.
pub fn with_endings_of(before: &[u8], after: String) -> String {
    if before.windows(2).any(|pair| pair == b"\r\n") { after.replace('\n', "\r\n") } else { after }
}

pub fn with_section(text: &str, heading: &str, words: &str) -> String {
    format!("{}\n\n## {heading}\n\n{}\n", text.trim_end(), words.trim())
}

/// Commits a new task, under an id that is made from its title and has never been used.
pub fn create(
    control: &mut Control,
    board: &Board,
    fields: &[(&str, String)],
    title: &str,
    details: &str,
) -> Result<ExitCode> {
    let config = &board.trunk.approved.config;
    let fields: String =
        fields.iter().map(|(key, value)| format!("{key}: {}\n", text::line(value))).collect();
    let front_matter = if fields.is_empty() { fields } else { format!("---\n{fields}---\n\n") };
    let title = text::line(title.trim());
    let content = format!("{front_matter}# {title}\n\n{details}").trim_end().to_owned() + "\n";

    let folder = &config.tasks.first().context("the config's `tasks` names no folder")?.0;
    let stem: TaskId = title.parse().map_err(anyhow::Error::msg)?;
    let (mut id, mut number) = (stem.clone(), 1);
    let path = loop {
        let path = folder.child(&format!("{id}.md"));
        let is_taken = board.cards.iter().any(|card| card.source.id == id)
            || control.repo.entry(board.trunk.tree, &path)?.is_some();
        if !is_taken && config.is_task_path(&path) && !layout::is_readme(&path) {
            break path;
        }
        number += 1;
        id = format!("{stem}-{number}").parse().map_err(anyhow::Error::msg)?;
    };
    let id = Task::parse(&path, content.as_bytes()).map_err(fault)?.id;
    commit(control, &board.trunk, &[(path.to_string(), content)].into(), &format!("Task: {title}"))?;
    say!("Committed {} as {}", paint(BOLD, &id), text::line(&path));
    say_what_follows(control, &id)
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

pub fn commit(
    control: &Control,
    trunk: &Trunk,
    files: &BTreeMap<String, String>,
    subject: &str,
) -> Result<()> {
    let repo = &control.repo;
    let tree = repo.tree_with(Some(trunk.tree), files)?;
    let commit =
        repo.commit_as_person(tree, &[trunk.head], &format!("{}\n", text::short(subject, 100)), None)?;
    repo.publish(&trunk.name, trunk.head, commit)
}

fn say_what_follows(control: &mut Control, id: &TaskId) -> Result<ExitCode> {
    let board = control.board(clock::now())?;
    let card = board.find(id)?;
    match (card.state, &card.reason) {
        _ if card.is_withdrawn() => say!("It will not run."),
        (State::Queued | State::Running, _) if control.home.daemon_is_running() => {
            say!("Watch it with: agentlab logs {id} -f")
        }
        (State::Queued, _)
            if control.repo.upstream.as_ref().is_some_and(|upstream| upstream.is_everything) =>
        {
            say!("It is pushed, and starts once the daemon has fetched it.")
        }
        (State::Queued, _) => say!("It starts once `agentlab up` is running."),
        (state, Some(reason)) => {
            let daemon = if control.home.daemon_is_running() { "" } else { " (no daemon is running here)" };
            say!("It is {state}{daemon}: {}", text::line(reason));
        }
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
