//! Removes the containers of projects' workspaces that are idle, so that containers follow the work
//! and not the number of projects. Their volumes stay, with the clone and the caches.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tracing::warn;

use super::{Slot, Workspaces, workspace_of};
use crate::base::problem::one_line;
use crate::daemon::Event;
use crate::model::config::Config;
use crate::planner::decide::WorkspaceId;
use crate::runtime::{Engine, Role};
use crate::store::StateDir;
use crate::store::lease::Lease;

const MAX_IDLE_TIME: SignedDuration = SignedDuration::from_mins(5);

/// No more than this many are kept ready for another task.
const MAX_IDLE: usize = 4;

impl Workspaces {
    /// Takes on the containers that a crash, or a person's visit, has left on this machine's engine.
    pub async fn adopt_leftovers(
        &mut self,
        engine: &Engine,
        config: &Config,
        now: Timestamp,
    ) -> Result<()> {
        if config.projects.is_empty() {
            return Ok(());
        }
        let containers = engine.runtime.containers(Role::Workspace).await?;
        let names: HashSet<String> = containers.into_iter().map(|found| found.name).collect();
        for id in WorkspaceId::all_of(config) {
            if id.project.is_some() && names.contains(&workspace_of(engine, &id).name) {
                self.last_used.insert(id, now);
            }
        }
        Ok(())
    }

    /// Starts to close those that are due, or with `closes_all` every idle one. Returns when the
    /// next is due.
    pub fn close_idle(
        &mut self,
        state_dir: &StateDir,
        leases: &[Lease],
        closes_all: bool,
        background: &mut JoinSet<Event>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut in_use: BTreeSet<WorkspaceId> = leases.iter().map(WorkspaceId::of_lease).collect();
        in_use.extend(self.approvals_of_runs.keys().cloned());
        for (id, slot) in &self.slots {
            if matches!(slot, Slot::Opening | Slot::Busy) {
                in_use.insert(id.clone());
            }
        }
        for id in in_use.iter().filter(|id| id.project.is_some()) {
            self.last_used.insert(id.clone(), now);
        }

        let mut idle: Vec<(WorkspaceId, Timestamp)> = self.last_used.clone().into_iter().collect();
        idle.retain(|(id, _)| !in_use.contains(id));
        idle.sort_by_key(|(_, used_at)| Reverse(*used_at));
        let mut next_due = None;
        for (position, (id, used_at)) in idle.into_iter().enumerate() {
            let due_at = used_at + MAX_IDLE_TIME;
            if closes_all || position >= MAX_IDLE || due_at <= now {
                background.spawn(self.close(id, state_dir.clone()));
            } else {
                next_due = Some(due_at);
            }
        }
        next_due
    }

    /// Notes that a project's workspace has just been in use.
    pub(super) fn touch(&mut self, id: &WorkspaceId, now: Timestamp) {
        if id.project.is_some() {
            self.last_used.insert(id.clone(), now);
        }
    }

    fn close(
        &mut self,
        id: WorkspaceId,
        state_dir: StateDir,
    ) -> impl Future<Output = Event> + use<> {
        self.last_used.remove(&id);
        let slot = self.slots.insert(id.clone(), Slot::Closing);
        let engines = self.engines.clone();
        let machine = self.machine_of(&id);
        async move {
            if let Some(Slot::Idle(session)) = slot {
                // Without it, the history is only sent again.
                let _ = session.save_memory(&state_dir).await;
            }
            let closing = async {
                let engine = engines.connect(machine.as_ref()).await?;
                workspace_of(&engine, &id).close().await
            };
            if let Err(error) = closing.await {
                let cause = one_line(&error);
                warn!("{}: an idle workspace is left running: {cause}", id.agent);
            }
            Event::WorkspaceClosed(id)
        }
    }

    pub fn is_any_closing(&self) -> bool {
        self.slots
            .values()
            .any(|slot| matches!(slot, Slot::Closing))
    }

    pub fn closed(&mut self, id: &WorkspaceId) {
        self.slots.remove(id);
    }
}
