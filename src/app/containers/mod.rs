//! Turns an approval and a repo into the plain data that `runtime` works with.

mod additions;
mod checkout;
mod clis;
mod compose;
pub mod definition;
mod dependency_files;
mod forbidden_paths;
mod image;
pub mod inspection;
mod supplies;
mod tree_files;

use std::path::PathBuf;

use anyhow::Result;

pub use self::checkout::{check_out, send_history};
pub use self::clis::cli_version;
pub use self::image::{image_spec, target_image_spec};
pub use self::supplies::{SupplyRequest, supply};
pub use self::tree_files::TreeFiles;
use crate::app::control_repo::ControlRepo;
use crate::gate::Approved;
use crate::model::grants::Folder;
use crate::runtime::{HostFolders, Limits, WorkspaceSpec};

/// What an approval says one agent's workspace is. None of its mounts may expose the `env_files`.
///
/// An agent that the config no longer has gets a plain workspace, so its work can be collected.
pub fn workspace_spec(
    control: &ControlRepo,
    approval: &Approved,
    agent: &str,
    env_files: &[PathBuf],
) -> Result<WorkspaceSpec> {
    let config = &approval.config;
    let mut limits = Limits::from(&config.workspace);
    let mut folders = HostFolders {
        forbidden: forbidden_paths::list(control, config, env_files),
        ..HostFolders::default()
    };
    let mut own_image = None;
    let mut clis = Vec::new();
    if let Some(agent) = config.agent(agent) {
        own_image = agent.image.as_deref();
        clis = clis::clis_for(config, agent);
        if agent.runtime.is_some() {
            limits.oci_runtime.clone_from(&agent.runtime);
        }
        let path_of = |folder: &Folder| folder.0.clone();
        folders.scratch = agent.mounts.scratch.as_ref().map(path_of);
        folders.intake = agent.mounts.intake.as_ref().map(path_of);
        folders.output = agent.mounts.output.as_ref().map(path_of);
    }
    Ok(WorkspaceSpec {
        image: image_spec(&control.repo, approval, own_image)?,
        clis,
        limits,
        folders,
        services: compose::services_spec(&control.repo, approval)?,
    })
}
