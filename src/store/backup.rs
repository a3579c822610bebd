//! What a backup takes from the state folder, and how it is put back.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::StateDir;
use super::repo_link::REPO_PATH_FILE;

pub const DATABASE_FILE: &str = "state.db";
const PRIVATE: u32 = 0o700;

/// Caches, and what is true only of this machine's processes and containers.
const LEFT_OUT: [&str; 7] = [
    "bell",
    "draining",
    "leases",
    "lock",
    "preparing",
    "workspaces",
    REPO_PATH_FILE,
];

impl StateDir {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A temporary folder that only this user can open, on the state folder's disk.
    pub fn private_scratch(&self) -> Result<TempDir> {
        let mut root = DirBuilder::new();
        root.recursive(true).mode(PRIVATE).create(self.root())?;
        let mut scratch = tempfile::Builder::new();
        scratch.permissions(Permissions::from_mode(PRIVATE));
        Ok(scratch.tempdir_in(self.root())?)
    }

    /// Writes the database as of one moment, while others may be using it.
    pub fn copy_database(&self, to: &Path) -> Result<()> {
        let database = self.database()?.context("there is no database")?;
        let path = to
            .to_str()
            .context("the temporary folder's path is not UTF-8")?;
        database.execute("VACUUM INTO ?", [path])?;
        Ok(())
    }

    /// The files and folders to back up besides the database, by their names in the state folder.
    pub fn names_to_back_up(&self) -> Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            let text = name.to_string_lossy();
            // SQLite keeps other files beside a database, whose names begin with its name.
            let is_database = text.starts_with(DATABASE_FILE) || text.starts_with("index.db");
            if !is_database && !LEFT_OUT.contains(&&*text) {
                names.push(name.into());
            }
        }
        Ok(names)
    }

    /// Makes `unpacked`, which is on the same disk, the state folder.
    pub fn put_in_place(&self, unpacked: &Path) -> Result<()> {
        fs::set_permissions(unpacked, Permissions::from_mode(PRIVATE))?;
        fs::rename(unpacked, &self.folder)?;
        self.link_to_repo();
        Ok(())
    }
}
