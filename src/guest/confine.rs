//! Keeps a process, and all that it starts, out of the folder that holds a subscription's login.
//!
//! Landlock judges the file that a path ends at, so a link or a path through `/proc` changes nothing. It also
//! stops a confined process from reading the memory or the environment of one that is less confined.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::protocol::LOGIN_HOME;

pub enum Role<'a> {
    /// A vendor's CLI, which has this folder in the login's home for its own.
    Cli(&'a Path),
    /// What a CLI starts. It can read the folders within the CLI's own, such as its skills.
    Command,
    /// Anything else.
    Outsider,
}

/// Confines the calling thread, and so the processes that it starts afterwards.
#[cfg(target_os = "linux")]
pub fn restrict(role: &Role<'_>) -> Result<()> {
    use std::os::unix::fs::MetadataExt;

    use anyhow::Context;
    use landlock::{
        ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
        RulesetCreatedAttr,
    };
    use rustix::fs::{Mode, OFlags};

    // Under the first version of Landlock no file could be moved from one folder to another.
    let required = AccessFs::from_all(ABI::V2) & !AccessFs::ReadDir;
    let all = required | AccessFs::Truncate;
    let mut rules: Vec<_> = beside_the_login()
        .into_iter()
        .map(|path| (path, all))
        .collect();
    match role {
        Role::Cli(folder) => {
            // Codex puts a folder in here first on its PATH, where its patch tool could leave a shell.
            rules.push((folder.into(), all & !AccessFs::Execute));
            // Claude Code locks its folder by making another beside it.
            rules.push((LOGIN_HOME.into(), AccessFs::MakeDir | AccessFs::RemoveDir));
        }
        Role::Command => {
            for folder in folders_in(Path::new(LOGIN_HOME))
                .iter()
                .flat_map(|folder| folders_in(folder))
            {
                // Claude Code has a shell write these.
                let is_writable = folder.ends_with("shell-snapshots");
                rules.push((
                    folder,
                    if is_writable {
                        all
                    } else {
                        AccessFs::ReadFile | AccessFs::Execute
                    },
                ));
            }
        }
        Role::Outsider => {}
    }

    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(required)
        .ok()
        .context(crate::protocol::login::NO_LANDLOCK)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::Truncate)?
        .create()?;
    for (path, access) in rules {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(place) = rustix::fs::open(&path, flags, Mode::empty()).map(fs::File::from) else {
            continue;
        };
        // A rule for a file holds for each of its names, and another name could be the login's.
        let found = place.metadata()?;
        if found.is_dir() || found.is_file() && found.nlink() == 1 {
            ruleset = ruleset.add_rule(PathBeneath::new(place, access))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub fn restrict(_: &Role<'_>) -> Result<()> {
    anyhow::bail!(crate::protocol::login::NO_LANDLOCK)
}

/// Landlock can only allow, so everything else is listed: all that is beside the login's home or a folder above it.
fn beside_the_login() -> Vec<PathBuf> {
    let home = Path::new(LOGIN_HOME);
    home.ancestors()
        .skip(1)
        .flat_map(entries)
        .filter(|path| !home.starts_with(path))
        .collect()
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .filter(|path| fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()))
        .collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
