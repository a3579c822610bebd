//! The `git` program, run in the clone with none of the settings that an agent could have left.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::login;
use crate::protocol::REPO_DIR;

/// Returns git's output as text, without the line break at its end.
pub async fn run(arguments: &[&str]) -> Result<String> {
    wait_for_text(start(arguments)?, arguments[0]).await
}

pub async fn succeeds(arguments: &[&str]) -> bool {
    run(arguments).await.is_ok()
}

/// Returns git's output as bytes, since a file's name need not be UTF-8.
pub async fn run_for_bytes(arguments: &[&str]) -> Result<Vec<u8>> {
    wait_for_bytes(start(arguments)?, arguments[0]).await
}

/// Runs git in the repo at this path of the clone. If that is broken, git does not look above it.
pub async fn run_in(repo: &str, arguments: &[&str]) -> Result<Vec<u8>> {
    let in_repo = [&["-C", repo, "--git-dir=.git"], arguments].concat();
    wait_for_bytes(start(&in_repo)?, arguments[0]).await
}

pub async fn run_with_input(arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let mut git = start(arguments)?;
    let mut stdin = git.stdin.take().context("git has no stdin")?;
    let write_input = async move { stdin.write_all(input).await };
    // If git stops reading, its exit code and its message say why.
    let (_, output) = tokio::join!(write_input, wait_for_bytes(git, arguments[0]));
    output
}

/// Splits the paths that git prints under `-z`.
pub fn split_paths(output: &[u8]) -> Vec<PathBuf> {
    output
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
        .map(path_from_bytes)
        .collect()
}

pub fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// The major and minor version in what `git version` prints.
pub fn parse_version(output: &str) -> Option<[u32; 2]> {
    let mut numbers = output.strip_prefix("git version ")?.split('.');
    let major = numbers.next()?.parse().ok()?;
    let minor = numbers.next()?.parse().ok()?;
    Some([major, minor])
}

/// Escapes a name so that one of git's patterns matches it literally.
pub fn escape_pattern(name: &str) -> String {
    let mut pattern = String::new();
    for character in name.chars() {
        if matches!(character, '*' | '?' | '[' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

/// Starts git with all three of its streams piped.
pub fn start(arguments: &[&str]) -> Result<Child> {
    spawn(command(&[], arguments))
}

pub fn spawn(mut command: Command) -> Result<Child> {
    command
        .spawn()
        .context("git could not start; a workspace's image needs git and sh")
}

/// Each of the `settings` reads `KEY=VALUE`.
pub fn command(settings: &[&str], arguments: &[&str]) -> Command {
    command_in(REPO_DIR, settings, arguments)
}

pub fn command_in(folder: &str, settings: &[&str], arguments: &[&str]) -> Command {
    let mut command = Command::from(login::command_without_login("git"));
    // With `current_dir`, a static program would have to fork, which is slower than spawning.
    command.args(["-C", folder]);
    // A nested repo's own settings can name programs for git to run.
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="]);
    for setting in settings {
        command.args(["-c", setting]);
    }
    command
        .args(arguments)
        .env("HOME", "/nonexistent")
        .env_remove("XDG_CONFIG_HOME")
        .env("GIT_NO_REPLACE_OBJECTS", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub async fn wait_for_text(git: Child, subcommand: &str) -> Result<String> {
    let output = wait_for_bytes(git, subcommand).await?;
    Ok(String::from_utf8_lossy(&output).trim_end().to_owned())
}

async fn wait_for_bytes(git: Child, subcommand: &str) -> Result<Vec<u8>> {
    let output = git.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "git {subcommand}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
