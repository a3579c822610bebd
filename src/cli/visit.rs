//! A command's stay in a workspace, during which the daemon starts nothing there.

use anyhow::Result;

use super::terminal::{DIM, aside, paint};
use crate::app::board::Board;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::names::Name;
use crate::model::task_status::TaskStatus;
use crate::runtime::{Engines, Workspace};
use crate::store::lease::{Held, Lease, Purpose};

pub struct WorkspaceLease {
    pub lease: Lease,
    /// As it is once the lease is held.
    pub board: Board,
    _held: Held,
}

impl WorkspaceLease {
    /// Only a look is allowed while a run is in progress there.
    pub fn begin(
        control: &mut ControlRepo,
        agent: &Name,
        seat: usize,
        purpose: Purpose,
    ) -> Result<Self> {
        let seats = control
            .trunk()?
            .approved
            .config
            .agent(agent)
            .map(|agent| agent.parallel.get());
        if seats.is_some_and(|seats| seat >= seats) {
            let number = seat + 1;
            refuse!(
                "{agent} has no workspace {number}",
                "its `parallel` says how many it has"
            );
        }
        let lease = Lease {
            agent: agent.clone(),
            seat,
            since: clock::now(),
            purpose,
        };
        let visit = Self {
            _held: control.home.lease(&lease)?,
            board: control.board(clock::now())?,
            lease,
        };
        if let Some(card) = visit
            .occupant()
            .filter(|_| visit.lease.purpose != Purpose::Look)
        {
            let id = &card.facts.id;
            match control.home.daemon_is_running() {
                true => refuse!(
                    "{agent}'s workspace is busy with {id}",
                    "wait for that run, with `agentlab pause {agent}` if more are queued"
                ),
                false => refuse!(
                    "{agent}'s workspace still holds the work on {id}",
                    "collect it with `agentlab up --once`"
                ),
            }
        }
        Ok(visit)
    }

    pub fn occupant(&self) -> Option<&TaskStatus> {
        let Lease {
            agent,
            seat,
            since,
            purpose,
        } = &self.lease;
        let is_here = |card: &&TaskStatus| {
            card.facts.in_progress().is_some_and(|run| {
                let is_ours = matches!(purpose, Purpose::Work(_))
                    && run.started_at >= *since
                    && run.cause == crate::model::records::Cause::ByHand;
                (&run.agent, run.seat) == (agent, *seat) && !is_ours
            })
        };
        self.board.tasks.iter().find(is_here)
    }

    /// Running, and made if it was not there.
    pub async fn workspace(&self, control: &ControlRepo) -> Result<Workspace> {
        let (Lease { agent, seat, .. }, approved) = (&self.lease, &self.board.trunk.approved);
        let engine = Engines::new(&control.home.repo_id)
            .connect(approved.config.machine_of(agent).as_ref())
            .await?;
        let workspace = Workspace::new(&engine, agent, *seat);
        // Bringing a running workspace up to date is the daemon's job: it knows when that is safe.
        let is_daemons = control.home.daemon_is_running() || approved.config.agent(agent).is_none();
        if !(is_daemons && workspace.is_running().await?) {
            approved.config.require_agent(agent)?;
            workspace
                .ensure(
                    &containers::workspace_spec(control, approved, agent, &[])?,
                    &progress,
                )
                .await?;
        }
        Ok(workspace)
    }
}

pub fn progress(line: &str) {
    aside(&paint(DIM, line));
}
