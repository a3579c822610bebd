//! What a run that is in progress has changed, read from its workspace.

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::model::machine::Machine;
use crate::model::names::Sha;
use crate::model::task_status::TaskStatus;
use crate::planner::decide::WorkspaceId;
use crate::protocol::GUEST;
use crate::runtime::{Engines, Workspace};
use crate::store::StateDir;
use crate::store::mask::Mask;

const TIMEOUT: Duration = Duration::from_secs(30);

/// It is the workspace's own account, and nothing is ever signed on it.
pub struct WorkSoFar {
    state_dir: StateDir,
    machine: Option<Machine>,
    workspace: WorkspaceId,
    start: Sha,
    branch: String,
    mask: Mask,
}

impl WorkSoFar {
    pub fn of(control: &ControlRepo, board: &Board, task: &TaskStatus) -> Result<Self> {
        let id = &task.facts.id;
        let Some(run) = task.facts.open_run() else {
            refuse!(
                "{id} is not running",
                "`agentlab review {id}` shows the work that it has left"
            );
        };
        if !control.state_dir.daemon_is_running() {
            refuse!(
                "the work so far can be read only where the daemon is running",
                "open the task in the console"
            );
        }
        let config = &board.trunk.approved.config;
        Ok(Self {
            state_dir: control.state_dir.clone(),
            machine: config.machine_of(&run.agent),
            workspace: WorkspaceId::of_run(run),
            start: run.code_start(),
            branch: run.branch.clone(),
            mask: control.mask(config)?,
        })
    }

    /// A patch from the run's start, with what is not yet committed.
    pub async fn read(&self) -> Result<String> {
        let engine = Engines::of(&self.state_dir)
            .connect(self.machine.as_ref())
            .await?;
        let id = &self.workspace;
        let workspace =
            Workspace::new(&engine, &id.agent, id.number).in_project(id.project.as_ref());
        let start = self.start.to_string();
        let argv = [GUEST, "diff-so-far", &start, &self.branch];
        let Ok(Some(patch)) = timeout(TIMEOUT, workspace.ask(&argv))
            .await
            .unwrap_or(Ok(None))
        else {
            refuse!(
                Unavailable,
                "its workspace has no checkout to read just now",
                "try again in a moment"
            );
        };
        Ok(self.mask.apply(&patch))
    }
}
