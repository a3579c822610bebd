use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{GlobalArgs, block_on};
use crate::base::{clock, text};
use crate::daemon::Sweep;
use crate::runtime::Engines;

/// Remove old logs, merged branches, unused images and the containers of removed agents, and repack
///
/// The daemon does this by itself every six hours. `keep` in the config says what is old.
#[derive(clap::Args)]
pub struct Args {
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(place: &GlobalArgs, Args { dry_run }: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let sweep = Sweep::plan(&control, &board, clock::now())?;
    let removed = block_on(sweep.perform(Engines::new(&control.home.repo_id), dry_run))?;
    removed.iter().for_each(|what| {
        say!(
            "{} {}",
            if dry_run { "would remove" } else { "removed" },
            text::line(what)
        )
    });
    if removed.is_empty() {
        say!("There is nothing to remove.");
    }
    Ok(ExitCode::SUCCESS)
}
