use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::say;
use crate::base::clock;
use crate::model::names::Name;

/// Hold new runs until `resume`. Runs in progress finish, and approved plans still run
#[derive(clap::Args)]
pub struct Args {
    /// Only this agent
    agent: Option<Name>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    set_paused(global, args.agent.as_deref(), true)?;
    match args.agent {
        Some(agent) => say!("{agent} starts nothing new until `agentlab resume {agent}`."),
        None => say!("Nothing new starts until `agentlab resume`."),
    }
    Ok(ExitCode::SUCCESS)
}

/// With no `agent`, it is for every agent.
pub fn set_paused(global: &GlobalArgs, agent: Option<&str>, paused: bool) -> Result<()> {
    let (mut control, board) = global.board()?;
    control.database = Some(control.state_dir.create_database()?);
    control.pause(&board.trunk.approved.config, agent, paused, clock::now())
}
