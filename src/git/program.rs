//! Runs the `git` program, for what libgit2 does not do: signing, packs, remotes and the person's
//! working tree.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::base::problem::problem;
use crate::base::process_group::Group;
use crate::model::names::Sha;

/// A fetch or a push was given up after this long.
#[derive(Debug)]
pub struct TimedOut(pub Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "it did not answer within {}s; `git config agentlab.remoteTimeout SECONDS` allows \
             longer",
            self.0.as_secs()
        )
    }
}

impl std::error::Error for TimedOut {}

pub(super) fn git(folder: &Path) -> Command {
    #[expect(clippy::disallowed_methods, reason = "this is where git is started")]
    let mut command = Command::new("git");
    command.arg("-C").arg(folder);
    // Hooks may live in the tree (`core.hooksPath`), where merged work could have changed them.
    command.args(["-c", "core.hooksPath=/dev/null"]);
    // By default git syncs only packs to the disk. A git older than 2.36 ignores this setting.
    command.args(["-c", "core.fsync=all"]);
    // libgit2 sees no replacement objects, and both must see one history.
    command.env("GIT_NO_REPLACE_OBJECTS", "1");
    // These are set when agentlab is itself run from a hook.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"] {
        command.env_remove(variable);
    }
    command
}

/// Returns what git printed. If git fails, the error is its own message.
pub(super) fn run(command: &mut Command) -> Result<String> {
    run_with_input(command, "")
}

pub(super) fn run_with_input(command: &mut Command, input: &str) -> Result<String> {
    let output = start(command, input)?.wait_with_output()?;
    require_success(&output)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    Ok(printed.trim_end().to_owned())
}

/// Runs a command that talks to a remote, and so may never end.
pub(super) fn run_within(command: &mut Command, timeout: Duration) -> Result<()> {
    let child = start(command, "")?;
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    // The thread is left behind if ssh outlives git and holds the pipes open.
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = receiver.recv_timeout(timeout) else {
        let _ = kill_process(pid, Signal::TERM);
        return Err(TimedOut(timeout).into());
    };
    require_success(&output?)
}

/// Runs a fetch or a push with nobody to type a password. At the timeout, or if the future is
/// dropped, git is killed together with its helpers.
pub async fn unattended(command: Command, timeout: Duration) -> Result<()> {
    let child = tokio::process::Command::from(command)
        .env("GIT_TERMINAL_PROMPT", "0")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let group = Group::led_by(&child, Signal::TERM);
    let Ok(output) = tokio::time::timeout(timeout, child.wait_with_output()).await else {
        return Err(TimedOut(timeout).into());
    };
    let output = output?;
    group.spare();
    require_success(&output)
}

pub(super) fn start(command: &mut Command, input: &str) -> Result<Child> {
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped());
    command.stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| {
        problem(
            format!("git could not start: {error}"),
            "install git 2.34 or later",
        )
    })?;
    if let Some(mut stdin) = child.stdin.take() {
        // If git has already given up, its own message is the better error.
        let _ = stdin.write_all(input.as_bytes());
    }
    Ok(child)
}

fn require_success(output: &Output) -> Result<()> {
    if !output.status.success() {
        bail!("{}", error_message(&output.stderr));
    }
    Ok(())
}

/// What git wrote to stderr, on one line and without its prefixes and hints.
pub(super) fn error_message(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let mut lines = Vec::new();
    for line in text.lines() {
        let line = line.trim().trim_start_matches("fatal: ");
        let line = line.trim_start_matches("error: ");
        if !line.is_empty() && !line.starts_with("hint:") {
            lines.push(line);
        }
    }
    lines.join(" ")
}

/// Parses the id of an object, as git prints it.
pub(super) fn parse_id(printed: &str) -> Result<Sha> {
    printed.parse().map_err(anyhow::Error::msg)
}
