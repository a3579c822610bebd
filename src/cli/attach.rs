use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{DIM, YELLOW, aside, paint};
use super::{Place, block_on};
use crate::documents::names::Name;
use crate::problem::refuse;
use crate::sandbox::{Engine, Recipe, Workspace};

/// Open a shell in an agent's workspace
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// A command to run in place of the shell
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(place: &Place, Args { agent, command }: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let approved = &board.trunk.approved;
    let busy = board.cards.iter().find(|card| card.source.open_run().is_some_and(|run| run.agent == agent));
    block_on(async {
        let workspace = Workspace::new(&Engine::connect(&control.home.repo_id).await?, &agent);
        // Bringing a running workspace up to date is the daemon's job: it knows when that is safe.
        if !(workspace.is_running().await?
            && (control.home.daemon_is_running() || approved.config.agent(&agent).is_none()))
        {
            if approved.config.agent(&agent).is_none() {
                let known = approved.config.agents.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
                refuse!("the approved config has no agent `{agent}`", "choose from {known}");
            }
            let recipe = Recipe::of(&control.repo, approved, None)?;
            workspace
                .ensure(control.repo.folder(), &recipe, &approved.config.workspace, &|line| {
                    aside(&paint(DIM, line))
                })
                .await?;
        }
        if command.is_empty() {
            aside(&paint(
                DIM,
                format!(
                    "In {}. It has no network. Changes to the clone are set aside before the next run.",
                    workspace.name
                ),
            ));
        }
        if let Some(card) = busy {
            aside(&paint(
                YELLOW,
                format!(
                    "{} is running here: what you change in the clone becomes part of its work.",
                    card.source.id
                ),
            ));
        }
        Ok(ExitCode::from(u8::try_from(workspace.attach(&command).await?).unwrap_or(1)))
    })
}
