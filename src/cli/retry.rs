use std::process::ExitCode;

use anyhow::Result;

use super::{Place, edit};
use crate::board::State;
use crate::problem::refuse;

/// Run a task again, carrying on from whatever its branch holds. A task with a schedule runs now
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    edit::task(place, &args.id, "Retry", |_, card, task, text| {
        let waits_for_its_time = card.want.as_ref().is_some_and(|want| want.delay.is_some());
        if matches!(card.state, State::Running | State::Queued)
            || card.state == State::Waiting && !waits_for_its_time
        {
            let (id, state, reason) = (&task.id, card.state, card.reason.as_deref().unwrap_or_default());
            refuse!("{id} is {state}, so there is nothing to retry yet", "{reason}");
        }
        edit::reopened(task, edit::set(&text, "attempt", &task.attempt.saturating_add(1).to_string())?)
    })
}
