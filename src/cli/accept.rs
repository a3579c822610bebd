use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, confirm, paint, quote, say};
use super::{GlobalArgs, submit};
use crate::app::submit::requests::Request;
use crate::base::text;
use crate::model::names::Name;

/// Make a task of a ticket, or of one that an agent proposed. An agent's waits until the task that
/// it came from is done
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
    /// The project to work in, for a mail or for a ticket that has none
    #[arg(long, value_name = "NAME")]
    project: Option<Name>,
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
    quote(&proposed.description);
    if !args.yes {
        confirm("Commit this as a task?", "--yes")?;
    }
    let request = Request::Accept {
        id: proposed.id.to_string(),
        project: args.project,
    };
    let seen = open.seen();
    submit::commit_from_board(global, |latest_board| {
        request.check_seen(&control.repo, latest_board, &seen)?;
        Ok(request.clone())
    })
}
