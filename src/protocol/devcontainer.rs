//! What the build of a dev container leaves in the image, for the guest to use before each run.

use serde::{Deserialize, Serialize};

pub const DIR: &str = "/opt/agentlab-devcontainer";
/// A [`Lifecycle`] in JSON. An image has it only if it has lifecycle commands.
pub const LIFECYCLE_FILE: &str = "/opt/agentlab-devcontainer/scripts/lifecycle.json";
/// The approved files, as the create commands found them.
pub const BEFORE_DIR: &str = "/opt/agentlab-devcontainer/before";
/// The same folder, as the create commands left it.
pub const AFTER_DIR: &str = "/opt/agentlab-devcontainer/result/after";
/// If a create command has been put off until the services are there, this holds its script's path.
pub const DEFERRED_FILE: &str = "/opt/agentlab-devcontainer/result/deferred";
/// `lifecycle` exits with this if a create command that was put off has failed.
pub const EXIT_DEFERRED_FAILED: u8 = 75;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lifecycle {
    pub create: Vec<Script>,
    pub start: Vec<Script>,
    /// The paths in the repo that decide what the create commands install.
    pub dependency_files: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Script {
    /// Such as `postCreateCommand`.
    pub name: String,
    /// The path of a script for `sh`.
    pub path: String,
}
