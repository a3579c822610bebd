//! The workspaces that the daemon has open.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use tracing::{info, warn};

use super::Event;
use crate::app::board::Board;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::gate::Approved;
use crate::model::edges::Machine;
use crate::model::names::{Name, Sha};
use crate::model::records::Holds;
use crate::planner::decide::{self, WorkspaceId};
use crate::protocol::mux::Incoming;
use crate::runtime::{Engines, Guest, Workspace, WorkspaceSpec};
use crate::store::lease::{Lease, Purpose};

pub struct Workspaces {
    engines: Engines,
    /// Those that are not on this machine's own engine.
    machines: BTreeMap<WorkspaceId, Machine>,
    env_files: Vec<PathBuf>,
    approval: Option<Sha>,
    /// What that approval says each agent's workspace is.
    wanted: BTreeMap<Name, Result<Arc<WorkspaceSpec>, String>>,
    slots: BTreeMap<WorkspaceId, Slot>,
    failures: BTreeMap<WorkspaceId, Failure>,
}

/// An open pipe into a workspace.
pub struct Session {
    pub guest: Guest,
    pub connections: Incoming,
    pub workspace: Workspace,
    blueprint: Arc<WorkspaceSpec>,
    machine: Option<Machine>,
}

pub struct Opened(WorkspaceId, Result<Session>);

enum Slot {
    Opening,
    Idle(Box<Session>),
    Busy,
}

struct Failure {
    reason: String,
    count: u32,
    at: Timestamp,
    until: Timestamp,
}

impl Workspaces {
    pub fn new(engines: Engines, env_files: Vec<PathBuf>) -> Self {
        Self {
            engines,
            machines: BTreeMap::new(),
            env_files,
            approval: None,
            wanted: BTreeMap::new(),
            slots: BTreeMap::new(),
            failures: BTreeMap::new(),
        }
    }

    /// Lets go of idle workspaces that have died, that the approval now describes differently, or whose pipe a
    /// person's command needs.
    pub fn follow(&mut self, control: &ControlRepo, approval: &Approved, leases: &[Lease]) {
        if self.approval.replace(approval.commit) != Some(approval.commit) {
            self.wanted.clear();
            self.failures.clear();
        }
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(
            |WorkspaceId {
                 agent,
                 number: seat,
             },
             slot| {
                let Slot::Idle(session) = slot else {
                    return true;
                };
                let is_asked_for = leases.iter().any(|lease| {
                    (&lease.agent, lease.seat, &lease.purpose) == (agent, *seat, &Purpose::Pipe)
                });
                !is_asked_for
                    && !session.guest.is_closed()
                    && self.blueprint(control, approval, agent).as_ref() == Ok(&session.blueprint)
            },
        );
        self.slots = slots;
    }

    /// A run's work is on the engine where it began, whatever has been approved since, until it is cancelled.
    pub fn locate(&mut self, control: &ControlRepo, board: &Board) {
        let config = &board.trunk.approved.config;
        let seats = config.agents.iter().flat_map(|(name, agent)| {
            (0..agent.value.parallel.get()).map(move |seat| WorkspaceId::new(name, seat))
        });
        let mut machines: BTreeMap<WorkspaceId, _> = seats
            .map(|seat| (seat.clone(), config.machine_of(&seat.agent)))
            .collect();
        for run in board
            .tasks
            .iter()
            .filter_map(|card| card.facts.in_progress().filter(|_| !card.is_withdrawn()))
        {
            let then = control
                .chain
                .position(run.approval)
                .map(|position| &control.chain.approvals()[position].config);
            machines.extend(
                then.map(|config| (WorkspaceId::of_run(run), config.machine_of(&run.agent))),
            );
        }
        let machines: BTreeMap<_, _> = machines
            .into_iter()
            .filter_map(|(seat, machine)| Some((seat, machine?)))
            .collect();
        self.slots.retain(|seat, slot| !matches!(slot, Slot::Idle(session) if session.machine.as_ref() != machines.get(seat)));
        self.failures
            .retain(|seat, _| self.machines.get(seat) == machines.get(seat));
        self.machines = machines;
    }

