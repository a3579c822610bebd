//! Prepares an image while it is being built. The guest does this, so that the image needs no
//! tools.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use anyhow::{Result, bail};

use crate::paths::GUEST_DIR;
use crate::protocol::image::{FOLDERS_DIR, Lacks};
use crate::protocol::login::SHIM_DIR;
use crate::protocol::pod::CLOSED_DIR;
use crate::protocol::{KEPT_DIR, REPO_DIR, USER_HOME};
use crate::{files, kits, login};

/// The settings that make each CLI call the guard and fetch notes. Root owns these files, the system
/// is read-only, and each CLI ranks them above a user's or a repo's settings.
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

/// `supposed` is what the host has written in the image's label.
pub fn run(uid: u32, gid: u32, supposed: Lacks) -> Result<()> {
    let lacks = kits::find_lacks();
    if lacks != supposed {
        // The host reads this line, and builds the layer again with the right label.
        writeln!(io::stdout(), "{}", serde_json::to_string(&lacks)?)?;
        bail!("the image's label does not say what it lacks");
    }

    remove_workspace_folder()?;
    make_folders(Path::new("/"), uid, gid)?;
    make_folders(Path::new(FOLDERS_DIR), uid, gid)?;
    fs::create_dir_all(CLOSED_DIR)?;
    fs::set_permissions(CLOSED_DIR, Permissions::from_mode(0o700))?;
    let command = Path::new("/usr/local/bin/agentlab");
    files::remove(command)?;
    symlink("agentlab-guest", command)?;
    for (path, settings) in GUARD_SETTINGS {
        files::write(Path::new(path), settings)?;
    }
    login::shims::install()?;
    // ssh and others refuse to run as a user who has no name. Codex runs commands in the user's
    // shell.
    let user = format!("agent:x:{uid}:{gid}::{USER_HOME}:{SHIM_DIR}/sh");
    add_account("/etc/passwd", uid, &user)?;
    add_account("/etc/group", gid, &format!("agent:x:{gid}:"))
}

/// If the image has a `VOLUME` there, that is mounted during the build and cannot be removed.
fn remove_workspace_folder() -> Result<()> {
    let Err(error) = files::remove(Path::new("/workspace")) else {
        return Ok(());
    };
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::ResourceBusy) => Ok(()),
        _ => Err(error),
    }
}

/// A new volume takes its owners from the image. `/workspace` itself stays root's, so that an agent
/// cannot leave a file above the clone, where the next run's CLI would look for instructions.
pub fn make_folders(root: &Path, uid: u32, gid: u32) -> Result<()> {
    for folder in [REPO_DIR, GUEST_DIR, KEPT_DIR, USER_HOME] {
        let path = root.join(folder.trim_start_matches('/'));
        fs::create_dir_all(&path)?;
        chown(&path, Some(uid), Some(gid))?;
    }
    Ok(())
}

/// Replaces whoever had the id, but for root, so that the home folder is the same in every image.
fn add_account(path: &str, id: u32, new_line: &str) -> Result<()> {
    let id = id.to_string();
    let mut text = format!("{new_line}\n");
    for line in fs::read_to_string(path).unwrap_or_default().lines() {
        let has_the_id = id != "0" && line.split(':').nth(2) == Some(&id);
        if !has_the_id && !line.starts_with("agent:") {
            text += line;
            text.push('\n');
        }
    }
    files::write(Path::new(path), text)
}
