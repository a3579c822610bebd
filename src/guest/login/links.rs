//! Finds symbolic links through which a CLI would read its own login.
//!
//! As it starts, and so while it can still read its login, a CLI reads files such as AGENTS.md into
//! its prompt.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::files;
use crate::protocol::{LOGIN_HOME, REPO_DIR, RUN_HOME};

/// Searches the clone, the run's home, and each folder that a link in those leads to.
pub fn refuse_links_to_login() -> Result<()> {
    let mut unsearched = vec![PathBuf::from(REPO_DIR), PathBuf::from(RUN_HOME)];
    let mut known: HashSet<PathBuf> = unsearched.iter().cloned().collect();
    while let Some(folder) = unsearched.pop() {
        for link in files::links_under(&folder) {
            let target = resolve(&link);
            ensure!(
                !leads_to_login(&target),
                "{} is a link to {}, through which the CLI could read its login; remove the link",
                link.display(),
                target.display()
            );
            if target.is_dir() && !target.ancestors().any(|above| known.contains(above)) {
                known.insert(target.clone());
                unsearched.push(target);
            }
        }
    }
    Ok(())
}

fn leads_to_login(target: &Path) -> bool {
    // A process's folder in /proc leads to its environment, its memory and the whole file system.
    let is_in_proc = target.starts_with("/proc") && !target.ends_with("mounts");
    is_in_proc || target.starts_with(LOGIN_HOME) || Path::new(LOGIN_HOME).starts_with(target)
}

/// A broken link is followed as far as it goes, since it may name a file of the CLI's process,
/// which is not there yet.
fn resolve(link: &Path) -> PathBuf {
    if let Ok(target) = link.canonicalize() {
        return target;
    }
    let folder = link.parent().unwrap_or(link);
    let target = folder.join(fs::read_link(link).unwrap_or_default());
    let last_existing = target
        .ancestors()
        .find_map(|above| above.canonicalize().ok())
        .unwrap_or_default();
    // The missing part is named, so that a broken link is not taken for a link to that folder.
    last_existing.join("…")
}
