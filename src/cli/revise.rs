use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{Place, edit};

/// Ask for changes. The agent carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// What to change; `-` reads it from standard input
    text: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let request = edit::text_or_stdin(args.text)?;
    ensure!(!request.trim().is_empty(), "the revision is empty; say what to change");
    edit::task(place, &args.id, "Revise", |_, task, text| {
        edit::reopened(task, format!("{}\n\n## Revision\n\n{}\n", text.trim_end(), request.trim()))
    })
}
