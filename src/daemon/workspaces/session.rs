//! The daemon's open pipe into one workspace.

use std::fs;
use std::sync::Arc;

use crate::protocol::mux::Incoming;
use crate::store::StateDir;
use anyhow::Result;
use tracing::info;

use super::workspace_of;
use crate::daemon::trunk_transfer::TrunkTransfer;
use crate::model::machine::Machine;
use crate::planner::decide::WorkspaceId;
use crate::protocol::devcontainer::LIFECYCLE_FILE;
use crate::runtime::{Engines, Guest, Workspace, WorkspaceSpec};

/// An open pipe into a workspace.
pub struct Session {
    pub guest: Guest,
    /// The connections that the workspace's processes make to the broker.
    pub connections: Incoming,
    pub workspace: Workspace,
    pub spec: Arc<WorkspaceSpec>,
    /// Its image has a dev container's commands, which prepare each checkout.
    pub has_lifecycle_commands: bool,
    pub(super) machine: Option<Machine>,
    /// It is as an earlier approval described it, and serves only the run that began then.
    pub(super) is_fallback: bool,
    /// The digest of the submodules and LFS content that were last fetched for it.
    pub(super) fetched: Option<String>,
    /// It was opened to collect a run that a crash left, and is ready for that without any content.
    pub(super) is_for_recovery: bool,
    pub trunk_transfer: TrunkTransfer,
}

impl Session {
    pub(super) async fn open(
        engines: &Engines,
        machine: Option<Machine>,
        id: &WorkspaceId,
        spec: Arc<WorkspaceSpec>,
        restart: bool,
    ) -> Result<Self> {
        let engine = engines.connect(machine.as_ref()).await?;
        let workspace = workspace_of(&engine, id);
        let log_progress = |line: &str| info!("image: {line}");
        let services = workspace.services();
        // A daemon that died during a run has left that run's services.
        services.remove().await?;
        workspace.ensure(&spec, &log_progress).await?;
        services.ensure_images(&spec, &log_progress).await?;
        let (guest, connections) = workspace.connect(restart).await?;
        // They may come from a feature or from the base image, so only the image can tell.
        let has_lifecycle_commands = spec.image.additions.is_some()
            && workspace
                .passes(&format!("test -e {LIFECYCLE_FILE}"))
                .await?;
        Ok(Self {
            guest,
            connections,
            workspace,
            spec,
            has_lifecycle_commands,
            machine,
            is_fallback: false,
            fetched: None,
            is_for_recovery: false,
            trunk_transfer: TrunkTransfer::default(),
        })
    }

    /// What a run's services have written goes only with their pod.
    pub(super) fn needs_new_pod(&self) -> bool {
        let is_on_cluster = self.machine.as_ref().is_some_and(Machine::is_cluster);
        is_on_cluster && !self.spec.services.services.is_empty()
    }

    /// Lets the workspace's next container use the history that this one was sent.
    pub(super) async fn save_memory(&self, state_dir: &StateDir) -> Result<()> {
        let path = state_dir.workspace_memory(&self.workspace.name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(fs::write(path, self.guest.memory().await?)?)
    }

    pub(super) async fn restore_memory(&self, state_dir: &StateDir) -> Result<()> {
        let memory = fs::read_to_string(state_dir.workspace_memory(&self.workspace.name))?;
        self.guest.recall(memory).await
    }
}
