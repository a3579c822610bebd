//! A person's hold on a workspace. It is a locked file, so it ends however their command does.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::base::problem::refuse;
use crate::model::names::{Name, TaskId};
use crate::model::project::ProjectId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub agent: Name,
    #[serde(rename = "seat")]
    pub workspace: usize,
    /// The project whose workspace it is, unless it is the control repo's.
    #[serde(default)]
    pub project: Option<ProjectId>,
    pub since: Timestamp,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The person only looks around, so others can too.
    Look,
    /// The command opens the pipe itself, so the daemon must close its own.
    Pipe,
    /// The daemon starts a run for the person to work in.
    Work(Session),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub task: TaskId,
    /// With no command, the agent's own CLI is started.
    pub command: Option<Vec<String>>,
    /// The name and the email for the commits.
    pub author: [String; 2],
}

/// Ends the lease when it is dropped.
pub struct LeaseGuard {
    file: File,
    path: PathBuf,
    state_dir: StateDir,
}

impl StateDir {
    /// Takes a lease. Any number of people can look at once; whoever does more must be alone.
    pub fn lease(&self, lease: &Lease) -> Result<LeaseGuard> {
        self.create()?;
        fs::create_dir_all(self.leases_folder())?;
        let folder = File::open(self.leases_folder())?;
        folder.lock()?;
        let agent = &lease.agent;
        let is_taken = self.leases().iter().any(|other| {
            other.agent == *agent
                && other.workspace == lease.workspace
                && other.project == lease.project
        });
        if is_taken && lease.purpose != Purpose::Look {
            refuse!(
                Conflict,
                "somebody is already attached to {agent}'s workspace",
                "leave that shell first"
            );
        }
        // A command that was killed leaves its file behind, and a later one with its pid reuses it.
        let path = self.leases_folder().join(std::process::id().to_string());
        let mut file = File::options().create(true).append(true).open(&path)?;
        file.lock()?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(lease)?)?;
        self.wake_daemon()?;
        Ok(LeaseGuard {
            file,
            path,
            state_dir: self.clone(),
        })
    }

    /// Returns the leases whose commands are still running.
    pub fn leases(&self) -> Vec<Lease> {
        let Ok(entries) = fs::read_dir(self.leases_folder()) else {
            return Vec::new();
        };
        let mut leases = Vec::new();
        for entry in entries.flatten() {
            if let Ok(file) = File::open(entry.path())
                && file.try_lock_shared().is_err()
                && let Ok(lease) = serde_json::from_reader(BufReader::new(file))
            {
                leases.push(lease);
            }
        }
        leases
    }

    fn leases_folder(&self) -> PathBuf {
        self.folder.join("leases")
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        // Errors are ignored: closing the file ends the lease in any case.
        let _ = fs::remove_file(&self.path);
        let _ = self.file.unlock();
        let _ = self.state_dir.wake_daemon();
    }
}
