//! The workspaces that the daemon has open.

mod idle;
mod session;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use tracing::{info, warn};

pub use self::idle::find_leftovers;
pub use self::session::Session;
use super::Event;
use super::trunk_content::TrunkContent;
use crate::app::board::{Board, Trunk};
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::gate::Approved;
use crate::model::machine::Machine;
use crate::model::names::{Name, Sha};
use crate::model::project::ProjectId;
use crate::model::records::{FailedBuild, Holds};
use crate::planner::decide::{self, WorkspaceId};
use crate::runtime::{Engine, Engines, Workspace, WorkspaceSpec};
use crate::store::lease::{Lease, Purpose};

pub struct Workspaces {
    engines: Engines,
    env_files: Vec<PathBuf>,
    /// For each workspace with a run in progress, the approval under which that run began.
    approvals_of_runs: BTreeMap<WorkspaceId, Arc<Approved>>,
    /// The approval that `specs` were made from.
    approval: Option<Arc<Approved>>,
    specs: BTreeMap<(Name, Option<ProjectId>), SpecOrError>,
    content: TrunkContent,
    slots: BTreeMap<WorkspaceId, Slot>,
    failures: BTreeMap<WorkspaceId, Failure>,
    /// Each workspace that closes when it is idle and may have a container, and when it was last in use.
    last_used: BTreeMap<WorkspaceId, Timestamp>,
}

/// What an approval says an agent's workspace is, or why that cannot be read from it.
type SpecOrError = Result<Arc<WorkspaceSpec>, String>;

/// The result of one attempt to open a workspace.
pub struct Opened {
    id: WorkspaceId,
    session: Result<Session>,
}

enum Slot {
    Opening,
    /// Its container is being removed.
    Closing,
    Idle(Box<Session>),
    /// A run has the session.
    Busy,
}

struct Failure {
    machine: Option<Machine>,
    reason: String,
    /// The build that has failed, if that is the cause.
    build: Option<FailedBuild>,
    /// How many attempts in a row have failed.
    count: u32,
    at: Timestamp,
    retry_at: Timestamp,
}

impl Workspaces {
    pub fn new(engines: Engines, env_files: Vec<PathBuf>) -> Self {
        Self {
            engines,
            env_files,
            approvals_of_runs: BTreeMap::new(),
            approval: None,
            specs: BTreeMap::new(),
            content: TrunkContent::default(),
            slots: BTreeMap::new(),
            failures: BTreeMap::new(),
            last_used: BTreeMap::new(),
        }
    }

    /// Closes each idle workspace that has died, that the approval now describes differently, or
    /// whose pipe a person's command needs.
    pub fn follow(&mut self, control: &ControlRepo, approval: &Arc<Approved>, leases: &[Lease]) {
        if self.approval.as_ref().map(|known| known.commit) != Some(approval.commit) {
            self.approval = Some(approval.clone());
            self.specs.clear();
            self.failures.clear();
        }
        for (id, slot) in std::mem::take(&mut self.slots) {
            if let Slot::Idle(session) = &slot {
                let spec = self.spec(control, approval, &id);
                let is_outdated = !session.is_fallback && spec.as_ref() != Ok(&session.spec);
                if is_outdated || session.guest.is_closed() || is_pipe_wanted(&id, leases) {
                    continue;
                }
            }
            self.slots.insert(id, slot);
        }
    }

    /// Notes which submodules and LFS content trunk needs. Until this machine has them, no workspace
    /// counts as open, so a fetch that fails holds the agents and costs no task an attempt.
    pub fn follow_content(&mut self, control: &ControlRepo, trunk: &Trunk) -> Result<()> {
        let before = self.content.digest().cloned();
        self.content.follow(&control.repo, trunk)?;
        if self.content.digest() != before.as_ref() {
            self.failures.clear();
        }
        Ok(())
    }

    /// A project's content is fetched with the project.
    fn lacks_content(&self, id: &WorkspaceId, session: &Session) -> bool {
        let needed = self.content.digest();
        id.project.is_none()
            && needed.is_some()
            && needed != session.fetched.as_ref()
            && !session.is_for_recovery
    }

    /// Works out which machine each workspace is on, and forgets those that have moved.
    pub fn locate(&mut self, control: &ControlRepo, board: &Board) {
        self.approvals_of_runs = approvals_of_runs(control, board);
        let mut slots = std::mem::take(&mut self.slots);
        slots.retain(|id, slot| match slot {
            Slot::Idle(session) if session.is_fallback => self.approvals_of_runs.contains_key(id),
            Slot::Idle(session) => session.machine == self.machine_of(id),
            Slot::Opening | Slot::Closing | Slot::Busy => true,
        });
        self.slots = slots;
        let mut failures = std::mem::take(&mut self.failures);
        failures.retain(|id, failure| failure.machine == self.machine_of(id));
        self.failures = failures;
    }

