use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::terminal::{BOLD, DIM, confirm, paint, quote, say, warn};
use super::{GlobalArgs, screen, submit};
use crate::app::board::Board;
use crate::app::submit::requests::Request;
use crate::base::text;
use crate::model::graph;
use crate::model::names::Name;

/// Make a task of a ticket, or of one that an agent proposed. An agent's waits until the task that
/// it came from is done
///
/// The tasks that were proposed for a goal are accepted together.
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
    /// The project to work in, for a mail or for a ticket that has none
    #[arg(long, value_name = "NAME")]
    project: Option<Name>,
    /// Edit a goal's tasks first, in VISUAL or EDITOR
    #[arg(long, conflicts_with = "project")]
    edit: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let open = board.find_proposal(&args.id)?;
    let proposed = &open.proposed;
    let origin = paint(DIM, open.origin());
    say!("{}  {origin}", paint(BOLD, text::line(&proposed.title)));
    let id = proposed.id.to_string();
    let mut request = Request::Accept {
        id: id.clone(),
        project: args.project,
    };
    if args.edit {
        ensure!(
            !proposed.graph.is_empty(),
            "only a goal's tasks can be edited here; accept this, and then edit its file"
        );
        let graph = edit_until_valid(&board, graph::render(&proposed.graph))?;
        quote(&graph);
        request = Request::AcceptGraph { id, graph };
    } else {
        quote(&proposed.description);
    }
    if !args.yes {
        let question = if proposed.graph.is_empty() {
            "Commit this as a task?"
        } else {
            "Commit these tasks?"
        };
        confirm(question, "--yes")?;
    }
    let seen = open.seen();
    submit::commit_from_board(global, |latest_board| {
        request.check_seen(&control.repo, latest_board, &seen)?;
        Ok(request.clone())
    })
}

fn edit_until_valid(board: &Board, mut text: String) -> Result<String> {
    let projects: Vec<Name> = board
        .trunk
        .approved
        .config
        .projects
        .keys()
        .cloned()
        .collect();
    loop {
        text = screen::edit(&text, ".yaml")?;
        match graph::parse(&text, &projects) {
            Ok(tasks) => return Ok(graph::render(&tasks)),
            Err(cause) => warn(cause),
        }
        if let Err(error) = confirm("Edit it again?", "a list without that fault") {
            say!("This is what you wrote:");
            quote(&text);
            return Err(error);
        }
    }
}
