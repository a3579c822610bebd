//! Agentlab's lock on trunk, and git's locks on refs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Repo;

/// A git that is alive holds the lock of a ref only for an instant.
const MAX_LOCK_AGE: Duration = Duration::from_secs(2);

impl Repo {
    /// Waits until no other agentlab command is writing trunk, and keeps the others waiting until
    /// the result is dropped.
    pub fn take_turn(&self) -> Result<File> {
        let folder = File::open(&self.git_dir)?;
        folder.lock()?;
        Ok(folder)
    }

    /// Removes the locks that a crash has left on the refs that the daemon moves. Git would refuse
    /// to move those refs for ever.
    pub fn break_stale_locks(&self) -> Result<()> {
        let refs = self.git_dir.join("refs");
        let mut folders = vec![
            refs.join("heads/agent"),
            refs.join("heads/agentlab"),
            refs.join("agentlab"),
        ];
        if let Some(upstream) = &self.upstream {
            folders.push(refs.join("remotes").join(&upstream.remote));
        }
        let locks = find_locks(folders);
        if locks.is_empty() {
            return Ok(());
        }
        std::thread::sleep(MAX_LOCK_AGE);
        for lock in locks {
            if lock.exists() {
                fs::remove_file(lock)?;
            }
        }
        Ok(())
    }
}

fn find_locks(mut pending: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut locks = Vec::new();
    while let Some(folder) = pending.pop() {
        let Ok(entries) = fs::read_dir(folder) else {
            continue;
        };
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension() == Some("lock".as_ref()) {
                locks.push(path);
            } else {
                pending.push(path);
            }
        }
    }
    locks
}
