//! The `git` program, run in the clone with none of the settings that an agent could have left.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::protocol::REPO_DIR;
use crate::protocol::message::Checkout;
use crate::{files, login};

pub async fn run(arguments: &[&str]) -> Result<String> {
    finish(start(arguments)?, arguments[0]).await
}

/// Gives git its input, and returns its output as bytes, since a file's name need not be UTF-8.
pub async fn feed(arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let mut git = start(arguments)?;
    let mut stdin = git.stdin.take().context("git has no stdin")?;
    // If git stops reading, its exit code and its message say why.
    let (_, output) = tokio::join!(
        async move { stdin.write_all(input).await },
        output_of(git, arguments[0])
    );
    output
}

/// Splits what git prints under `-z`.
pub fn paths(output: &[u8]) -> Vec<PathBuf> {
    let names = output
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

/// A file in `.git`, or nothing if it is not there.
pub fn read_file(name: &str) -> String {
    let bytes = std::fs::read(Path::new(REPO_DIR).join(".git").join(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Starts git with all three of its streams piped.
pub fn start(arguments: &[&str]) -> Result<Child> {
    command(arguments)
        .spawn()
        .context("git could not start; a workspace's image needs git and sh")
}

pub fn command(arguments: &[&str]) -> Command {
    // A nested repo's own settings can name programs for git to run.
    let mut command = Command::from(login::command("git"));
    command
        .args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="])
        .args(arguments)
        .current_dir(REPO_DIR)
        .env("HOME", "/nonexistent")
        .env_remove("XDG_CONFIG_HOME")
        .env("GIT_NO_REPLACE_OBJECTS", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub async fn finish(git: Child, name: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_of(git, name).await?)
        .trim_end()
        .to_owned())
}

async fn output_of(git: Child, name: &str) -> Result<Vec<u8>> {
    let output = git.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "git {name}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}

/// Makes the clone's `.git` a repository with agentlab's settings, whatever is or is not there.
pub fn configure(checkout: Option<&Checkout>) -> Result<()> {
    let agent = checkout.map_or("agent", |checkout| &checkout.agent);
    let author = checkout.and_then(|checkout| checkout.author.clone());
    let author = author.unwrap_or_else(|| {
        [
            format!("{agent} (agent)"),
            format!("{agent}@agentlab.invalid"),
        ]
    });
    let [name, email] = author.map(serde_json::Value::from);
    let git_dir = Path::new(REPO_DIR).join(".git");
    for folder in ["objects/pack", "refs/heads", "hooks"] {
        std::fs::create_dir_all(git_dir.join(folder))?;
    }
    if !git_dir.join("HEAD").exists() {
        let branch = checkout.map_or("unborn", |checkout| &checkout.branch);
        files::write(&git_dir.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
    }
    // Line endings and encodings follow the repo's attributes, as in a person's checkout. A filter is a
    // program, such as Git LFS, that needs a network or a key.
    files::write(&git_dir.join("info/attributes"), "* -filter\n")?;
    let config = format!(
        "[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tlogAllRefUpdates = true\n\
         [gc]\n\tauto = 0\n\
         [user]\n\tname = {name}\n\temail = {email}\n"
    );
    files::write(&git_dir.join("config"), &config)
}
