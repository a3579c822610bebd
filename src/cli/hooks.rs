//! The git hooks that `init` offers.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};

use super::terminal::say;
use crate::git::Repo;

/// pre-receive in a bare repo, and otherwise pre-commit. A hook that is there is left alone.
pub fn install(repo: &Repo) -> Result<()> {
    let (name, script) = match repo.is_bare() {
        true => ("pre-receive", include_str!("../../hooks/pre-receive")),
        false => ("pre-commit", include_str!("../../hooks/pre-commit")),
    };
    let (folder, path) = (
        repo.git_dir().join("hooks"),
        repo.git_dir().join("hooks").join(name),
    );
    if std::fs::read(&path).is_ok_and(|found| found == script.as_bytes()) {
        say!("The {name} hook is installed.");
    } else if path.symlink_metadata().is_ok() || repo.has_own_hooks_folder() {
        say!(
            "This repo has hooks of its own, which were left alone. Add this to its {name}:\n\n{script}"
        );
    } else {
        let write = || {
            std::fs::create_dir_all(folder)?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o755)
                .open(&path)?
                .write_all(script.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        say!("Installed the {name} hook.");
    }
    Ok(())
}
