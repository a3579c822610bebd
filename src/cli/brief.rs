use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{Place, json};
use crate::board::{State, briefing};
use crate::problem::{problem, refuse};
use crate::text;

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

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let card = board.find(&args.id)?;
    let (source, id) = (&card.source, &card.source.id);
    let past = match args.run {
        Some(number) => Some(source.runs().get(number.get() - 1).ok_or_else(|| {
            problem(format!("{id} has no run {number}"), format!("`agentlab show {id}` lists its runs"))
        })?),
        None => source.runs().last().filter(|_| !matches!(card.state, State::Queued | State::Waiting)),
    };
    let (agent, text, receipt) = match (past, &source.task, &card.agent) {
        (Some(run), ..) => {
            let Ok(text) = std::fs::read_to_string(control.briefing_of(id, run)) else {
                refuse!(
                    "the briefing of that run is on the machine that ran it",
                    "`agentlab show {id}` lists each document that it held"
                );
            };
            (&run.agent, text, run.receipt.clone())
        }
        (None, Ok(task), Some(agent)) => {
            let briefing = briefing::compose(&control.repo, &board, card, task, agent)?;
            (agent, briefing.text, briefing.receipt)
        }
        _ => {
            let reason = card.reason.as_deref().unwrap_or("it is done");
            refuse!("{id} has no briefing", "{reason}");
        }
    };

    if args.json {
        let run = past.map(|run| run.number);
        json::print(
            &json!({"version": json::VERSION, "id": id, "agent": agent, "run": run, "receipt": receipt, "briefing": text}),
        );
    } else {
        // Byte for byte into a file or a pipe; made harmless on a screen.
        let text = if std::io::stdout().is_terminal() { text::block(&text) } else { text };
        std::io::stdout().write_all(text.as_bytes()).or_else(|error| {
            if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
        })?;
    }
    Ok(ExitCode::SUCCESS)
}
