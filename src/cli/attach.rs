use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{DIM, YELLOW, aside, paint};
use super::{Place, block_on, require_agent};
use crate::documents::names::Name;
use crate::problem::refuse;
use crate::repo::records::Run;
use crate::sandbox::{Engine, Recipe, Workspace};

/// Open a shell in an agent's workspace
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// Which of its workspaces, if it has several
    #[arg(long, value_name = "N", default_value = "1")]
    workspace: std::num::NonZeroUsize,
    /// A command to run in place of the shell
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(place: &Place, Args { agent, workspace, command }: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let approved = &board.trunk.approved;
    let seat = workspace.get() - 1;
    let is_here = |run: &Run| run.agent == agent && run.seat == seat;
    let busy = board.cards.iter().find(|card| card.source.open_run().is_some_and(is_here));
    block_on(async {
        let workspace = Workspace::new(&Engine::connect(&control.home.repo_id).await?, &agent, seat);
        // Bringing a running workspace up to date is the daemon's job: it knows when that is safe.
        if !(workspace.is_running().await?
            && (control.home.daemon_is_running() || approved.config.agent(&agent).is_none()))
        {
            require_agent(&approved.config, &agent)?;
            if seat >= approved.config.agents[&agent].value.parallel.get() {
                let number = seat + 1;
                refuse!("{agent} has no workspace {number}", "its `parallel` says how many it has");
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
