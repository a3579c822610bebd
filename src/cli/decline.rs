use std::process::ExitCode;

use anyhow::Result;

use super::{Place, edit};
use crate::clock;

/// Turn down a task that an agent proposed. It is committed as cancelled, so it is not offered again
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let mut control = place.open()?;
    let _turn = control.repo.take_turn()?;
    let board = control.board(clock::now())?;
    let (card, proposed) = board.find_proposal(&args.id)?;
    let fields = [("id", &*proposed.id), ("proposed_by", &card.source.id), ("status", "cancelled")];
    let fields = fields.map(|(key, value)| (key, value.into()));
    edit::create(&mut control, &board, &fields, &proposed.title, &proposed.description)
}
