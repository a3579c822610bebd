use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::requests::Request;

/// Stop a task. What it has done so far stays on its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    submit::commit(global, &Request::Cancel { id: args.id })
}
