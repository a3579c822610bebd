use std::process::ExitCode;

use anyhow::Result;

use super::{Place, edit};
use crate::board::requests::Request;

/// Reply to an agent's question. It carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Your answer; `-` reads it from standard input
    text: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    edit::submit(place, &Request::Answer { id: args.id, text: edit::text_or_stdin(args.text)? })
}
