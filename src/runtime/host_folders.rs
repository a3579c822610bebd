//! The folders of the host that an agent is given, and the check that they expose nothing else.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::BindMount;
use crate::base::problem::refuse;
use crate::protocol::{INTAKE_DIR, SCRATCH_DIR};

#[derive(Clone, Default, PartialEq)]
pub struct HostFolders {
    pub scratch: Option<String>,
    pub intake: Option<String>,
    /// It is never mounted, but the host copies a run's output there, so it is vetted too.
    pub output: Option<String>,
    pub forbidden: Vec<ForbiddenPath>,
}

/// A path that no folder given to an agent may contain.
#[derive(Clone, PartialEq)]
pub struct ForbiddenPath {
    path: PathBuf,
    /// What the path holds, for the error.
    description: String,
    allows_subfolders: bool,
}

impl HostFolders {
    /// The intake folder's real path, if all of the folders may be given to the agent.
    pub fn vetted_intake(&self) -> Result<Option<PathBuf>> {
        let mounts = self.vetted_mounts("")?;
        let intake = mounts.into_iter().find(|mount| mount.target == INTAKE_DIR);
        Ok(intake.map(|mount| mount.source.into()))
    }

    /// Links are resolved on each call, because what a folder points to can change at any time.
    pub(super) fn vetted_mounts(&self, engine_address: &str) -> Result<Vec<BindMount>> {
        let socket = engine_address
            .strip_prefix("unix://")
            .map(|path| ForbiddenPath::with_contents(path, "the engine's socket"));
        let forbidden: Vec<&ForbiddenPath> = socket.iter().chain(&self.forbidden).collect();

        if let Some(folder) = &self.output {
            vet(folder, &forbidden)?;
        }
        let mut mounts = Vec::new();
        if let Some(folder) = &self.scratch {
            mounts.push(BindMount {
                source: vet(folder, &forbidden)?,
                target: SCRATCH_DIR.into(),
                read_only: false,
            });
        }
        if let Some(folder) = &self.intake {
            mounts.push(BindMount {
                source: vet(folder, &forbidden)?,
                target: INTAKE_DIR.into(),
                read_only: true,
            });
        }
        Ok(mounts)
    }
}

/// Returns the folder's real path.
fn vet(folder: &str, forbidden: &[&ForbiddenPath]) -> Result<String> {
    let real_path = match Path::new(folder).canonicalize() {
        Ok(path) if path.is_dir() => path,
        _ => refuse!(
            "the mount {folder} is not a folder on this machine",
            "make it, or mend `mounts`"
        ),
    };
    if let Some(exposed) = forbidden.iter().find(|path| path.is_exposed_by(&real_path)) {
        let description = &exposed.description;
        refuse!(
            "the mount {folder} would open {description} to an agent",
            "give it a folder of its own"
        );
    }
    Ok(real_path.to_string_lossy().into_owned())
}

impl ForbiddenPath {
    /// Neither the path nor any folder inside it may be given to an agent.
    pub fn with_contents(path: impl AsRef<Path>, description: &str) -> Self {
        let path = path.as_ref();
        Self {
            path: path.canonicalize().unwrap_or_else(|_| path.into()),
            description: description.into(),
            allows_subfolders: false,
        }
    }

    /// The path may not be given to an agent, but a folder inside it may.
    pub fn itself(path: impl AsRef<Path>, description: &str) -> Self {
        Self {
            allows_subfolders: true,
            ..Self::with_contents(path, description)
        }
    }

    fn is_exposed_by(&self, folder: &Path) -> bool {
        if self.path.starts_with(folder) {
            return true;
        }
        !self.allows_subfolders && folder.starts_with(&self.path)
    }
}
