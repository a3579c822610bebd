use std::process::ExitCode;

use anyhow::Result;

use super::{GlobalArgs, submit};
use crate::app::submit::comments::{self, LineComment};
use crate::app::submit::requests::Request;

/// Ask for changes. The agent carries on from its branch
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// What to change; `-` reads it from standard input
    #[arg(required_unless_present = "update")]
    text: Option<String>,
    /// Make it a comment on this line of the work, which is quoted to the agent
    #[arg(long, value_name = "PATH:LINE", requires = "text")]
    at: Option<String>,
    /// Have the agent merge trunk into its branch and resolve the conflicts
    #[arg(long)]
    update: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut text = submit::text_or_stdin(args.text.unwrap_or_default())?;
    if let Some(place) = &args.at {
        let comment = LineComment::at(place, text)?;
        let (control, board) = global.board_for_task(&args.id)?;
        text = comments::revision(&control, &board, board.find(&args.id)?, "", &[comment])?;
    }
    let request = Request::Revise {
        id: args.id,
        text,
        update: args.update,
    };
    submit::commit(global, &request)
}
