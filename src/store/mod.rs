//! What only this machine may vouch for: the pin, the execution journal, the spend meter, secrets and logs.

pub mod access;
mod chats;
mod database;
pub mod lease;
pub mod log;
pub mod mask;
mod queues;
pub mod secrets;
pub mod vault;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
pub use database::{Database, Journal, Pin};
pub use queues::OpenRequest;

use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::model::names::{Sha, TaskId, slug};
use crate::model::progress::execution_id;

/// One control repo's folder under `AGENTLAB_HOME`.
#[derive(Debug, Clone)]
pub struct StateDir {
    /// The repo folder's name and a short id of its path. Containers and volumes are named after it.
    pub repo_id: String,
    folder: PathBuf,
}

/// Held for as long as a daemon runs. The operating system releases it however the daemon ends.
pub struct Lock(#[expect(dead_code, reason = "closing the file is what unlocks it")] File);

impl StateDir {
    pub fn of(repo_name: &str, git_dir: &Path) -> Result<Self> {
        let named = std::env::var_os("AGENTLAB_HOME")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let state = named
            .or_else(|| {
                Some(
                    dirs::state_dir()
                        .or_else(dirs::data_local_dir)?
                        .join("agentlab"),
                )
            })
            .ok_or_else(|| {
                problem(
                    "this user has no home folder for agentlab's state",
                    "set AGENTLAB_HOME",
                )
            })?;
        let name: String = slug(repo_name)
            .replace(['.', '_'], "-")
            .chars()
            .take(30)
            .collect();
        let id = &text::digest([git_dir.as_os_str().as_encoded_bytes()])[..6];
        let repo_id = format!("{}-{id}", name.trim_matches('-'))
            .trim_start_matches('-')
            .to_owned();
        Ok(Self {
            folder: std::path::absolute(state)?.join(&repo_id),
            repo_id,
        })
    }

    /// `None` until something has been stored: reading a repo leaves nothing on the machine.
    pub fn database(&self) -> Result<Option<Database>> {
        let path = self.folder.join("state.db");
        path.exists().then(|| Database::open(&path)).transpose()
    }

    pub fn create_database(&self) -> Result<Database> {
        self.create()?;
        Database::open(&self.folder.join("state.db"))
    }

    pub fn lock(&self) -> Result<Lock> {
        self.create()?;
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("lock"))?;
        // `daemon_is_running` holds the lock for an instant.
        for _ in 0..20 {
            if file.try_lock().is_ok() {
                file.set_len(0)?;
                std::io::Write::write_all(&mut file, std::process::id().to_string().as_bytes())?;
                return Ok(Lock(file));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let pid = text::short(
            &fs::read_to_string(self.folder.join("lock")).unwrap_or_default(),
            10,
        );
        refuse!(
            "`agentlab up` is already running for this repo",
            "to stop it, press Ctrl-C there or run `kill {pid}`"
        )
    }

    pub fn daemon_is_running(&self) -> bool {
        File::open(self.folder.join("lock")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// The daemon watches this file for changes that git does not show.
    pub fn bell(&self) -> PathBuf {
        self.folder.join("bell")
    }

    pub fn ring(&self) -> Result<()> {
        Ok(fs::write(self.bell(), "\n")?)
    }

    /// The run's briefing is beside it.
    pub fn run_log(&self, task: &str, run: usize, is_opinion: bool) -> PathBuf {
        self.folder.join(format!(
            "logs/tasks/{task}/{}{run}.jsonl",
            if is_opinion { "opinion-" } else { "" }
        ))
    }

    pub fn execution_log(&self, approval: Sha, runs: &str) -> PathBuf {
        self.folder.join(format!(
            "logs/executions/{}.jsonl",
            execution_id(approval, runs)
        ))
    }

    /// `AGENTLAB_HOME` itself.
    pub fn root(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    pub fn output(&self, task: &str) -> PathBuf {
        self.folder.join(format!("output/{task}"))
    }

    /// Tells the daemon that a key or a login which was refused may now be good.
    pub fn note_new_credentials(&self) -> Result<()> {
        self.create()?;
        fs::write(
            self.folder.join("credentials-changed"),
            crate::base::clock::now().to_string(),
        )?;
        self.ring()
    }

    pub fn credentials_changed_at(&self) -> Option<jiff::Timestamp> {
        fs::read_to_string(self.folder.join("credentials-changed"))
            .ok()?
            .parse()
            .ok()
    }

    fn create(&self) -> Result<()> {
        // Logs hold whatever agents and plans printed.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .with_context(|| {
                format!(
                    "cannot create {}; set AGENTLAB_HOME to a folder that you can write",
                    self.folder.display()
                )
            })
    }
}

/// The folder of a task's logs, and of its output. A task that has a deleted one's id gets its own.
pub fn task_folder(task: &TaskId, generation: usize) -> String {
    match generation {
        0 => task.to_string(),
        _ => format!("{task}@{}", generation + 1),
    }
}
