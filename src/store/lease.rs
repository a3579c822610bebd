//! A person's hold on a workspace. It is a locked file, so it ends however their command does.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::base::problem::refuse;
use crate::model::names::{Name, TaskId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub agent: Name,
    pub seat: usize,
    pub since: Timestamp,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Look,
    /// The command opens the pipe itself, so the daemon must close its own.
    Pipe,
    /// The daemon starts a run for the person to work in.
    Work(Session),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub task: TaskId,
    /// `None`: the agent's own CLI.
    pub command: Option<Vec<String>>,
    /// The name and the email for the commits.
    pub author: [String; 2],
}

pub struct Held {
    file: File,
    path: PathBuf,
    home: StateDir,
}

impl StateDir {
    /// Any number of people can look at once. Whoever does more is alone.
    pub fn lease(&self, lease: &Lease) -> Result<Held> {
        self.create()?;
        fs::create_dir_all(self.leases_folder())?;
        let turn = File::open(self.leases_folder())?;
        turn.lock()?;
        let agent = &lease.agent;
        if lease.purpose != Purpose::Look
            && self
                .leases()
                .iter()
                .any(|other| (&other.agent, other.seat) == (agent, lease.seat))
        {
            refuse!(
                "somebody is already attached to {agent}'s workspace",
                "leave that shell first"
            );
        }
        // A command that was killed leaves its file, for a later one with its pid.
        let path = self.leases_folder().join(std::process::id().to_string());
        let mut file = File::options().create(true).append(true).open(&path)?;
        file.lock()?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(lease)?)?;
        self.ring()?;
        Ok(Held {
            file,
            path,
            home: self.clone(),
        })
    }

    pub fn leases(&self) -> Vec<Lease> {
        let files = fs::read_dir(self.leases_folder())
            .into_iter()
            .flatten()
            .flatten();
        let held = files
            .filter_map(|entry| File::open(entry.path()).ok())
            .filter(|file| file.try_lock_shared().is_err());
        held.filter_map(|file| serde_json::from_reader(std::io::BufReader::new(file)).ok())
            .collect()
    }

    fn leases_folder(&self) -> PathBuf {
        self.folder.join("leases")
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = (
            fs::remove_file(&self.path),
            self.file.unlock(),
            self.home.ring(),
        );
    }
}
