//! A run with a person's terminal in it.
//!
//! A terminal needs an exec of its own, outside the pipe. So the run's process is `hold`, which
//! only leaves its command and environment in a locked file. `enter` runs them for as long as that
//! lock lasts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::process;
use crate::protocol::READY;

const COMMAND_FILE: &str = "/workspace/.agentlab/by-hand.json";
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct HeldCommand {
    argv: Vec<String>,
    env: BTreeMap<String, String>,
}

/// Holds the lock until this process is stopped.
pub async fn hold(argv: &[&str]) -> Result<u8> {
    let command = HeldCommand {
        argv: argv.iter().map(ToString::to_string).collect(),
        env: std::env::vars().collect(),
    };
    let mut file = File::create(COMMAND_FILE)?;
    file.lock()?;
    file.write_all(&serde_json::to_vec(&command)?)?;
    writeln!(std::io::stdout(), "{READY}")?;
    std::future::pending().await
}

/// Runs the held command, and returns its exit code.
pub async fn enter() -> Result<u8> {
    process::adopt_orphans()?;
    let file = File::open(COMMAND_FILE)
        .ok()
        .filter(is_held)
        .context("no run is waiting for a person")?;
    let HeldCommand { argv, mut env } = serde_json::from_reader(&file)?;
    // The environment can hold a password that the agent must not have.
    std::fs::write(COMMAND_FILE, "")?;
    env.remove("TERM");

    // Ctrl-C is for the command.
    let _ignored_signals = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    ];
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .envs(env)
        .spawn()
        .with_context(|| format!("`{program}` could not start"))?;
    let exit_code = tokio::select! {
        status = child.wait() => process::shell_exit_code(status?),
        () = until_released(&file) => 1,
    };
    process::kill_descendants().await;
    Ok(exit_code)
}

fn is_held(file: &File) -> bool {
    file.try_lock_shared().is_err()
}

async fn until_released(file: &File) {
    while is_held(file) {
        tokio::time::sleep(LOCK_POLL_INTERVAL).await;
    }
}
