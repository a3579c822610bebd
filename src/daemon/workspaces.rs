//! The workspaces that the daemon has open.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use tracing::{info, warn};

use super::{Event, retry_at};
use crate::documents::config;
use crate::documents::names::{Name, Sha};
use crate::gate::Approved;
use crate::pipe::mux::Incoming;
use crate::problem::one_line;
use crate::repo::Repo;
use crate::sandbox::{Engine, Guest, Recipe, Workspace};
use crate::scheduler::{self, Seat};

pub struct Workspaces {
    engine: Engine,
    repo: PathBuf,
    /// What the approval in force says a workspace is.
    wanted: Option<(Sha, Result<Arc<Design>, String>)>,
    slots: BTreeMap<Seat, Slot>,
    failures: BTreeMap<Seat, Failure>,
}

/// An open pipe into a workspace.
pub struct Session {
    pub guest: Guest,
    pub connections: Incoming,
    pub container: String,
    design: Arc<Design>,
}

pub struct Opened(Seat, Result<Session>);

#[derive(PartialEq)]
struct Design {
    recipe: Recipe,
    limits: config::Workspace,
}

enum Slot {
    Opening,
    Idle(Session),
    Busy,
}

struct Failure {
    reason: String,
    count: u32,
    until: Timestamp,
}

impl Workspaces {
    pub fn new(engine: Engine, repo: PathBuf) -> Self {
        Self { engine, repo, wanted: None, slots: BTreeMap::new(), failures: BTreeMap::new() }
    }

    /// Lets go of idle workspaces that have died, or that the approval now describes differently.
    pub fn follow(&mut self, repo: &Repo, approval: &Approved) {
        if self.wanted.as_ref().map(|(commit, _)| *commit) != Some(approval.commit) {
            let design = Recipe::of(repo, approval, None)
                .map(|recipe| Arc::new(Design { recipe, limits: approval.config.workspace.clone() }));
            self.wanted = Some((approval.commit, design.map_err(|error| one_line(&error))));
            self.failures.clear();
        }
        let wanted = self.wanted.as_ref().and_then(|(_, design)| design.as_ref().ok());
        self.slots.retain(|_, slot| match slot {
            Slot::Idle(session) => !session.guest.is_closed() && Some(&session.design) == wanted,
            Slot::Opening | Slot::Busy => true,
        });
    }

    pub fn states(&self) -> BTreeMap<Seat, scheduler::Workspace> {
        let broken = self
            .failures
            .iter()
            .map(|(seat, failure)| (seat.clone(), scheduler::Workspace::Broken { until: failure.until }));
        let open = self.slots.iter().map(|(seat, slot)| {
            let state = match slot {
                Slot::Opening => scheduler::Workspace::Opening,
                Slot::Idle(_) => scheduler::Workspace::Idle,
                Slot::Busy => scheduler::Workspace::Busy,
            };
            (seat.clone(), state)
        });
        broken.chain(open).collect()
    }

    /// Of each agent's first workspace. If only a further one fails, the agent works on without it.
    pub fn failures(&self) -> BTreeMap<Name, String> {
        let first = self.failures.iter().filter(|((_, number), _)| *number == 0);
        first.map(|((agent, _), failure)| (agent.clone(), failure.reason.clone())).collect()
    }

    pub fn open(&mut self, seat: Seat, restart: bool) -> impl Future<Output = Event> + use<> {
        self.slots.insert(seat.clone(), Slot::Opening);
        let (workspace, repo) = (Workspace::new(&self.engine, &seat.0, seat.1), self.repo.clone());
        let design =
            self.wanted.as_ref().map_or(Err("nothing is approved".into()), |(_, design)| design.clone());
        async move {
            let open = async {
                let design = design.map_err(|cause| anyhow!(cause))?;
                workspace
                    .ensure(&repo, &design.recipe, &design.limits, &|line| info!("image: {line}"))
                    .await?;
                let (guest, connections) = connect(&workspace, restart).await?;
                Ok(Session { guest, connections, container: workspace.name, design })
            };
            Event::Workspace(Opened(seat, open.await))
        }
    }

    pub fn opened(&mut self, Opened(seat, session): Opened, now: Timestamp) {
        match session {
            Ok(session) => {
                info!("{}: workspace {} is ready", seat.0, session.container);
                self.failures.remove(&seat);
                self.slots.insert(seat, Slot::Idle(session));
            }
            Err(error) => {
                let (reason, before) = (one_line(&error), self.failures.get(&seat));
                if before.is_none_or(|before| before.reason != reason) {
                    warn!("{}: {reason}", seat.0);
                }
                let count = before.map_or(0, |before| before.count + 1);
                self.slots.remove(&seat);
                self.failures.insert(seat, Failure { reason, count, until: retry_at(now, count) });
            }
        }
    }

    pub fn take(&mut self, seat: &Seat) -> Result<Session> {
        match self.slots.insert(seat.clone(), Slot::Busy) {
            Some(Slot::Idle(session)) => Ok(session),
            _ => bail!("{}'s workspace is not idle", seat.0),
        }
    }

    /// `None`: the pipe was lost, and the workspace must be opened again.
    pub fn give_back(&mut self, seat: Seat, session: Option<Session>) {
        match session {
            Some(session) => self.slots.insert(seat, Slot::Idle(session)),
            None => self.slots.remove(&seat),
        };
    }
}

async fn connect(workspace: &Workspace, restart: bool) -> Result<(Guest, Incoming)> {
    // The previous guest may need a moment to go. A restart would end a person's shell, so it comes last.
    for _ in 0..if restart { 0 } else { 3 } {
        if let Ok(pipe) = Guest::connect(workspace).await {
            return Ok(pipe);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    workspace.restart().await?;
    Guest::connect(workspace).await
}
