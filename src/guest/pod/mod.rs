//! `agentlab-guest pod`: what an engine does for a container, and Kubernetes does not.

mod job;
mod network;
mod service;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::protocol::pod::{EXIT_NETWORK_STAYS, EXIT_STOPPED, SHARED_GUEST};
use crate::protocol::{VOLUME_DIR, WORKSPACE_UID};
use crate::{install, process};

/// A shell exits with this if it cannot find a command.
const EXIT_NOT_FOUND: u8 = 127;
/// The files of `agentlab exec` are sent within this time.
const LIFELINE_TIMEOUT: Duration = Duration::from_secs(600);

/// Returns the exit code.
pub async fn run(arguments: &[&str]) -> Result<u8> {
    // On any other machine, some of these would end every process or take the network away.
    let first_process = fs::read_to_string("/proc/1/cmdline").unwrap_or_default();
    ensure!(
        first_process.contains("agentlab-guest\0pod\0"),
        "this is not one of agentlab's pods"
    );
    match arguments {
        ["prepare"] => return prepare_workspace(),
        ["remove-network"] => return Ok(remove_network()),
        ["check-isolation"] => network::check_isolation()?,
        ["idle"] => return idle().await,
        ["start", folder, rest @ ..] => return start(folder, rest),
        ["unpack", folder] => unpack(folder)?,
        ["kill-all"] => kill_all()?,
        ["stop"] => stop()?,
        ["idle-on-lifeline"] => return idle_on_lifeline().await,
        ["lifeline"] => hold_lifeline().await?,
        ["job"] => return job::wait_and_run().await,
        ["send-job"] => job::send().await?,
        ["withdraw-job"] => job::withdraw().await,
        ["service", argv @ ..] => return service::supervise(argv).await,
        ["as-service", argv @ ..] => return Err(service::command(argv)?.exec().into()),
        ["written"] => service::print_bytes_written()?,
        _ => bail!("`pod` has no such command"),
    }
    Ok(0)
}

/// Returns the exit code.
#[expect(clippy::print_stderr, reason = "the cluster passes it on as the cause")]
fn remove_network() -> u8 {
    match network::remove() {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("{error:#}");
            EXIT_NETWORK_STAYS
        }
    }
}

/// Runs as root, before anything else has run in the pod. Returns the exit code.
fn prepare_workspace() -> Result<u8> {
    let code = remove_network();
    if code != 0 {
        return Ok(code);
    }
    // A new volume may be open to all, and an agent must leave no file above its clone.
    chown(VOLUME_DIR, Some(0), Some(0)).context("the volume cannot be given an owner")?;
    fs::set_permissions(VOLUME_DIR, Permissions::from_mode(0o755))?;
    install::make_folders(Path::new("/"), WORKSPACE_UID, WORKSPACE_UID)?;
    fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    fs::copy(std::env::current_exe()?, SHARED_GUEST)?;
    Ok(0)
}

/// As a container's first process, it reaps the orphans of the commands that run there.
async fn idle() -> Result<u8> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut told_to_stop = signal(SignalKind::terminate())?;
    loop {
        tokio::select! {
            _ = child_ended.recv() => { process::reap(); }
            _ = told_to_stop.recv() => return Ok(EXIT_STOPPED),
        }
    }
}

/// As [`idle`], but it ends if no [`hold_lifeline`] has begun in time.
async fn idle_on_lifeline() -> Result<u8> {
    let mut lifeline_began = signal(SignalKind::user_defined1())?;
    let waiting = tokio::time::timeout(LIFELINE_TIMEOUT, lifeline_began.recv());
    tokio::select! {
        code = idle() => code,
        Err(_) = waiting => Ok(EXIT_STOPPED),
    }
}

/// Ends the container once the host has gone.
async fn hold_lifeline() -> Result<()> {
    kill_process(Pid::INIT, Signal::USR1)?;
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    stop()
}

/// `arguments` are `NAME=VALUE` for each variable, `--`, and the command.
#[expect(
    clippy::print_stderr,
    reason = "a person may have mistyped the command"
)]
fn start(folder: &str, arguments: &[&str]) -> Result<u8> {
    let mut parts = arguments.splitn(2, |word| *word == "--");
    let variables = parts.next().unwrap_or_default();
    let [program, rest @ ..] = parts.next().unwrap_or_default() else {
        bail!("there is no command");
    };
    let error = Command::new(program)
        .args(rest)
        .current_dir(folder)
        .envs(variables.iter().filter_map(|entry| entry.split_once('=')))
        .exec();
    eprintln!("{program}: {error}");
    Ok(EXIT_NOT_FOUND)
}

fn unpack(folder: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut input = std::io::stdin().lock();
    tar::Archive::new(&mut input).unpack(folder)?;
    Ok(())
}

/// The kernel spares only the caller and the container's first process, and no fork escapes it.
fn kill_all() -> Result<()> {
    match rustix::process::kill_process_group(Pid::INIT, Signal::KILL) {
        Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Every process of a container ends with its first.
fn stop() -> Result<()> {
    Ok(kill_process(Pid::INIT, Signal::TERM)?)
}
