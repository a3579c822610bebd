use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::requests::Request;

/// Run a task again, carrying on from whatever its branch holds. A task with a schedule runs now
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    submit::commit(global, &Request::Retry { id: args.id })
}
