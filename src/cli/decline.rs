use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::requests::Request;

/// Turn down a task that an agent proposed. It is committed as cancelled, so it is not offered
/// again
#[derive(clap::Args)]
pub struct Args {
    /// The proposal's id, or any unique start of it
    id: String,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    submit::commit(global, &Request::Decline { id: args.id })
}
