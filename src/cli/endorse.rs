use std::process::ExitCode;

use anyhow::Result;

use super::approve::{self, Consent};
use super::global::GlobalArgs;
use crate::app::approve::{Action, ApprovalRequest};
use crate::app::review::inbox::SeenChanges;

/// Add your signature to an approval that needs a quorum
///
/// It shows all that the approval covers and runs, and all that was approved since the quorum last
/// signed.
#[derive(clap::Args)]
pub struct Args {
    /// The approval's id, as `status` shows it
    approval: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let consent = Consent {
        yes: args.yes,
        heads: Vec::new(),
        seen: SeenChanges::default(),
        overrides_findings: false,
    };
    approve::sign(global, &consent, |control, _| {
        let action = Action::endorse(control, &args.approval)?;
        Ok(ApprovalRequest::of(action))
    })
}