    /// `None` is this machine's own engine. A run's work stays on the engine where it began,
    /// whatever has been approved since.
    fn machine_of(&self, id: &WorkspaceId) -> Option<Machine> {
        let approval = self.approvals_of_runs.get(id).or(self.approval.as_ref())?;
        approval.config.machine_of(&id.agent)
    }

    /// A held task is not queued, and nothing keeps a project's workspace open ahead of need. So a
    /// failure is forgotten once it may be tried again, except for its count.
    fn is_holding(id: &WorkspaceId, failure: &Failure, now: Timestamp) -> bool {
        id.number == 0 && (id.project.is_none() || now < failure.retry_at)
    }

    /// A person who says `resume` has probably mended something.
    pub fn retry_if_resumed(&mut self, holds: &Holds) {
        self.failures
            .retain(|id, failure| !holds.is_resumed_since(&id.agent, failure.at));
    }

    /// Whether the agent's first workspace has failed to open.
    pub fn is_failing(&self, agent: &Name) -> bool {
        self.failures.contains_key(&WorkspaceId::new(agent, 0))
    }

    pub fn states(&self) -> BTreeMap<WorkspaceId, decide::Workspace> {
        let mut states = BTreeMap::new();
        for (id, failure) in &self.failures {
            let until = failure.retry_at;
            states.insert(id.clone(), decide::Workspace::Broken { until });
        }
        for (id, slot) in &self.slots {
            let state = match slot {
                Slot::Opening | Slot::Closing => decide::Workspace::Opening,
                Slot::Idle(session) if self.lacks_content(id, session) => continue,
                Slot::Idle(_) => decide::Workspace::Idle,
                Slot::Busy => decide::Workspace::Busy,
            };
            states.insert(id.clone(), state);
        }
        states
    }

    /// Adds why each agent's first workspace does not open. It works on without its further ones.
    pub fn add_failures(&self, holds: &mut Holds, now: Timestamp) {
        for (id, failure) in &self.failures {
            if !Self::is_holding(id, failure, now) {
                continue;
            }
            let agent = &id.agent;
            if let Some(project) = &id.project {
                let held = holds.projects.entry(project.name.clone()).or_default();
                held.workspaces
                    .insert(agent.clone(), failure.reason.clone());
                continue;
            }
            holds
                .workspaces
                .insert(agent.clone(), failure.reason.clone());
            if let Some(build) = &failure.build {
                holds.builds.insert(agent.clone(), build.clone());
            }
        }
    }

    /// Returns the work of opening it. With `restart`, whatever is running in it is killed first.
    pub fn open(
        &mut self,
        control: &ControlRepo,
        approval: &Approved,
        id: WorkspaceId,
        restart: bool,
    ) -> impl Future<Output = Event> + use<> {
        // A session that only lacks content stays open, so its guest keeps all that it has.
        let open_session = match self.slots.insert(id.clone(), Slot::Opening) {
            Some(Slot::Idle(session)) if !restart => Some(*session),
            _ => None,
        };
        // It only informs `status`, so it does not matter if it cannot be noted.
        let mut preparation = None;
        if id.number == 0 {
            preparation = control.state_dir.note_preparation(&id.agent).ok();
        }
        let content = match id.project {
            Some(_) => TrunkContent::default(),
            None => self.content.clone(),
        };
        let engines = self.engines.clone();
        let machine = self.machine_of(&id);
        let spec = self.spec(control, approval, &id);
        let earlier_spec = self.spec_of_earlier_run(control, approval, &id);
        let opened_id = id.clone();
        let state_dir = control.state_dir.clone();
        let open_anew = async move {
            let mut session = match spec {
                Ok(spec) => Session::open(&engines, machine.clone(), &id, spec, restart).await,
                Err(cause) => Err(anyhow!(cause)),
            };
            // A new image that does not build must not strand the work of a run that has begun.
            if session.is_err()
                && let Some(spec) = earlier_spec
                && let Ok(mut fallback) = Session::open(&engines, machine, &id, spec, restart).await
            {
                fallback.is_fallback = true;
                session = Ok(fallback);
            }
            if !restart && let Ok(session) = &session {
                // Without it, the history is only sent again.
                let _ = session.restore_memory(&state_dir).await;
            }
            session
        };
        let open_with_content = async move {
            // Work that is left in a workspace is collected whether or not a fetch would fail.
            if !restart {
                content.fetch().await?;
            }
            let mut session = match open_session {
                Some(session) => session,
                None => open_anew.await?,
            };
            session.is_for_recovery = restart;
            if !restart {
                session.fetched = content.digest().cloned();
            }
            anyhow::Ok(session)
        };
        async move {
            let session = open_with_content.await;
            drop(preparation);
            Event::Workspace(Box::new(Opened {
                id: opened_id,
                session,
            }))
        }
    }

