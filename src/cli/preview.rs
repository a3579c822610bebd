use std::process::ExitCode;

use anyhow::Result;

use super::approve::{self, Consent};
use super::global::GlobalArgs;
use crate::app::approve::{Action, ApprovalRequest};
use crate::app::review::inbox::SeenChanges;

/// Sign for the previews of a task's work that have a network or a secret
///
/// Each runs once, on the branch's head as it is now. Nothing lands, and `review` shows the result.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    /// Do not ask. It needs --head, so that you sign only what you reviewed
    #[arg(long, requires = "head")]
    yes: bool,
    /// The head of the branch that you reviewed
    #[arg(long, value_name = "SHA")]
    head: Option<String>,
    /// Sign although there are policy findings
    #[arg(long = "override")]
    overrides_findings: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let consent = Consent {
        yes: args.yes,
        heads: Vec::from_iter(args.head),
        seen: SeenChanges::default(),
        overrides_findings: args.overrides_findings,
    };
    approve::sign(global, &consent, |_, board| {
        let action = Action::Preview(board.find(&args.id)?);
        Ok(ApprovalRequest::of(action))
    })
}
