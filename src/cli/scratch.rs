//! A throwaway control repo, on which the real commands are run as separate processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::git::Repo;

pub struct Scratch {
    pub repo: PathBuf,
    pub state: PathBuf,
}

impl Scratch {
    pub fn new(folder: &Path, name: &str) -> Result<Self> {
        let scratch = Self {
            repo: folder.join(name),
            state: folder.join("state"),
        };
        fs::create_dir(&scratch.repo)?;
        let repo = Repo::init(&scratch.repo)?;
        repo.set("user.name", name)?;
        repo.set("user.email", &format!("{name}@localhost"))?;
        Ok(scratch)
    }

    pub fn commit(&self, files: &[(&str, String)], subject: &str) -> Result<()> {
        for (path, text) in files {
            let path = self.repo.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, text)?;
        }
        self.quietly(&["git", "add", "."])
            .and_then(|_| self.quietly(&["git", "commit", "--message", subject]))
            .map(drop)
    }

    /// Returns what it printed.
    pub fn quietly(&self, argv: &[&str]) -> Result<Vec<u8>> {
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
        Ok(self
            .command(&["agentlab", "down", "--volumes"])?
            .stdout(Stdio::null())
            .status()
            .map(drop)?)
    }

    pub fn command(&self, argv: &[&str]) -> Result<Command> {
        #[expect(
            clippy::disallowed_methods,
            reason = "it runs what a person would type"
        )]
        let mut command = Command::new(if argv[0] == "agentlab" {
            std::env::current_exe()?
        } else {
            argv[0].into()
        });
        // The person's own state, root and signing settings play no part.
        command
            .args(&argv[1..])
            .current_dir(&self.repo)
            .env("AGENTLAB_HOME", &self.state)
            .env_remove("AGENTLAB_ROOT")
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        Ok(command)
    }
}
