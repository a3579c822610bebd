//! What every step of a run needs to know.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use crate::app::briefing::sparse_checkout::{self, CheckoutNeeds, FoldersToOmit};
use crate::app::containers::{self, SupplyRequest};
use crate::broker::OperatorNotes;
use crate::broker::RunObservations;
use crate::daemon::kept_folders::RemovableFolder;
use crate::git::{ApprovedSources, Repo};
use crate::model::config::Config;
use crate::model::egress::Grant;
use crate::model::layout;
use crate::model::names::{Sha, TaskId};
use crate::model::project::ProjectId;
use crate::model::records::{End, Run};
use crate::model::task::Mode;
use crate::model::values::Span;
use crate::planner::decide::Stop;
use crate::protocol::message::{Checkout, Shortage, SparseCheckout};
use crate::protocol::supply::Supplies;
use crate::runtime::Guest;
use crate::store::StateDir;
use crate::store::lease::{self, Lease, Purpose};
use crate::store::log::Log;

pub struct RunContext {
    pub control_repo: PathBuf,
    /// The repo that the agent has a clone of: the control repo, or a project's mirror.
    pub repo: PathBuf,
    pub git_dir: PathBuf,
    /// The config that the run sees, which for a project is not the whole.
    pub config: Arc<Config>,
    pub whole_config: Arc<Config>,
    /// `None` if trunk has no submodule and no LFS file.
    pub sources: Option<ApprovedSources>,
    /// The own branch of `repo`.
    pub trunk_name: String,
    pub task: TaskId,
    pub title: String,
    pub mode: Mode,
    pub run: Run,
    pub log: Log,
    /// The agent has this long. So have `workspace.setup`, and all the checks together.
    pub timeout: Span,
    pub stop: watch::Receiver<Option<Stop>>,
    /// The limit on disk for which the services that were last started have been removed.
    pub services_shortage: watch::Sender<Option<Shortage>>,
    /// The head of this task's work that trunk already has.
    pub landed: Option<Sha>,
    /// A person asked for changes to work that was in review.
    pub is_revision: bool,
    /// The task repeats, so a run may find nothing to do.
    pub is_scheduled: bool,
    pub folders_to_omit: FoldersToOmit,
    /// The only kept folders that may be removed to make room.
    pub removable_folders: Vec<RemovableFolder>,
    /// Another branch that holds the work which this run carries on.
    pub predecessor: Option<String>,
    /// Where the run is saved once only its checks are left, so that a crash does not repeat it.
    pub checkpoint: PathBuf,
    /// Where the task's session is kept.
    pub session_file: PathBuf,
    /// Holds the briefing as the agent was given it.
    pub briefing_file: PathBuf,
    pub operator_notes: Arc<OperatorNotes>,
    /// The folder on the host to which the run's output is copied.
    pub output: PathBuf,
    /// A run by hand lasts for as long as its person holds this lease.
    pub lease: Option<(StateDir, Lease)>,
}

impl RunContext {
    /// The guest's name for this run. It has the time, so a ledger that was reset cannot reuse it.
    pub fn name(&self) -> String {
        let started_at = self.run.started_at.strftime("%Y%m%d-%H%M%S%.3f");
        format!("{}-{started_at}", self.task)
    }

