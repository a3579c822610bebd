//! Descriptions of containers, as plain data. `app::containers` makes them from an approval.

use std::sync::Arc;

use super::image::Cli;
use super::services::ServicesSpec;
use super::{FileSource, HostFolders, ImageSpec};
use crate::model::config::{self, User};
use crate::model::values::Cpus;

#[derive(Clone, PartialEq)]
pub struct WorkspaceSpec {
    pub image: ImageSpec,
    /// What agentlab adds to the image.
    pub clis: Vec<Cli>,
    pub limits: Limits,
    pub folders: HostFolders,
    pub services: ServicesSpec,
}

/// A container that runs one job.
#[derive(Clone)]
pub struct JobSpec {
    /// The tag of an image that has the guest.
    pub image: String,
    pub user: User,
    /// Only the limits on memory and processes apply to a job.
    pub limits: Limits,
    pub mounts: Vec<BindMount>,
    /// Without one, the job has no network.
    pub network: Option<String>,
    /// The files of its working folder.
    pub files: Arc<dyn FileSource>,
    /// Those of [`crate::protocol::OTHER_FILES_DIR`].
    pub other_files: Option<Arc<dyn FileSource>>,
}

/// A container for one command of a person's.
pub struct ExecSpec {
    pub image: ImageSpec,
    pub limits: Limits,
    /// The files that the command starts in. Without any, it starts in `/tmp`.
    pub files: Option<Arc<dyn FileSource>>,
    pub command: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Limits {
    pub memory_bytes: i64,
    pub disk_bytes: i64,
    /// The size of `/dev/shm`.
    pub shm_bytes: i64,
    pub pids: u32,
    pub cpus: Cpus,
    /// The OCI runtime that isolates the container, such as gVisor, if not the engine's default.
    pub oci_runtime: Option<String>,
}

impl From<&config::Workspace> for Limits {
    fn from(settings: &config::Workspace) -> Self {
        Self {
            memory_bytes: settings.memory.0,
            disk_bytes: settings.disk.0,
            shm_bytes: settings.shm.0,
            pids: settings.pids.get(),
            cpus: settings.cpus,
            oci_runtime: settings.runtime.clone(),
        }
    }
}

/// A path on the engine's host, mounted in a container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BindMount {
    pub source: String,
    pub target: String,
    pub read_only: bool,
}
