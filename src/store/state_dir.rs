//! The folder in which this machine keeps its state for one control repo.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::DATABASE_FILE;
use super::database::{ConnectionPool, Database};
use super::repo_link;
use crate::base::problem::refuse;
use crate::base::{clock, text};
use crate::model::names::{Sha, TaskId};
use crate::model::progress::execution_id;

const LOCK_FILE: &str = "lock";
const DRAINING_FILE: &str = "draining";
const CREDENTIALS_CHANGED_FILE: &str = "credentials-changed";

/// One control repo's folder under `AGENTLAB_HOME`. Its clones share the database's connections.
#[derive(Debug, Clone)]
pub struct StateDir {
    /// The name that the repo's folder first had, and a short id of this clone. Containers and
    /// volumes are named after it.
    pub repo_id: String,
    pub(super) folder: PathBuf,
    pub(super) git_dir: Option<PathBuf>,
    connections: Arc<ConnectionPool>,
}

/// Held for as long as a daemon runs. The operating system releases it however the daemon ends.
pub struct Lock(#[expect(dead_code, reason = "closing the file is what unlocks it")] File);

impl StateDir {
    pub fn of(repo_name: &str, git_dir: &Path) -> Result<Self> {
        let home = agentlab_home()?;
        let id = repo_link::find_id(&home, repo_name, git_dir);
        let state_dir = Self {
            git_dir: Some(git_dir.into()),
            ..Self::under(&home, id)
        };
        if state_dir.folder.exists() {
            state_dir.link_to_repo();
        }
        Ok(state_dir)
    }

    /// As [`Self::of`], with `root` in place of `AGENTLAB_HOME`.
    pub fn under(root: &Path, repo_id: String) -> Self {
        let folder = root.join(&repo_id);
        Self {
            connections: ConnectionPool::new(folder.join(DATABASE_FILE)),
            repo_id,
            folder,
            git_dir: None,
        }
    }

    /// `AGENTLAB_HOME` itself.
    pub fn root(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// Returns `None` until something has been stored, so that reading a repo leaves nothing on the
    /// machine.
    pub fn database(&self) -> Result<Option<Database>> {
        if !self.connections.path().exists() {
            return Ok(None);
        }
        Ok(Some(self.connections.connect()?))
    }

    /// Returns the database, after creating it if there is none.
    pub fn create_database(&self) -> Result<Database> {
        self.create()?;
        self.connections.connect()
    }

    /// An id that every machine has for this control repo: the start of its root of trust.
    pub fn shared_id(&self) -> Result<String> {
        let pin = self
            .database()?
            .map(|database| database.pin())
            .transpose()?;
        let pin = pin
            .flatten()
            .context("this machine has no root of trust; run `agentlab trust`")?;
        Ok(pin.root.short().to_string())
    }

    /// Makes this process the repo's only daemon.
    pub fn lock(&self) -> Result<Lock> {
        self.create()?;
        let path = self.folder.join(LOCK_FILE);
        let mut file = File::options().create(true).append(true).open(&path)?;
        if !lock_unless_held(&file) {
            let pid = text::short(&fs::read_to_string(&path).unwrap_or_default(), 10);
            refuse!(
                Conflict,
                "`agentlab up` is already running for this repo",
                "to stop it, press Ctrl-C there or run `kill {pid}`"
            );
        }
        // A request to drain was for the daemon before this one. There is usually none.
        let _ = fs::remove_file(self.folder.join(DRAINING_FILE));
        file.set_len(0)?;
        file.write_all(std::process::id().to_string().as_bytes())?;
        Ok(Lock(file))
    }

    pub fn daemon_is_running(&self) -> bool {
        is_locked(&self.folder.join(LOCK_FILE))
    }

    /// Asks the daemon that is running to start nothing new, and to stop when its work has ended.
    pub fn request_drain(&self) -> Result<()> {
        fs::write(self.folder.join(DRAINING_FILE), "")?;
        self.wake_daemon()
    }

    pub fn is_draining(&self) -> bool {
        self.folder.join(DRAINING_FILE).exists()
    }

    /// The task index, which is only a cache.
    pub fn index_path(&self) -> PathBuf {
        self.folder.join("index.db")
    }

    /// The ids of the tasks that have any logs here.
    pub fn tasks_with_logs(&self) -> HashSet<String> {
        let folders = fs::read_dir(self.folder.join("logs/tasks"));
        let mut ids = HashSet::new();
        for folder in folders.into_iter().flatten().flatten() {
            if fs::read_dir(folder.path()).is_ok_and(|mut files| files.next().is_some()) {
                let name = folder.file_name().to_string_lossy().into_owned();
                // `task_folder` puts a generation after an `@`.
                ids.insert(name.split('@').next().unwrap_or_default().into());
            }
        }
        ids
    }

    /// The daemon watches this file for changes that git does not show.
    pub fn wakeup_file(&self) -> PathBuf {
        self.folder.join("bell")
    }

    /// Wakes the daemon, if one is running.
    pub fn wake_daemon(&self) -> Result<()> {
        Ok(fs::write(self.wakeup_file(), "\n")?)
    }

    /// The path of a run's log. The run's briefing is beside it.
    pub fn run_log(&self, task: &str, run: usize, is_opinion: bool) -> PathBuf {
        let prefix = if is_opinion { "opinion-" } else { "" };
        self.folder
            .join(format!("logs/tasks/{task}/{prefix}{run}.jsonl"))
    }

    pub fn execution_log(&self, approval: Sha, runs: &str) -> PathBuf {
        let id = execution_id(approval, runs);
        self.folder.join(format!("logs/executions/{id}.jsonl"))
    }

    /// Has the digests of what a workspace was sent, from one of its containers to the next.
    pub fn workspace_memory(&self, workspace: &str) -> PathBuf {
        self.folder.join(format!("workspaces/{workspace}.json"))
    }

    /// The folder for the files that a task's runs put out.
    pub fn output(&self, task: &str) -> PathBuf {
        self.folder.join(format!("output/{task}"))
    }

    /// Tells the daemon that a key or a login which was refused may now be good.
    pub fn note_new_credentials(&self) -> Result<()> {
        self.create()?;
        let path = self.folder.join(CREDENTIALS_CHANGED_FILE);
        fs::write(path, clock::now().to_string())?;
        self.wake_daemon()
    }

    pub fn credentials_changed_at(&self) -> Option<Timestamp> {
        let time = fs::read_to_string(self.folder.join(CREDENTIALS_CHANGED_FILE)).ok()?;
        time.parse().ok()
    }

    pub(super) fn create(&self) -> Result<()> {
        if self.folder.is_dir() {
            return Ok(());
        }
        // The folder is private because logs hold whatever agents and plans printed.
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder);
        created.with_context(|| {
            let folder = self.folder.display();
            format!("cannot create {folder}; set AGENTLAB_HOME to a folder that you can write")
        })?;
        self.link_to_repo();
        Ok(())
    }
}

fn agentlab_home() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("AGENTLAB_HOME")
        && !path.is_empty()
    {
        return Ok(std::path::absolute(path)?);
    }
    let Some(user_state) = dirs::state_dir().or_else(dirs::data_local_dir) else {
        refuse!(
            "this user has no home folder for agentlab's state",
            "set AGENTLAB_HOME"
        );
    };
    Ok(std::path::absolute(user_state.join("agentlab"))?)
}

/// Whether some process holds an exclusive lock on this file or folder.
pub(super) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Takes an exclusive lock, and returns whether it did. It tries for a moment, because
/// [`is_locked`] holds a shared lock for an instant.
pub(super) fn lock_unless_held(file: &File) -> bool {
    for _ in 0..20 {
        if file.try_lock().is_ok() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    false
}

/// The name of the folders for a task's logs and output. A task that reuses a deleted task's id
/// gets folders of its own.
pub fn task_folder(task: &TaskId, generation: usize) -> String {
    match generation {
        0 => task.to_string(),
        _ => format!("{task}@{}", generation + 1),
    }
}