    /// Does git work on a thread where it cannot stall the model streams of other runs.
    pub(super) async fn in_repo<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Repo, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.clone();
        tokio::task::spawn_blocking(move || work(&Repo::open(&context.repo)?, &context)).await?
    }

    /// As [`Self::in_repo`], in the control repo, where the task's branch is.
    pub(super) async fn in_control_repo<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Repo, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.clone();
        let in_thread = move || work(&Repo::open(&context.control_repo)?, &context);
        tokio::task::spawn_blocking(in_thread).await?
    }

    pub(super) fn stop_request(&self) -> Option<Stop> {
        *self.stop.borrow()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop_request().is_some()
    }

    /// Waits until the loop asks the run to stop, or has itself gone.
    pub(super) async fn stop_requested(&self) -> Stop {
        let mut receiver = self.stop.clone();
        match receiver.wait_for(Option::is_some).await {
            Ok(request) => request.unwrap_or(Stop::Interrupted),
            Err(_) => Stop::Interrupted,
        }
    }

    pub(super) fn session_by_hand(&self) -> Option<&lease::Session> {
        let (_, lease) = self.lease.as_ref()?;
        match &lease.purpose {
            Purpose::Work(session) => Some(session),
            Purpose::Look | Purpose::Pipe => None,
        }
    }

    /// The hosts that the config grants to the run's agent.
    pub(super) fn granted_egress(&self) -> Vec<Grant> {
        match self.config.agent(&self.run.agent) {
            Some(agent) => agent.egress.to_vec(),
            None => Vec::new(),
        }
    }

    /// Moves what a broker saw a process reach for to the run's end.
    pub(super) fn record_reach(&self, end: &mut End, observations: &mut RunObservations) {
        end.reach.append(&mut observations.reach);
        if end.egress_fix.is_some() || observations.wanted_egress.is_empty() {
            return;
        }
        let mut grants = self.granted_egress();
        let mut grantee = &self.run.agent;
        if let Some(ProjectId { name, .. }) = self.run.project_id()
            && let Some(project) = self.whole_config.project(name)
        {
            grants = project.egress.to_vec();
            grantee = name;
        }
        grants.append(&mut observations.wanted_egress);
        let quoted: Vec<String> = grants.iter().map(|grant| format!("\"{grant}\"")).collect();
        let hosts = quoted.join(", ");
        let fix = format!("to allow it, give {grantee} `egress: [{hosts}]` in the config");
        end.egress_fix = Some(self.log.mask.apply(&fix));
    }

    pub(super) fn describe_shortage(&self, shortage: Shortage) -> String {
        let limits = &self.config.workspace;
        match shortage {
            Shortage::Memory => {
                let mebibytes = limits.memory.0 >> 20;
                format!("it ran out of memory; raise `workspace.memory` from {mebibytes}m")
            }
            Shortage::Pids => format!(
                "it ran out of pids (processes and threads); raise `workspace.pids` from {}",
                limits.pids
            ),
            Shortage::Disk => format!(
                "it wrote more than its disk allows; raise `workspace.disk` from {}m",
                limits.disk.0 >> 20
            ),
            Shortage::FreeSpace => "it was stopped short of `workspace.disk` because the disk is \
                                    nearly full; make room there"
                .into(),
        }
    }

    /// Checks out the run's start. Returns the folder to which the guest moved work that it found.
    pub(super) async fn check_out(self: &Arc<Self>, guest: &Guest) -> Result<Option<String>> {
        let mut sparse = None;
        if !self.folders_to_omit.is_empty() {
            let choosing = self.in_repo(|repo, context| context.sparse_checkout(repo));
            sparse = choosing.await?;
        }
        let checkout = Checkout {
            sparse,
            supplies: self.supply(guest, self.run.code_start()).await?,
            ..self.checkout()
        };
        containers::check_out(guest, &self.repo, checkout).await
    }

    /// As [`Self::check_out`], for a whole clone whose changes are thrown away.
    pub(super) async fn check_out_scratch(
        &self,
        guest: &Guest,
        commit: Sha,
    ) -> Result<Option<String>> {
        let checkout = Checkout {
            // Under another name, the clone can never be collected as the run's work.
            run: "scratch".into(),
            start: commit.to_string(),
            is_scratch: true,
            supplies: self.supply(guest, commit).await?,
            ..self.checkout()
        };
        containers::check_out(guest, &self.repo, checkout).await
    }

    /// Sends the guest the tags, submodules and LFS content for a checkout of `start`.
    async fn supply(&self, guest: &Guest, start: Sha) -> Result<Supplies> {
        let request = SupplyRequest {
            repo: self.repo.clone(),
            git_dir: self.git_dir.clone(),
            trunk_name: self.trunk_name.clone(),
            trunk: self.run.code_trunk(),
            start,
            sources: self.sources.clone(),
            needs_all_of_trunk: true,
        };
        let supplied = containers::supply(guest, request).await?;
        if let Some(warning) = supplied.warning {
            self.log.note(warning);
        }
        Ok(supplied.supplies)
    }

    fn checkout(&self) -> Checkout {
        Checkout {
            run: self.name(),
            agent: self.run.agent.to_string(),
            trunk_name: self.trunk_name.clone(),
            trunk: self.run.code_trunk().to_string(),
            branch: self.run.branch.clone(),
            start: self.run.code_start().to_string(),
            is_scratch: false,
            author: self.session_by_hand().map(|session| session.author.clone()),
            sparse: None,
            supplies: Supplies::default(),
        }
    }

    /// What the checkout of a repo with very many tasks omits.
    fn sparse_checkout(&self, repo: &Repo) -> Result<Option<SparseCheckout>> {
        let documents = self.run.receipt.iter();
        let mut paths: Vec<_> = documents.map(|document| document.path.clone()).collect();
        // Trunk may have the task's handoff from earlier work, and the agent is asked to write it.
        paths.push(layout::handoff(&self.task));
        let needs = CheckoutNeeds {
            trunk: self.run.upstream(),
            start: self.run.start,
            paths,
        };
        sparse_checkout::choose(repo, &self.folders_to_omit, &needs)
    }
}
