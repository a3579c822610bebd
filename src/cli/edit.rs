//! Commits a change to trunk, and nothing else that may be lying in the working tree.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{BOLD, YELLOW, paint, say};
use crate::app::board::{Board, Trunk};
use crate::app::control_repo::ControlRepo;
use crate::app::submit::requests::{Edit, Request};
use crate::base::{clock, text};
use crate::model::names::TaskId;
use crate::model::task_status::State;

pub fn submit(place: &GlobalArgs, request: &Request) -> Result<ExitCode> {
    submit_with(place, |_| Ok(request.clone()))
}

pub fn submit_with(
    place: &GlobalArgs,
    request: impl Fn(&Board) -> Result<Request>,
) -> Result<ExitCode> {
    place.until_pushed(|| {
        let mut control = place.open()?;
        let _turn = control.repo.take_turn()?;
        let board = control.board(clock::now())?;
        let Edit {
            id,
            path,
            content,
            subject,
        } = request(&board)?.edit(&control.repo, &board)?;
        commit(
            &control,
            &board.trunk,
            &[(path.to_string(), content)].into(),
            &subject,
        )?;
        match control.repo.entry(board.trunk.tree, &path)? {
            Some(_) => say!("Committed \"{subject}\" to {}", text::line(&path)),
            None => say!("Committed {} as {}", paint(BOLD, &id), text::line(&path)),
        }
        if crate::model::layout::is_plan(&path) {
            say!("It runs once you have signed for it: agentlab approve --trunk");
            return Ok(ExitCode::SUCCESS);
        }
        say_what_follows(&mut control, &id)
    })
}

pub fn commit(
    control: &ControlRepo,
    trunk: &Trunk,
    files: &BTreeMap<String, String>,
    subject: &str,
) -> Result<()> {
    let repo = &control.repo;
    let tree = repo.tree_with(Some(trunk.tree), files)?;
    let commit = repo.commit_as_person(
        tree,
        &[trunk.head],
        &format!("{}\n", text::short(subject, 100)),
        None,
    )?;
    repo.publish(&trunk.name, trunk.head, commit)
}

fn say_what_follows(control: &mut ControlRepo, id: &TaskId) -> Result<ExitCode> {
    let board = control.board(clock::now())?;
    let card = board.find(id)?;
    for warning in card.facts.warnings() {
        say!("{}", paint(YELLOW, text::line(&warning)));
    }
    match (card.state, &card.reason) {
        _ if card.is_withdrawn() => say!("It will not run."),
        (State::Queued | State::Running, _) if control.home.daemon_is_running() => {
            say!("Watch it with: agentlab logs {id} -f")
        }
        (State::Queued, _)
            if control
                .repo
                .upstream
                .as_ref()
                .is_some_and(|upstream| upstream.is_everything) =>
        {
            say!("It is pushed, and starts once the daemon has fetched it.")
        }
        (State::Queued, _) => say!("It starts once `agentlab up` is running."),
        (state, Some(reason)) => {
            let daemon = if control.home.daemon_is_running() {
                ""
            } else {
                " (no daemon is running here)"
            };
            say!("It is {state}{daemon}: {}", text::line(reason));
        }
        (_, None) => {}
    }
    Ok(ExitCode::SUCCESS)
}

pub fn text_or_stdin(text: String) -> Result<String> {
    if text == "-" {
        Ok(std::io::read_to_string(std::io::stdin())?)
    } else {
        Ok(text)
    }
}
