use std::process::ExitCode;

use anyhow::Result;

use super::{Place, edit};
use crate::board::State;
use crate::problem::refuse;

/// Stop a task. What it has done so far stays on its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    edit::task(place, &args.id, "Cancel", |_, card, task, text| {
        let id = &task.id;
        match card.state {
            State::Merged | State::Done if task.schedule.is_none() => refuse!(
                "{id} is finished, and cancelling would undo nothing",
                "revert its commits; `agentlab approve --trunk --skip` stops a plan"
            ),
            State::Cancelled => refuse!("{id} is already cancelled", "`agentlab retry {id}` brings it back"),
            _ => edit::set(&text, "status", "cancelled"),
        }
    })
}
