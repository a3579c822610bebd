use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::requests::Request;

/// Tell an agent something without stopping it
///
/// A running agent gets it at its next turn. If it finishes first, another run follows for the note.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// What to say; `-` reads it from standard input
    text: String,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let request = Request::Note {
        id: args.id,
        text: submit::text_or_stdin(args.text)?,
    };
    submit::commit(global, &request)
}
