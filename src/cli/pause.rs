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

pub fn run(place: &GlobalArgs, Args { agent }: Args) -> Result<ExitCode> {
    switch(place, agent.as_deref(), true)?;
    match agent {
        Some(agent) => say!("{agent} starts nothing new until `agentlab resume {agent}`."),
        None => say!("Nothing new starts until `agentlab resume`."),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn switch(place: &GlobalArgs, agent: Option<&str>, paused: bool) -> Result<()> {
    let (mut control, board) = place.board()?;
    control.database = Some(control.home.create_database()?);
    control.pause(&board.trunk.approved.config, agent, paused, clock::now())
}
