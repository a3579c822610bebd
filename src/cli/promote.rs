use std::process::ExitCode;

use anyhow::Result;

use super::approve::{self, Consent};
use super::global::GlobalArgs;
use crate::app::approve::{Action, ApprovalRequest};
use crate::app::review::inbox::SeenChanges;

/// Sign for a target to get what the stage before it has
#[derive(clap::Args)]
pub struct Args {
    /// The target
    target: String,
    /// Do not ask. It needs --head, so that you sign only what you reviewed
    #[arg(long, requires = "head")]
    yes: bool,
    /// Trunk's head when you reviewed it
    #[arg(long, value_name = "SHA")]
    head: Option<String>,
    /// Let it start outside its target's window
    #[arg(long)]
    now: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let consent = Consent {
        yes: args.yes,
        heads: Vec::from_iter(args.head),
        seen: SeenChanges::default(),
        overrides_findings: false,
    };
    approve::sign(global, &consent, |_, board| {
        let action = Action::promote(board, &args.target)?;
        Ok(ApprovalRequest {
            opens_windows: args.now,
            ..ApprovalRequest::of(action)
        })
    })
}
