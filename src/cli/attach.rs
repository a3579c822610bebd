use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{DIM, YELLOW, aside, paint};
use super::visit::WorkspaceLease;
use super::{GlobalArgs, block_on, by_hand, passed_on};
use crate::agents::SHELL;
use crate::model::names::Name;
use crate::runtime::Visitor;
use crate::store::lease::Purpose;

/// Open a shell in an agent's workspace, or work there on a task by hand. No run starts there meanwhile
#[derive(clap::Args)]
pub struct Args {
    agent: Name,
    /// Check out this task's branch, start the agent's CLI with the briefing, and import the work on exit
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// With --task: a shell in place of the CLI
    #[arg(long, requires = "task")]
    shell: bool,
    /// With --task, if no daemon is running: where the keys are, as for `up`
    #[arg(long, value_name = "FILE", requires = "task")]
    env_file: Vec<PathBuf>,
    /// Which of its workspaces, if it has several
    #[arg(long, value_name = "N", default_value = "1")]
    workspace: std::num::NonZeroUsize,
    /// A command to run in place of the shell or the CLI
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(
    place: &GlobalArgs,
    Args {
        agent,
        task,
        shell,
        env_file,
        workspace,
        command,
    }: Args,
) -> Result<ExitCode> {
    let (seat, wants_shell) = (workspace.get() - 1, command.is_empty());
    let command = if wants_shell {
        SHELL.map(String::from).into()
    } else {
        command
    };
    if let Some(task) = task {
        return by_hand::run(
            place,
            (&agent, seat),
            &task,
            (shell || !wants_shell).then_some(command),
            &env_file,
        );
    }
    let mut control = place.open()?;
    let visit = WorkspaceLease::begin(&mut control, &agent, seat, Purpose::Look)?;
    block_on(async {
        let workspace = visit.workspace(&control).await?;
        let visitor = match visit.occupant() {
            Some(card) => {
                aside(&paint(
                    YELLOW,
                    format!(
                        "{} is running here, so you can read the clone and not change it.",
                        card.facts.id
                    ),
                ));
                Visitor::Onlooker
            }
            None if wants_shell => {
                let name = &workspace.name;
                aside(&paint(
                    DIM,
                    format!(
                        "In {name}, with no network. Changes to the clone are set aside before the next run; --task keeps them."
                    ),
                ));
                Visitor::Agent
            }
            None => Visitor::Agent,
        };
        Ok(passed_on(workspace.attach(&command, visitor).await?))
    })
}
