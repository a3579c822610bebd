use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::new_task::NewTaskOptions;

/// Write a task file and commit it, which starts it
#[derive(clap::Args)]
pub struct Args {
    /// What to do, in a line. The id is made from it
    #[arg(required = true)]
    title: Vec<String>,
    /// More detail; `-` reads it from standard input
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    options: NewTaskOptions,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let title = args.title.join(" ");
    let details = submit::text_or_stdin(args.message.unwrap_or_default())?;
    submit::commit_from_board(global, |board| {
        let options = args.options.clone();
        options.request(board, title.clone(), details.clone())
    })
}