    fn blueprint(
        &mut self,
        control: &ControlRepo,
        approval: &Approved,
        agent: &Name,
    ) -> Result<Arc<WorkspaceSpec>, String> {
        let draw = || {
            containers::workspace_spec(control, approval, agent, &self.env_files)
                .map(Arc::new)
                .map_err(|error| one_line(&error))
        };
        self.wanted
            .entry(agent.clone())
            .or_insert_with(draw)
            .clone()
    }

    /// A person who says `resume` has probably mended something.
    pub fn retry_if_resumed(&mut self, holds: &Holds) {
        self.failures.retain(|WorkspaceId { agent, .. }, failure| {
            !holds.is_resumed_since(agent, failure.at)
        });
    }

    pub fn states(&self) -> BTreeMap<WorkspaceId, decide::Workspace> {
        let broken = self.failures.iter().map(|(seat, failure)| {
            (
                seat.clone(),
                decide::Workspace::Broken {
                    until: failure.until,
                },
            )
        });
        let open = self.slots.iter().map(|(seat, slot)| {
            let state = match slot {
                Slot::Opening => decide::Workspace::Opening,
                Slot::Idle(_) => decide::Workspace::Idle,
                Slot::Busy => decide::Workspace::Busy,
            };
            (seat.clone(), state)
        });
        broken.chain(open).collect()
    }

    /// Of each agent's first workspace. If only a further one fails, the agent works on without it.
    pub fn failures(&self) -> BTreeMap<Name, String> {
        let first = self.failures.iter().filter(|(id, _)| id.number == 0);
        first
            .map(|(id, failure)| (id.agent.clone(), failure.reason.clone()))
            .collect()
    }

    pub fn open(
        &mut self,
        control: &ControlRepo,
        approval: &Approved,
        seat: WorkspaceId,
        restart: bool,
    ) -> impl Future<Output = Event> + use<> {
        self.slots.insert(seat.clone(), Slot::Opening);
        let (engines, machine) = (self.engines.clone(), self.machines.get(&seat).cloned());
        let blueprint = self.blueprint(control, approval, &seat.agent);
        async move {
            let open = async {
                let blueprint = blueprint.map_err(|cause| anyhow!(cause))?;
                let workspace = Workspace::new(
                    &engines.connect(machine.as_ref()).await?,
                    &seat.agent,
                    seat.number,
                );
                workspace
                    .ensure(&blueprint, &|line| info!("image: {line}"))
                    .await?;
                let (guest, connections) = workspace.connect(restart).await?;
                Ok(Session {
                    guest,
                    connections,
                    workspace,
                    blueprint,
                    machine,
                })
            };
            let opened = open.await;
            Event::Workspace(Opened(seat, opened))
        }
    }

    pub fn opened(&mut self, Opened(seat, session): Opened, now: Timestamp) {
        match session {
            Ok(session) => {
                info!(
                    "{}: workspace {} is ready",
                    seat.agent, session.workspace.name
                );
                self.failures.remove(&seat);
                self.slots.insert(seat, Slot::Idle(session.into()));
            }
            Err(error) => {
                let (reason, before) = (one_line(&error), self.failures.get(&seat));
                if before.is_none_or(|before| before.reason != reason) {
                    warn!("{}: {reason}", seat.agent);
                }
                let count = before.map_or(0, |before| before.count + 1);
                self.slots.remove(&seat);
                self.failures.insert(
                    seat,
                    Failure {
                        reason,
                        count,
                        at: now,
                        until: RetryPolicy::CONTAINER.next_try(count + 1, now),
                    },
                );
            }
        }
    }

    pub fn take(&mut self, seat: &WorkspaceId) -> Result<Session> {
        match self.slots.insert(seat.clone(), Slot::Busy) {
            Some(Slot::Idle(session)) => Ok(*session),
            _ => bail!("{}'s workspace is not idle", seat.agent),
        }
    }

    /// `None`: the pipe was lost, and the workspace must be opened again.
    pub fn give_back(&mut self, seat: WorkspaceId, session: Option<Session>) {
        match session {
            Some(session) => self.slots.insert(seat, Slot::Idle(session.into())),
            None => self.slots.remove(&seat),
        };
    }
}
