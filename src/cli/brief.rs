use std::io::{IsTerminal, Write};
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

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let card = board.find(&args.id)?;
    let brief = Brief::of(&control, &board, card, args.run)?;

    if args.json {
        json::print(&brief);
    } else {
        // Byte for byte into a file or a pipe; made harmless on a screen.
        let text = if std::io::stdout().is_terminal() {
            text::block(&brief.briefing)
        } else {
            brief.briefing
        };
        std::io::stdout()
            .write_all(text.as_bytes())
            .or_else(|error| {
                if error.kind() == std::io::ErrorKind::BrokenPipe {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
    }
    Ok(ExitCode::SUCCESS)
}
