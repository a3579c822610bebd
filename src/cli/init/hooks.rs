//! The git hooks that `init` offers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cli::terminal::say;
use crate::git::Repo;

struct Hook {
    name: &'static str,
    script: &'static str,
}

const PRE_RECEIVE: Hook = Hook {
    name: "pre-receive",
    script: include_str!("../../../hooks/pre-receive"),
};
const PRE_COMMIT: Hook = Hook {
    name: "pre-commit",
    script: include_str!("../../../hooks/pre-commit"),
};

/// Installs pre-receive in a bare repo, and pre-commit in any other. It replaces no hook.
pub fn install(repo: &Repo) -> Result<()> {
    let Hook { name, script } = if repo.is_bare() {
        PRE_RECEIVE
    } else {
        PRE_COMMIT
    };
    let path = repo.git_dir().join("hooks").join(name);
    if fs::read(&path).is_ok_and(|found| found == script.as_bytes()) {
        say!("The {name} hook is installed.");
    } else if path.symlink_metadata().is_ok() || repo.has_own_hooks_folder() {
        say!("This repo has hooks of its own, which were left alone. Add this to its {name}:");
        say!("\n{script}");
    } else {
        create_script(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
        say!("Installed the {name} hook.");
    }
    Ok(())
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
