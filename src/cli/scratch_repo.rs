//! A temporary control repo, on which the real commands are run as separate processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::git::Repo;

pub struct ScratchRepo {
    pub folder: PathBuf,
    /// What the commands are given as `AGENTLAB_HOME`.
    pub state: PathBuf,
}

impl ScratchRepo {
    pub fn create(parent: &Path, name: &str) -> Result<Self> {
        let folder = parent.join(name);
        fs::create_dir(&folder)?;
        let repo = Repo::init(&folder)?;
        repo.set("user.name", name)?;
        repo.set("user.email", &format!("{name}@localhost"))?;
        Ok(Self {
            folder,
            state: parent.join("state"),
        })
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(fs::write(path, text)?)
    }

    pub fn commit_all(&self, subject: &str) -> Result<()> {
        self.output_of(&["git", "add", "."])?;
        self.output_of(&["git", "commit", "--message", subject])?;
        Ok(())
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn output_of(&self, argv: &[&str]) -> Result<Vec<u8>> {
        let output = self.command(argv)?.output()?;
        ensure!(
            output.status.success(),
            "`{}` failed in the scratch repo: {}",
            argv.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }

    pub fn remove_containers(&self) -> Result<()> {
        let mut down = self.command(&["agentlab", "down", "--volumes"])?;
        // It prints its own errors, which must not hide those of the work that came before.
        down.stdout(Stdio::null()).status()?;
        Ok(())
    }

    pub fn command(&self, argv: &[&str]) -> Result<Command> {
        let program = match argv[0] {
            "agentlab" => std::env::current_exe()?,
            other => other.into(),
        };
        #[expect(
            clippy::disallowed_methods,
            reason = "it runs what a person would type"
        )]
        let mut command = Command::new(program);
        // The person's own state, root and signing settings play no part.
        command
            .args(&argv[1..])
            .current_dir(&self.folder)
            .env("AGENTLAB_HOME", &self.state)
            .env_remove("AGENTLAB_ROOT")
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        Ok(command)
    }
}
