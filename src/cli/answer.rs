use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{Place, edit};
use crate::board::State;
use crate::problem::refuse;

/// Reply to an agent's question. It carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Your answer; `-` reads it from standard input
    text: String,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let answer = edit::text_or_stdin(args.text)?;
    ensure!(!answer.trim().is_empty(), "the answer is empty; say what the agent should do");
    edit::task(place, &args.id, "Answer", |_, card, task, text| {
        let (id, state) = (&task.id, card.state);
        if state != State::Asking {
            refuse!(
                "{id} has no open question; its state is {state}",
                "to tell the agent more, use `agentlab revise {id} TEXT`"
            );
        }
        Ok(edit::with_section(&text, "Answer", &answer))
    })
}
