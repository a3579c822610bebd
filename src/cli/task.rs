use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::attachments;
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
    /// A file for the agent to read, such as a log or a screenshot; may be repeated
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    #[command(flatten)]
    options: NewTaskOptions,
}

pub fn run(global: &GlobalArgs, mut args: Args) -> Result<ExitCode> {
    let title = args.title.join(" ");
    let details = submit::text_or_stdin(args.message.unwrap_or_default())?;
    if !args.attach.is_empty() {
        let files = attachments::read(&args.attach)?;
        args.options.attached = attachments::publish(&global.open()?, &files)?;
    }
    submit::commit_from_board(global, |board| {
        let options = args.options.clone();
        options.request(board, title.clone(), details.clone())
    })
}
