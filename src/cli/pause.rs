use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{Place, require_agent};
use crate::clock;
use crate::documents::names::Name;
use crate::problem::refuse;
use crate::store::Pause;

/// Hold new runs until `resume`. Runs in progress finish, and approved plans still run
#[derive(clap::Args)]
pub struct Args {
    /// Only this agent
    agent: Option<Name>,
}

pub fn run(place: &Place, Args { agent }: Args) -> Result<ExitCode> {
    switch(place, agent.as_deref(), true)?;
    match agent {
        Some(agent) => say!("{agent} starts nothing new until `agentlab resume {agent}`."),
        None => say!("Nothing new starts until `agentlab resume`."),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn switch(place: &Place, agent: Option<&str>, paused: bool) -> Result<()> {
    let (mut control, board) = place.board()?;
    agent.iter().try_for_each(|agent| require_agent(&board.trunk.approved.config, agent))?;
    control.database = Some(control.home.create_database()?);
    let Some(database) = control.own_database()? else {
        let host = &control.ledger.daemon.host_name;
        refuse!(
            "the daemon is another machine's",
            "run this on {host}; from here, `status: draft` holds a task"
        );
    };
    database.set_pause(agent.unwrap_or(Pause::ALL), Pause { paused, at: clock::now() })?;
    control.home.ring()
}
