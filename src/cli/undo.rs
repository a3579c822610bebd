use std::process::ExitCode;

use anyhow::Result;

use super::approve::{self, Consent};
use super::global::GlobalArgs;
use crate::app::approve::{Action, ApprovalRequest};
use crate::app::review::inbox::SeenChanges;

/// Take a task back: sign to revert its files and run its plans' rollbacks, latest first
///
/// It says what it cannot undo, and which later work depends on the task.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Do not ask. It needs --head, so that you sign only what you reviewed
    #[arg(long, requires = "head")]
    yes: bool,
    /// Trunk's head when you reviewed it
    #[arg(long, value_name = "SHA")]
    head: Option<String>,
    /// Sign although there are policy findings
    #[arg(long = "override")]
    overrides_findings: bool,
    /// Let it start outside its target's window
    #[arg(long)]
    now: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let consent = Consent {
        yes: args.yes,
        heads: Vec::from_iter(args.head),
        seen: SeenChanges::default(),
        overrides_findings: args.overrides_findings,
    };
    approve::sign(global, &consent, |_, board| {
        let action = Action::Undo(board.find(&args.id)?);
        Ok(ApprovalRequest {
            opens_windows: args.now,
            ..ApprovalRequest::of(action)
        })
    })
}
