//! Keeps a process, and all that it starts, out of the folder that holds a subscription's login.
//!
//! Landlock judges the file that a path ends at, so a link or a path through `/proc` changes
//! nothing. It also stops a confined process from reading the memory or the environment of one that
//! is less confined.

use std::path::Path;

#[cfg(target_os = "linux")]
pub use self::linux::restrict;

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// A vendor's CLI, which has this folder in the login's home for its own.
    Cli(&'a Path),
    /// What a CLI starts. It can read the folders within the CLI's own, such as its skills.
    Command,
    /// Anything else.
    Outsider,
}

#[cfg(not(target_os = "linux"))]
pub fn restrict(_: Role<'_>) -> anyhow::Result<()> {
    anyhow::bail!(crate::protocol::login::NO_LANDLOCK)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};

    use anyhow::{Context, Result};
    use landlock::{
        ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
        RulesetAttr, RulesetCreatedAttr,
    };
    use rustix::fs::{Mode, OFlags};

    use super::Role;
    use crate::files;
    use crate::protocol::LOGIN_HOME;
    use crate::protocol::login::NO_LANDLOCK;

    /// A path, and what may be done with all that is under it.
    type Rule = (PathBuf, BitFlags<AccessFs>);

    /// Confines the calling thread, and so the processes that it starts afterwards.
    pub fn restrict(role: Role<'_>) -> Result<()> {
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(required_access())
            .ok()
            .context(NO_LANDLOCK)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::Truncate)?
            .create()?;
        for (path, access) in rules(role) {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let Ok(descriptor) = rustix::fs::open(&path, flags, Mode::empty()) else {
                continue;
            };
            let file = File::from(descriptor);
            // A rule for a file holds for each of its names, and another name could be the login's.
            let metadata = file.metadata()?;
            if metadata.is_dir() || (metadata.is_file() && metadata.nlink() == 1) {
                ruleset = ruleset.add_rule(PathBeneath::new(file, access))?;
            }
        }
        ruleset.restrict_self()?;
        Ok(())
    }

    /// Under the first version of Landlock no file could be moved from one folder to another.
    fn required_access() -> BitFlags<AccessFs> {
        AccessFs::from_all(ABI::V2) & !AccessFs::ReadDir
    }

    fn rules(role: Role<'_>) -> Vec<Rule> {
        let full_access = required_access() | AccessFs::Truncate;
        let mut rules = Vec::new();
        for path in paths_outside_login() {
            rules.push((path, full_access));
        }
        match role {
            Role::Cli(folder) => {
                // Codex puts a folder in here first on its PATH, where its patch tool could leave a
                // shell.
                rules.push((folder.into(), full_access & !AccessFs::Execute));
                // Claude Code locks its folder by making another beside it.
                rules.push((LOGIN_HOME.into(), AccessFs::MakeDir | AccessFs::RemoveDir));
            }
            Role::Command => {
                let cli_folders = subfolders(Path::new(LOGIN_HOME));
                for folder in cli_folders.iter().flat_map(|folder| subfolders(folder)) {
                    // Claude Code has a shell write its snapshots.
                    let access = if folder.ends_with("shell-snapshots") {
                        full_access
                    } else {
                        AccessFs::ReadFile | AccessFs::Execute
                    };
                    rules.push((folder, access));
                }
            }
            Role::Outsider => {}
        }
        rules
    }

    /// Landlock can only allow, so everything else is listed: all that is beside the login's home,
    /// or beside a folder above it.
    fn paths_outside_login() -> Vec<PathBuf> {
        let home = Path::new(LOGIN_HOME);
        home.ancestors()
            .skip(1)
            .flat_map(files::readable_entries)
            .map(|entry| entry.path())
            .filter(|path| !home.starts_with(path))
            .collect()
    }

    fn subfolders(folder: &Path) -> Vec<PathBuf> {
        files::readable_entries(folder)
            .map(|entry| entry.path())
            .filter(|path| files::is_folder(path))
            .collect()
    }
}
