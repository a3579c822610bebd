use std::io::{ErrorKind, IsTerminal, Write, stdout};
use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, json};
use crate::app::report::Brief;
use crate::base::text;

/// Print the exact prompt that a task's latest run was given, or that its next run will be
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Which run, from 1
    #[arg(long, value_name = "N")]
    run: Option<std::num::NonZeroUsize>,
    /// Print JSON, with the path and blob of each document
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_for_task(&args.id)?;
    let task = board.find(&args.id)?;
    let brief = Brief::of(&control, &board, task, args.run)?;
    if args.json {
        json::print(&brief);
        return Ok(ExitCode::SUCCESS);
    }
    // A file or a pipe gets it byte for byte. On a screen it is made harmless.
    let briefing = if stdout().is_terminal() {
        text::block(&brief.briefing)
    } else {
        brief.briefing
    };
    match stdout().write_all(briefing.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
