//! Shows that some process on this machine is still using a scratch workspace.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;

use super::StateDir;
use super::state_dir::is_locked;

pub struct ScratchLock {
    path: PathBuf,
    _file: File,
}

impl StateDir {
    pub fn lock_scratch(&self, name: &str) -> Result<ScratchLock> {
        self.create()?;
        let path = self.folder.join(name);
        let file = File::create(&path)?;
        file.lock()?;
        Ok(ScratchLock { path, _file: file })
    }

    pub fn is_scratch_in_use(&self, name: &str) -> bool {
        is_locked(&self.folder.join(name))
    }
}

impl Drop for ScratchLock {
    fn drop(&mut self) {
        // One that is left is no longer locked.
        let _ = fs::remove_file(&self.path);
    }
}
