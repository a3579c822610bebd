use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{GlobalArgs, pause};
use crate::model::names::Name;

/// Let runs start again after `pause`, and try a provider at once that had hit a limit or refused a
/// key
#[derive(clap::Args)]
pub struct Args {
    /// Only this agent
    agent: Option<Name>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let agent = args.agent.as_deref();
    pause::set_paused(global, agent, false)?;
    say!(
        "{} may start runs again. Budgets still hold.",
        agent.unwrap_or("Every agent")
    );
    Ok(ExitCode::SUCCESS)
}
