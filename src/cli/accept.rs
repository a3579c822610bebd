use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, confirm, paint, quote, say};
use super::{GlobalArgs, submit};
use crate::app::board::OpenProposal;
use crate::app::submit::requests::Request;

/// Make a task of one that an agent proposed. Unless the task that it came from is done, it waits
/// for that
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    let OpenProposal { proposer, proposed } = board.find_proposal(&args.id)?;
    let origin = paint(DIM, format!("proposed during {}", proposer.facts.id));
    say!("{}  {origin}", paint(BOLD, &proposed.title));
    quote(&proposed.description);
    if !args.yes {
        confirm("Commit this as a task?", "--yes")?;
    }
    let request = Request::Accept {
        id: proposed.id.to_string(),
    };
    let seen = proposer.seen_proposal(&proposed);
    submit::commit_from_board(global, |latest_board| {
        request.check_seen(&control.repo, latest_board, &seen)?;
        Ok(request.clone())
    })
}
