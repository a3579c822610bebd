//! Submits a request to trunk, and says what follows from it.

use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{BOLD, YELLOW, paint, say};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::requests::Request;
use crate::app::submit::{self, Submitted};
use crate::base::{clock, text};
use crate::model::layout;
use crate::model::names::TaskId;
use crate::model::task_status::State;

pub fn commit(global: &GlobalArgs, request: &Request) -> Result<ExitCode> {
    commit_from_board(global, |_| Ok(request.clone()))
}

/// For a request that depends on the board. It is made again if somebody else pushes first.
pub fn commit_from_board(
    global: &GlobalArgs,
    make_request: impl Fn(&Board) -> Result<Request>,
) -> Result<ExitCode> {
    global.until_pushed(|| {
        let mut control = global.open()?;
        let Submitted { edit, is_new_file } = submit::submit(&mut control, &make_request)?;
        let path = text::line(&edit.path);
        if is_new_file {
            say!("Committed {} as {path}", paint(BOLD, &edit.id));
        } else {
            say!("Committed \"{}\" to {path}", edit.subject);
        }
        for other in &edit.others {
            let path = text::line(&other.path);
            say!("Committed {} as {path}", paint(BOLD, &other.id));
        }
        if !edit.others.is_empty() {
            say!("Follow them with: agentlab status --watch");
        } else if layout::is_plan(&edit.path) {
            say!("It runs once you have signed for it: agentlab approve --trunk");
        } else {
            print_what_follows(&mut control, &edit.id)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn print_what_follows(control: &mut ControlRepo, id: &TaskId) -> Result<()> {
    let board = control.board(clock::now())?;
    let task = board.find(id)?;
    for warning in task.facts.warnings() {
        say!("{}", paint(YELLOW, warning));
    }
    if task.is_withdrawn() && task.state == State::Running {
        say!("Its run will be stopped, and the work so far stays on its branch.");
        return Ok(());
    }
    if task.is_withdrawn() {
        say!("It will not run.");
        return Ok(());
    }
    let is_daemon_running = control.state_dir.daemon_is_running();
    match task.state {
        State::Queued | State::Running if is_daemon_running => {
            say!("Watch it with: agentlab logs {id} -f");
        }
        State::Queued if control.is_daemon_elsewhere() => {
            say!("It is pushed, and starts once the daemon has fetched it.");
        }
        State::Queued => say!("It starts once `agentlab up` is running."),
        state => {
            let note = if is_daemon_running || control.is_daemon_elsewhere() {
                ""
            } else {
                " (no daemon is running here)"
            };
            if let Some(reason) = &task.reason {
                say!("It is {state}{note}: {}", text::line(&reason.to_string()));
            }
        }
    }
    Ok(())
}

/// The argument itself, or standard input if it is `-`.
pub fn text_or_stdin(argument: String) -> Result<String> {
    if argument == "-" {
        Ok(std::io::read_to_string(std::io::stdin())?)
    } else {
        Ok(argument)
    }
}
