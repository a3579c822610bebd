use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, edit};
use crate::app::submit::new_task::NewTaskOptions;

/// Write a task file and commit it, which starts it
#[derive(Clone, clap::Args)]
pub struct Args {
    /// What to do, in a line. The id is made from it
    #[arg(required = true)]
    title: Vec<String>,
    /// More detail; `-` reads it from standard input
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    wishes: NewTaskOptions,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let details = args
        .message
        .clone()
        .map(edit::text_or_stdin)
        .transpose()?
        .unwrap_or_default();
    edit::submit_with(place, |board| {
        args.wishes
            .clone()
            .request(board, args.title.join(" "), details.clone())
    })
}
