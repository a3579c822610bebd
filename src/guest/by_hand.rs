//! A run with a person's terminal in it.
//!
//! A terminal needs an exec of its own, outside the pipe. So the run's process is `hold`, which only leaves
//! its command and environment in a locked file, and `enter` runs them for as long as that lock lasts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::process;
use crate::protocol::READY;

const NOTE: &str = "/workspace/.agentlab/by-hand.json";

pub async fn hold(argv: &[&str]) -> Result<u8> {
    let mut note = File::create(NOTE)?;
    note.lock()?;
    note.write_all(&serde_json::to_vec(&(
        argv,
        std::env::vars().collect::<BTreeMap<_, _>>(),
    ))?)?;
    writeln!(std::io::stdout(), "{READY}")?;
    std::future::pending().await
}

pub async fn enter() -> Result<u8> {
    process::adopt_orphans()?;
    let note = File::open(NOTE)
        .ok()
        .filter(|note| note.try_lock_shared().is_err())
        .context("no run is waiting for a person")?;
    let (argv, mut env): (Vec<String>, BTreeMap<String, String>) = serde_json::from_reader(&note)?;
    // The environment can hold a password that the agent must not have.
    std::fs::write(NOTE, "")?;
    env.remove("TERM");
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    // Ctrl-C is for the command.
    let _ignored = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
    );
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .envs(env)
        .spawn()
        .with_context(|| format!("`{program}` could not start"))?;
    let released = async {
        while note.try_lock_shared().is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let code = tokio::select! {
        status = child.wait() => status.map(|status| status.code().or(status.signal().map(|signal| 128 + signal)))?,
        () = released => None,
    };
    process::sweep().await;
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
}
