//! Prepares an image while it is being built. The guest does this itself so that the image needs no tools.

use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::Path;

use anyhow::Result;

use crate::clone::OWN_DIR;
use crate::protocol::login::SHIM_DIR;
use crate::protocol::{KEPT_DIR, REPO_DIR, USER_HOME};
use crate::{files, login};

/// Root's, on a read-only system, and in the places where each CLI puts them above a user's or a repo's.
const GUARD_SETTINGS: [(&str, &str); 3] = [
    (
        "/etc/claude-code/managed-settings.json",
        include_str!("../../hooks/claude.json"),
    ),
    (
        "/etc/codex/requirements.toml",
        include_str!("../../hooks/codex.toml"),
    ),
    (
        "/etc/gemini-cli/settings.json",
        include_str!("../../hooks/gemini.json"),
    ),
];

pub fn run(uid: u32, gid: u32) -> Result<()> {
    // A new volume takes its owners from the image. `/workspace` itself stays root's, so that an agent
    // cannot leave a file above the clone, where the next run's CLI would look for instructions.
    files::remove(Path::new("/workspace"))?;
    for folder in [REPO_DIR, OWN_DIR, KEPT_DIR, USER_HOME] {
        fs::create_dir_all(folder)?;
        chown(folder, Some(uid), Some(gid))?;
    }
    let command = Path::new("/usr/local/bin/agentlab");
    files::remove(command)?;
    symlink("agentlab-guest", command)?;
    for (path, settings) in GUARD_SETTINGS {
        files::write(Path::new(path), settings)?;
    }
    login::install_shims()?;
    // ssh and others refuse to run as a user who has no name. Codex runs its commands in the user's shell.
    add_entry(
        "/etc/passwd",
        uid,
        &format!("agent:x:{uid}:{gid}::{USER_HOME}:{SHIM_DIR}/sh\n"),
    )?;
    add_entry("/etc/group", gid, &format!("agent:x:{gid}:\n"))
}

/// Replaces whoever had the id, so that the home folder is the same in every image.
fn add_entry(path: &str, id: u32, entry: &str) -> Result<()> {
    let (text, id) = (fs::read_to_string(path).unwrap_or_default(), id.to_string());
    let others = text.lines().filter(|line| {
        !line.starts_with("agent:") && (id == "0" || line.split(':').nth(2) != Some(&id))
    });
    let others: String = others.map(|line| format!("{line}\n")).collect();
    files::write(Path::new(path), format!("{entry}{others}"))
}
