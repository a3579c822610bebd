//! A command's hold on a workspace. While it lasts, the daemon starts no run of its own there.

use anyhow::Result;

use super::board::Board;
use super::containers;
use super::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::project::ProjectId;
use crate::model::records::{Cause, Run};
use crate::model::task_status::TaskStatus;
use crate::planner::decide::WorkspaceId;
use crate::runtime::{Engines, Progress, Workspace};
use crate::store::lease::{Lease, LeaseGuard, Purpose};

/// The lease ends when this is dropped.
pub struct WorkspaceLease {
    pub lease: Lease,
    /// The board as it was just after the lease was taken.
    pub board: Board,
    _guard: LeaseGuard,
}

impl WorkspaceLease {
    /// While a run is in progress in the workspace, it can be leased only in order to look.
    pub fn take(
        control: &mut ControlRepo,
        workspace: WorkspaceId,
        purpose: Purpose,
    ) -> Result<Self> {
        let agent = &workspace.agent;
        let index = workspace.number;
        let trunk = control.trunk()?;
        if let Some(settings) = trunk.approved.config.agent(agent)
            && index >= settings.parallel.get()
        {
            let number = index + 1;
            refuse!(
                "{agent} has no workspace {number}",
                "its `parallel` says how many it has"
            );
        }
        if let Some(ProjectId { name, .. }) = &workspace.project
            && !trunk.approved.config.require_project(name)?.admits(agent)
        {
            refuse!(
                "{agent} is not among the `agents` of {name}",
                "name one that is"
            );
        }
        let lease = Lease {
            agent: agent.clone(),
            workspace: index,
            project: workspace.project.clone(),
            since: clock::now(),
            purpose,
        };
        // The board is read once the lease is held, so no run can start there unseen.
        let held = control.state_dir.lease(&lease)?;
        let leased = Self {
            lease,
            board: control.board(clock::now())?,
            _guard: held,
        };
        if leased.lease.purpose != Purpose::Look {
            leased.require_no_run(control)?;
        }
        Ok(leased)
    }

    fn require_no_run(&self, control: &ControlRepo) -> Result<()> {
        let Some(task) = self.running_task().or_else(|| self.task_with_login()) else {
            return Ok(());
        };
        let agent = &self.lease.agent;
        let id = &task.facts.id;
        if control.state_dir.daemon_is_running() {
            refuse!(
                "{agent}'s workspace is busy with {id}",
                "wait for that run, with `agentlab pause {agent}` if more are queued"
            );
        }
        refuse!(
            "{agent}'s workspace still holds the work on {id}",
            "collect it with `agentlab up --once`"
        )
    }

    /// The task that has a run in progress in this workspace, unless that run is the lease's own.
    pub fn running_task(&self) -> Option<&TaskStatus> {
        let is_here = |run: &Run| WorkspaceId::of_run(run) == WorkspaceId::of_lease(&self.lease);
        self.board.tasks.iter().find(|task| {
            let run = task.facts.in_progress();
            run.is_some_and(|run| is_here(run) && !is_run_of(&self.lease, run))
        })
    }

    /// The task whose run has the agent's login, in whichever of its workspaces.
    fn task_with_login(&self) -> Option<&TaskStatus> {
        let agent = &self.lease.agent;
        if !self.board.trunk.approved.config.has_login(agent) {
            return None;
        }
        self.board.tasks.iter().find(|task| {
            let run = task.facts.in_progress();
            run.is_some_and(|run| run.agent == *agent && !is_run_of(&self.lease, run))
        })
    }

    /// Returns the workspace, which is made or started if it is not running.
    pub async fn open(&self, control: &ControlRepo, progress: Progress<'_>) -> Result<Workspace> {
        let agent = &self.lease.agent;
        let approved = &self.board.trunk.approved;
        let machine = approved.config.machine_of(agent);
        control.require_own_pods(machine.as_ref())?;
        let engines = Engines::of(&control.state_dir);
        let engine = engines.connect(machine.as_ref()).await?;
        let id = WorkspaceId::of_lease(&self.lease);
        let workspace = Workspace::new(&engine, agent, id.number).in_project(id.project.as_ref());

        // Only a running daemon knows when it is safe to replace a workspace that is out of date,
        // and an agent that the config no longer has cannot be given a new one.
        let must_stay =
            control.state_dir.daemon_is_running() || approved.config.agent(agent).is_none();
        if must_stay && workspace.is_running().await? {
            return Ok(workspace);
        }
        approved.config.require_agent(agent)?;
        if let Some(ProjectId { name, .. }) = &id.project
            && control.mirror(&approved.config, name).is_err()
        {
            control.fetch_project(&approved.config, name)?;
        }
        let spec = containers::workspace_spec_in(control, approved, &id, &[])?;
        workspace.ensure(&spec, progress).await?;
        Ok(workspace)
    }
}

/// Whether this is the run that the daemon started for the holder of the lease.
pub fn is_run_of(lease: &Lease, run: &Run) -> bool {
    matches!(lease.purpose, Purpose::Work(_))
        && run.cause == Cause::ByHand
        && run.started_at >= lease.since
}
