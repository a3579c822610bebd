use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::GlobalArgs;
use super::progress::Spinner;
use super::terminal::say;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Let the runs and plans in progress end, start nothing new, and stop the daemon
///
/// It returns when the daemon has stopped. Tasks that are waiting stay queued for the next one.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(global: &GlobalArgs, Args {}: Args) -> Result<ExitCode> {
    let state_dir = global.state_dir()?;
    if !state_dir.daemon_is_running() {
        say!("No daemon is running for this repo on this machine.");
        return Ok(ExitCode::SUCCESS);
    }
    state_dir.request_drain()?;
    let spinner =
        Spinner::start("Waiting for the work in progress; the daemon drains even after Ctrl-C");
    // A daemon that a supervisor starts next forgets the request.
    while state_dir.daemon_is_running() && state_dir.is_draining() {
        std::thread::sleep(POLL_INTERVAL);
    }
    drop(spinner);
    say!("The daemon has stopped.");
    Ok(ExitCode::SUCCESS)
}