    pub fn opened(&mut self, opened: Opened, now: Timestamp) {
        let id = opened.id;
        self.touch(&id, now);
        match opened.session {
            Ok(session) => {
                let name = &session.workspace.name;
                info!("{}: workspace {name} is ready", id.agent);
                self.failures.remove(&id);
                self.slots.insert(id, Slot::Idle(Box::new(session)));
            }
            Err(error) => {
                self.slots.remove(&id);
                self.record_failure(id, &error, now);
            }
        }
    }

    /// Starts to send trunk's new commits to an idle workspace that is about to get a run.
    pub fn send_trunk(&mut self, id: &WorkspaceId, repo: &Path, trunk: Sha) {
        if let Some(Slot::Idle(session)) = self.slots.get_mut(id) {
            session.trunk_transfer.start(&session.guest, repo, trunk);
        }
    }

    /// Hands an idle workspace to a run.
    pub fn take(&mut self, id: &WorkspaceId) -> Result<Session> {
        if let Some(slot @ Slot::Idle(_)) = self.slots.get_mut(id)
            && let Slot::Idle(mut session) = std::mem::replace(slot, Slot::Busy)
        {
            session.is_for_recovery = false;
            return Ok(*session);
        }
        bail!("{}'s workspace is not idle", id.agent)
    }

    /// Without a session, the workspace must be opened again.
    pub fn give_back(&mut self, id: WorkspaceId, session: Option<Session>, now: Timestamp) {
        self.touch(&id, now);
        match session.filter(|session| !session.needs_new_pod()) {
            Some(session) => self.slots.insert(id, Slot::Idle(Box::new(session))),
            None => self.slots.remove(&id),
        };
    }

    fn spec(
        &mut self,
        control: &ControlRepo,
        approval: &Approved,
        id: &WorkspaceId,
    ) -> SpecOrError {
        let key = (id.agent.clone(), id.project.clone());
        if let Some(spec) = self.specs.get(&key) {
            return spec.clone();
        }
        let spec = containers::workspace_spec_in(control, approval, id, &self.env_files);
        let spec = spec.map(Arc::new).map_err(|error| one_line(&error));
        // A project's error may end with its next fetch.
        if spec.is_ok() || id.project.is_none() {
            self.specs.insert(key, spec.clone());
        }
        spec
    }

    /// What the workspace was for its run in progress, if that began under another approval.
    fn spec_of_earlier_run(
        &self,
        control: &ControlRepo,
        present: &Approved,
        id: &WorkspaceId,
    ) -> Option<Arc<WorkspaceSpec>> {
        let approval = self.approvals_of_runs.get(id)?;
        if approval.commit == present.commit {
            return None;
        }
        let spec = containers::workspace_spec_in(control, approval, id, &self.env_files);
        spec.ok().map(Arc::new)
    }

    fn record_failure(&mut self, id: WorkspaceId, error: &anyhow::Error, now: Timestamp) {
        let reason = one_line(error);
        let previous = self.failures.get(&id);
        if previous.is_none_or(|previous| previous.reason != reason) {
            warn!("{}: {reason}", id.agent);
        }
        let count = previous.map_or(1, |previous| previous.count + 1);
        let failure = Failure {
            machine: self.machine_of(&id),
            reason,
            build: FailedBuild::of(error),
            count,
            at: now,
            retry_at: RetryPolicy::CONTAINER.next_try(count, now),
        };
        self.failures.insert(id, failure);
    }
}

fn is_pipe_wanted(id: &WorkspaceId, leases: &[Lease]) -> bool {
    leases
        .iter()
        .any(|lease| lease.purpose == Purpose::Pipe && WorkspaceId::of_lease(lease) == *id)
}

pub fn workspace_of(engine: &Engine, id: &WorkspaceId) -> Workspace {
    Workspace::new(engine, &id.agent, id.number).in_project(id.project.as_ref())
}

/// For each workspace with a run in progress, the approval under which that run began.
fn approvals_of_runs(control: &ControlRepo, board: &Board) -> BTreeMap<WorkspaceId, Arc<Approved>> {
    let mut approvals = BTreeMap::new();
    for status in &board.tasks {
        if let Some(run) = status.facts.in_progress()
            && !status.is_withdrawn()
            && let Some(approval) = control.chain.approval(run.approval)
        {
            approvals.insert(WorkspaceId::of_run(run), approval.clone());
        }
    }
    approvals
}
