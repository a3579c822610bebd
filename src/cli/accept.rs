use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, confirm, paint, quote, say};
use super::{Place, edit};
use crate::board::State;
use crate::clock;

/// Make a task of one that an agent proposed. Unless the task that it came from is done, it waits for that
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (mut control, board) = place.board()?;
    let (card, proposed) = board.find_proposal(&args.id)?;
    say!("{}  {}", paint(BOLD, &proposed.title), paint(DIM, format!("proposed during {}", card.source.id)));
    quote(&proposed.description);
    if !args.yes {
        confirm("Commit this as a task?", "--yes")?;
    }
    let mut fields = vec![("id", proposed.id.to_string()), ("proposed_by", card.source.id.to_string())];
    fields.extend((card.state != State::Done).then(|| ("after", format!("[{}]", card.source.id))));

    // Trunk may have moved while the person was reading.
    let _turn = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    board.find_proposal(&proposed.id)?;
    edit::create(&mut control, &board, &fields, &proposed.title, &proposed.description)
}
