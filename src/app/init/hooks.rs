//! The git hooks that `init` offers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::git::Repo;

pub struct Hook {
    pub name: &'static str,
    pub script: &'static str,
}

const PRE_RECEIVE: Hook = Hook {
    name: "pre-receive",
    script: include_str!("../../../hooks/pre-receive"),
};
const PRE_COMMIT: Hook = Hook {
    name: "pre-commit",
    script: include_str!("../../../hooks/pre-commit"),
};

/// What came of installing a hook.
pub enum Installation {
    Installed,
    WasInstalled,
    /// The repo has hooks of its own, which are never replaced.
    LeftAlone,
}

impl Hook {
    /// The hook is pre-receive for a bare repo, and pre-commit for any other.
    pub fn for_repo(repo: &Repo) -> Self {
        if repo.is_bare() {
            PRE_RECEIVE
        } else {
            PRE_COMMIT
        }
    }

    pub fn install(&self, repo: &Repo) -> Result<Installation> {
        let path = repo.git_dir().join("hooks").join(self.name);
        if fs::read(&path).is_ok_and(|found| found == self.script.as_bytes()) {
            return Ok(Installation::WasInstalled);
        }
        if path.symlink_metadata().is_ok() || repo.has_own_hooks_folder() {
            return Ok(Installation::LeftAlone);
        }
        create_script(&path, self.script)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Installation::Installed)
    }
}

fn create_script(path: &Path, script: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o755)
        .open(path)?
        .write_all(script.as_bytes())
}
