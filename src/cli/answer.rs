use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::questions::Answering;
use crate::app::submit::requests::Request;

/// Reply to an agent's question. It carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Your answer; `-` reads it from standard input
    text: String,
    /// Refuse unless the question of this number, which `show --json` gives, is the open one
    #[arg(long, value_name = "NUMBER")]
    question: Option<usize>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let request = Request::Answer {
        id: args.id,
        text: submit::text_or_stdin(args.text)?,
        question: args.question.map_or(Answering::Open, Answering::Number),
    };
    submit::commit(global, &request)
}
