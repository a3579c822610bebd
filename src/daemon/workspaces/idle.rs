//! Removes idle workspaces of projects, and those on a cluster, so that containers follow the work.
//! Their volumes stay, with the clone and the caches.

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

/// No more than this many are kept ready for another task, apart from those on clusters.
const MAX_IDLE: usize = 4;

/// The workspaces that close when they are idle, and that a crash or a person's visit has left on
/// an engine.
pub async fn find_leftovers(engine: &Engine, config: &Config) -> Result<Vec<WorkspaceId>> {
    if config.projects.is_empty() && engine.cluster.is_none() {
        return Ok(Vec::new());
    }
    let containers = engine.runtime.containers(Role::Workspace).await?;
    let names: HashSet<String> = containers.into_iter().map(|found| found.name).collect();
    let mut leftovers = Vec::new();
    for id in WorkspaceId::all_of(config) {
        let is_temporary = id.project.is_some() || engine.cluster.is_some();
        if is_temporary && names.contains(&workspace_of(engine, &id).name) {
            leftovers.push(id);
        }
    }
    Ok(leftovers)
}

impl Workspaces {
    pub fn adopt(&mut self, leftovers: Vec<WorkspaceId>, now: Timestamp) {
        for id in leftovers {
            if !matches!(self.slots.get(&id), Some(Slot::Closing)) {
                self.last_used.entry(id).or_insert(now);
            }
        }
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
        for id in &in_use {
            self.touch(id, now);
        }

        let mut idle: Vec<(WorkspaceId, Timestamp)> = self.last_used.clone().into_iter().collect();
        idle.retain(|(id, _)| !in_use.contains(id));
        idle.sort_by_key(|(_, used_at)| Reverse(*used_at));
        let mut next_due: Option<Timestamp> = None;
        let mut kept_on_engines = 0;
        for (id, used_at) in idle {
            let mut due_at = used_at + MAX_IDLE_TIME;
            if let Some(cluster) = self.machine_of(&id).and_then(|machine| machine.cluster) {
                due_at = used_at + cluster.settings.idle.0;
            } else if kept_on_engines == MAX_IDLE {
                due_at = now;
            } else {
                kept_on_engines += 1;
            }
            if closes_all || due_at <= now {
                background.spawn(self.close(id, state_dir.clone()));
            } else {
                next_due = Some(next_due.map_or(due_at, |earlier| earlier.min(due_at)));
            }
        }
        next_due
    }

    /// Notes that a workspace has just been in use, if it is one that closes when it is idle.
    pub(super) fn touch(&mut self, id: &WorkspaceId, now: Timestamp) {
        if id.project.is_some()
            || self
                .machine_of(id)
                .is_some_and(|machine| machine.is_cluster())
        {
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
