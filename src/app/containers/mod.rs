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

use anyhow::{Result, bail};

pub use self::checkout::{check_out, send_history};
pub use self::clis::cli_version;
pub use self::image::{image_spec, target_image_spec};
pub use self::supplies::{SupplyRequest, supply};
pub use self::tree_files::TreeFiles;
use crate::app::control_repo::ControlRepo;
use crate::app::projects;
use crate::gate::Approved;
use crate::git::{ApprovedSources, Repo};
use crate::model::config::Config;
use crate::model::grants::Folder;
use crate::planner::decide::WorkspaceId;
use crate::runtime::{ForbiddenPath, HostFolders, ImageSpec, Limits, WorkspaceSpec};

/// What an approval says one agent's workspace is. None of its mounts may expose the `env_files`.
///
/// An agent that the config no longer has gets a plain workspace, so its work can be collected.
pub fn workspace_spec(
    control: &ControlRepo,
    approval: &Approved,
    agent: &str,
    env_files: &[PathBuf],
) -> Result<WorkspaceSpec> {
    let forbidden = forbidden_paths::list(control, &approval.config, None, env_files);
    let sources = approval.sources();
    let image = image_spec(&control.repo, &sources, own_image(&sources.config, agent))?;
    spec_with_image(&control.repo, &sources, agent, image, forbidden)
}

/// As [`workspace_spec`], for the agent's workspace in a project or, with none, in the control repo.
pub fn workspace_spec_in(
    control: &ControlRepo,
    approval: &Approved,
    workspace: &WorkspaceId,
    env_files: &[PathBuf],
) -> Result<WorkspaceSpec> {
    let agent = &workspace.agent;
    let Some(project) = &workspace.project else {
        return workspace_spec(control, approval, agent, env_files);
    };
    let name = &project.name;
    let whole_config = &approval.config;
    let config = match whole_config.for_project(name) {
        Some(config) if whole_config.project_id(name).as_ref() == Some(project) => config,
        _ => bail!("the approved config no longer has {name} for that client"),
    };
    let mirror = control.mirror(whole_config, name)?;
    let named = control.chain.environment_of(name, approval);
    let sources = projects::sources(&mirror, config, named)?;

    let own_image = own_image(config, agent);
    let is_described = own_image.is_some()
        || config.workspace.image.is_some()
        || !definition::paths(&mirror, sources.tree)?.is_empty();
    let image = if is_described {
        image_spec(&mirror, &sources, own_image)?
    } else {
        image::borrowed_image_spec(&control.repo, &approval.sources())?
    };
    let forbidden = forbidden_paths::list(control, whole_config, Some(name), env_files);
    spec_with_image(&mirror, &sources, agent, image, forbidden)
}

fn own_image<'a>(config: &'a Config, agent: &str) -> Option<&'a str> {
    config.agent(agent)?.image.as_deref()
}

fn spec_with_image(
    repo: &Repo,
    sources: &ApprovedSources,
    agent: &str,
    image: ImageSpec,
    forbidden: Vec<ForbiddenPath>,
) -> Result<WorkspaceSpec> {
    let config = &sources.config;
    let mut limits = Limits::from(&config.workspace);
    let mut folders = HostFolders {
        forbidden,
        ..HostFolders::default()
    };
    let mut clis = Vec::new();
    if let Some(agent) = config.agent(agent) {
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
        image,
        clis,
        limits,
        folders,
        services: compose::services_spec(repo, sources)?,
    })
}
