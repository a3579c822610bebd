//! A command's hold on a workspace. While it lasts, the daemon starts no run of its own there.

use anyhow::Result;

use super::board::Board;
use super::containers;
use super::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::names::Name;
use crate::model::records::{Cause, Run};
use crate::model::task_status::TaskStatus;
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
    /// Leases the agent's workspace with this index, from 0. While a run is in progress there, it
    /// can be leased only in order to look.
    pub fn take(
        control: &mut ControlRepo,
        agent: &Name,
        index: usize,
        purpose: Purpose,
    ) -> Result<Self> {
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
        let lease = Lease {
            agent: agent.clone(),
            workspace: index,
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
        let Some(task) = self.running_task() else {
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
        let is_here =
            |run: &Run| run.agent == self.lease.agent && run.workspace == self.lease.workspace;
        self.board.tasks.iter().find(|task| {
            let run = task.facts.in_progress();
            run.is_some_and(|run| is_here(run) && !is_run_of(&self.lease, run))
        })
    }

    /// Returns the workspace, which is made or started if it is not running.
    pub async fn open(&self, control: &ControlRepo, progress: Progress<'_>) -> Result<Workspace> {
        let agent = &self.lease.agent;
        let approved = &self.board.trunk.approved;
        let machine = approved.config.machine_of(agent);
        let engines = Engines::new(&control.state_dir.repo_id);
        let engine = engines.connect(machine.as_ref()).await?;
        let workspace = Workspace::new(&engine, agent, self.lease.workspace);

        // Only a running daemon knows when it is safe to replace a workspace that is out of date,
        // and an agent that the config no longer has cannot be given a new one.
        let must_stay =
            control.state_dir.daemon_is_running() || approved.config.agent(agent).is_none();
        if must_stay && workspace.is_running().await? {
            return Ok(workspace);
        }
        approved.config.require_agent(agent)?;
        let spec = containers::workspace_spec(control, approved, agent, &[])?;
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
