//! Git's own config.

use std::path::Path;

use anyhow::Result;

use super::Repo;
use super::program::{git, run};

impl Repo {
    /// A setting as the git program sees it, with every included file.
    pub fn setting(&self, key: &str) -> Option<String> {
        read(&self.folder, key)
    }

    /// Changes a setting of this repo only.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        run(git(&self.folder).args(["config", "--local", key, value]))?;
        Ok(())
    }

    /// Whether git knows whose name to put on a commit.
    pub fn has_identity(&self) -> bool {
        run(git(&self.folder).args(["var", "GIT_COMMITTER_IDENT"])).is_ok()
    }

    pub fn has_own_hooks_folder(&self) -> bool {
        let config = self.git.config();
        config.is_ok_and(|config| config.get_path("core.hooksPath").is_ok())
    }
}

pub(super) fn read(folder: &Path, key: &str) -> Option<String> {
    run(git(folder).args(["config", "--get", key])).ok()
}
