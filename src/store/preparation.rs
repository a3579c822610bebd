//! The agents whose workspaces the daemon is preparing. Each has a locked file, so that none
//! outlasts the daemon, and so that the ledger gets no commit for it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;

use super::StateDir;
use super::state_dir::is_locked;
use crate::model::names::Name;

/// The agent's workspace is being prepared until this is dropped.
pub struct Preparation {
    file: File,
    path: PathBuf,
}

impl StateDir {
    /// It fails if the agent has another.
    pub fn note_preparation(&self, agent: &Name) -> Result<Preparation> {
        fs::create_dir_all(self.preparations_folder())?;
        let path = self.preparations_folder().join(&**agent);
        let file = File::create(&path)?;
        file.try_lock()?;
        Ok(Preparation { file, path })
    }

    pub fn agents_in_preparation(&self) -> BTreeSet<Name> {
        let entries = fs::read_dir(self.preparations_folder());
        let mut agents = BTreeSet::new();
        for entry in entries.into_iter().flatten().flatten() {
            if is_locked(&entry.path())
                && let Ok(agent) = entry.file_name().to_string_lossy().parse()
            {
                agents.insert(agent);
            }
        }
        agents
    }

    fn preparations_folder(&self) -> PathBuf {
        self.folder.join("preparing")
    }
}

impl Drop for Preparation {
    fn drop(&mut self) {
        // Errors are ignored: closing the file ends the preparation in any case.
        let _ = fs::remove_file(&self.path);
        let _ = self.file.unlock();
    }
}
