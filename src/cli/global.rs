//! The options that every command takes, and opening the repo that they name.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{aside, warn};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::one_line;
use crate::git::Repo;
use crate::git::remote::{Moved, Upstream};
use crate::store::StateDir;

const MAX_PUSH_ATTEMPTS: usize = 5;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// The control repo
    #[arg(
        short = 'C',
        global = true,
        value_name = "REPO",
        default_value = ".",
        hide_default_value = true
    )]
    pub folder: PathBuf,
    /// The commit where trust starts, in place of this machine's pin
    #[arg(
        long,
        global = true,
        value_name = "COMMIT",
        env = "AGENTLAB_ROOT",
        hide_env_values = true
    )]
    root: Option<String>,
}

impl GlobalArgs {
    /// An empty value counts as none, since CI sets a variable so when it has no value for it.
    pub fn root(&self) -> Option<&str> {
        self.root.as_deref().filter(|root| !root.is_empty())
    }

    /// Opens the repo. A pinned remote is fetched first, unless a daemon here keeps up with it.
    pub fn open(&self) -> Result<ControlRepo> {
        let mut control = self.open_offline()?;
        let Some(Upstream { remote, trunk, .. }) = control.repo.upstream.clone() else {
            return Ok(control);
        };
        if !control.state_dir.daemon_is_running()
            && let Err(error) = control.repo.fetch()
        {
            warn(format!("{error}, so this is as it was last fetched"));
        }
        control.follow_pin()?;
        if let Some(ours) = control.repo.local_branch(&trunk)
            && let Some(theirs) = control.repo.remote_branch(&trunk)
            && !control.repo.contains(theirs, ours)?
        {
            let remedy = if control.repo.contains(ours, theirs)? {
                "push them"
            } else {
                "run `git pull --rebase` and push them"
            };
            warn(format!(
                "Your {trunk} has commits that are not on {remote}. They count once you {remedy}."
            ));
        }
        Ok(control)
    }

    pub fn open_offline(&self) -> Result<ControlRepo> {
        ControlRepo::open(&self.folder, self.root())
    }

    /// Opens the repo, and reads its board.
    pub fn board(&self) -> Result<(ControlRepo, Board)> {
        let mut control = self.open()?;
        let board = control.board(clock::now())?;
        Ok((control, board))
    }

    /// As [`Self::board`], for a command that only shows it.
    pub fn board_to_show(&self) -> Result<(ControlRepo, Board)> {
        let mut control = self.open()?;
        let board = control.board_to_show(clock::now())?;
        Ok((control, board))
    }

    /// Reads the board for a command that shows one task's work, and fetches that task's project.
    pub fn board_for_task(&self, id: &str) -> Result<(ControlRepo, Board)> {
        let (control, board) = self.board()?;
        if let Some(project) = &board.find(id)?.facts.project
            && let Err(error) = control.fetch_project(&board.trunk.approved.config, &project.name)
        {
            warn(one_line(&error));
        }
        Ok((control, board))
    }

    /// This machine's state for the repo, for commands that need no root of trust.
    pub fn state_dir(&self) -> Result<StateDir> {
        let repo = Repo::open(&self.folder)?;
        StateDir::of(&repo.name(), repo.git_dir())
    }

    /// Runs a command that commits to trunk, and runs it again if somebody else pushed first.
    pub fn until_pushed(&self, mut command: impl FnMut() -> Result<ExitCode>) -> Result<ExitCode> {
        for _ in 1..MAX_PUSH_ATTEMPTS {
            match command() {
                Err(error) if error.is::<Moved>() => aside(
                    "Trunk moved on the remote meanwhile, so nothing was committed. Trying again \
                     on what is there now.",
                ),
                result => return result,
            }
        }
        command()
    }
}
