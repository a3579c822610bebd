use std::process::ExitCode;

use anyhow::Result;

use super::terminal::say;
use super::{GlobalArgs, block_on, progress};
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

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board()?;
    for machine in board.trunk.approved.config.machines() {
        control.require_own_pods(machine.as_ref())?;
    }
    let sweep = Sweep::plan(&control, &board, clock::now())?;
    let sweeping = sweep.perform(Engines::of(&control.state_dir), args.dry_run);
    let removed = block_on(progress::during("Sweeping", sweeping))?;
    let verb = if args.dry_run {
        "would remove"
    } else {
        "removed"
    };
    for what in &removed {
        say!("{verb} {}", text::line(what));
    }
    if removed.is_empty() {
        say!("There is nothing to remove.");
    }
    Ok(ExitCode::SUCCESS)
}
