//! The `git` program, run in the clone with none of the settings that an agent could have left.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};

use crate::files;
use crate::pipe::REPO_DIR;
use crate::pipe::message::Checkout;

pub async fn run(arguments: &[&str]) -> Result<String> {
    finish(start(arguments)?, arguments[0]).await
}

/// Starts git with all three of its streams piped.
pub fn start(arguments: &[&str]) -> Result<Child> {
    command(arguments).spawn().context("git could not start; a workspace's image needs git and sh")
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command
        .args(["-c", "core.hooksPath=/dev/null"])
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
    let output = git.wait_with_output().await?;
    ensure!(output.status.success(), "git {name}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// Makes the clone's `.git` a repository with agentlab's settings, whatever is or is not there.
pub fn configure(checkout: Option<&Checkout>) -> Result<()> {
    let agent = checkout.map_or("agent", |checkout| &checkout.agent);
    let author = checkout.and_then(|checkout| checkout.author.clone());
    let author = author.unwrap_or_else(|| [format!("{agent} (agent)"), format!("{agent}@agentlab.invalid")]);
    let [name, email] = author.map(serde_json::Value::from);
    let git_dir = Path::new(REPO_DIR).join(".git");
    for folder in ["objects/pack", "refs/heads", "hooks"] {
        std::fs::create_dir_all(git_dir.join(folder))?;
    }
    if !git_dir.join("HEAD").exists() {
        files::write(&git_dir.join("HEAD"), "ref: refs/heads/unborn\n")?;
    }
    // No conversion in either direction: the files are the blobs, so a fresh checkout is never dirty.
    files::write(&git_dir.join("info/attributes"), "* -text -filter -ident -working-tree-encoding\n")?;
    let config = format!(
        "[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tlogAllRefUpdates = true\n\
         [gc]\n\tauto = 0\n\
         [user]\n\tname = {name}\n\temail = {email}\n"
    );
    files::write(&git_dir.join("config"), &config)
}
