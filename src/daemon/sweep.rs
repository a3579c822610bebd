//! Removes what is old and of no more use. It never removes work that has not landed, a
//! workspace's volume or a run's output.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::{attachments, chat, containers, scratch};
use crate::base::text;
use crate::daemon::workspaces::workspace_of;
use crate::git::remote::{Push, unattended};
use crate::git::{
    Repo, attachments_branch, code_branches_of, is_attachments_branch, is_code_branch,
};
use crate::model::machine::Machine;
use crate::model::names::Sha;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::planner::decide::WorkspaceId;
use crate::runtime::kubernetes::ExecPod;
use crate::runtime::services::Services;
use crate::runtime::{Engine, Engines, ImageSpec, Role};
use crate::store::StateDir;
use crate::store::index::{IndexedTask, Selection};

/// How long the daemon waits between sweeps.
pub const INTERVAL: SignedDuration = SignedDuration::from_hours(6);

/// How many finished tasks are in memory at once.
const BATCH_SIZE: usize = 200;

/// What is to be removed.
pub struct Sweep {
    repo_folder: PathBuf,
    state_dir: StateDir,
    trunk: Sha,
    /// What ended before this time is old.
    cutoff: Timestamp,
    logs: Vec<PathBuf>,
    branches: Vec<String>,
    /// The push that deletes the same branches on the remote.
    remote_deletion: Option<Command>,
    remote_timeout: Duration,
    /// The workspaces that are configured, or that hold a run.
    workspaces_in_use: Vec<WorkspaceId>,
    /// `None` if the approved image cannot be worked out. No image is then removed.
    current_image: Option<ImageSpec>,
    machines: BTreeSet<Option<Machine>>,
}

/// Finds the old files and branches of tasks and executions.
struct Search<'a> {
    control: &'a ControlRepo,
    board: &'a Board,
    cutoff: Timestamp,
    logs: Vec<PathBuf>,
    branches: Vec<String>,
    remote_deletions: Vec<(String, Push)>,
}

impl Sweep {
    pub fn plan(control: &ControlRepo, board: &Board, now: Timestamp) -> Result<Self> {
        let repo = &control.repo;
        let approved = &board.trunk.approved;
        let mut search = Search {
            control,
            board,
            cutoff: now.saturating_sub(approved.config.keep.0)?,
            logs: Vec::new(),
            branches: Vec::new(),
            remote_deletions: Vec::new(),
        };
        search.add_tasks(&board.tasks)?;
        for rows in search.finished_tasks_with_leftovers()?.chunks(BATCH_SIZE) {
            search.add_tasks(&board.archive.read(rows)?)?;
        }
        search.add_execution_logs();
        search.add_attachments()?;

        let remote_deletion = if search.remote_deletions.is_empty() {
            None
        } else {
            Some(repo.push_command(&search.remote_deletions)?)
        };
        Ok(Self {
            repo_folder: repo.folder().into(),
            state_dir: control.state_dir.clone(),
            trunk: board.trunk.head,
            cutoff: search.cutoff,
            logs: search.logs,
            branches: search.branches,
            remote_deletion,
            remote_timeout: repo.remote_timeout(),
            workspaces_in_use: workspaces_in_use(board),
            current_image: containers::image_spec(repo, &approved.sources(), None).ok(),
            machines: approved.config.machines(),
        })
    }

    /// Returns what it removed, or in a dry run what it would. An engine or a remote that is down
    /// does not keep it from the rest, and the first such error is returned at the end.
    pub async fn perform(mut self, engines: Engines, is_dry_run: bool) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        let mut result = Ok(());
        for machine in &self.machines {
            let swept = match engines.connect(machine.as_ref()).await {
                Ok(engine) => self.sweep_engine(&engine, is_dry_run, &mut removed).await,
                Err(error) => Err(error),
            };
            result = result.and(swept);
        }
        for branch in &self.branches {
            removed.push(format!("the branch {branch}"));
        }
        if !self.logs.is_empty() {
            removed.push(text::count(self.logs.len(), "log file"));
        }
        if !is_dry_run {
            if let Some(push) = self.remote_deletion.take() {
                result = result.and(unattended(push, self.remote_timeout).await);
            }
            tokio::task::spawn_blocking(move || self.sweep_repo()).await??;
        }
        result.map(|()| removed)
    }

    pub(super) async fn perform_and_log(self, engines: Engines) -> Result<()> {
        for removed in self.perform(engines, false).await? {
            info!("swept away {removed}");
        }
        Ok(())
    }

    fn sweep_repo(&self) -> Result<()> {
        let repo = Repo::open(&self.repo_folder)?;
        for log in &self.logs {
            std::fs::remove_file(log)?;
        }
        for branch in &self.branches {
            if is_code_branch(branch) || is_attachments_branch(branch) {
                repo.delete_branch(branch)?;
            } else {
                repo.retire_branch(branch, self.trunk)?;
            }
        }
        repo.repack()
    }

    async fn sweep_engine(
        &self,
        engine: &Engine,
        is_dry_run: bool,
        removed: &mut Vec<String>,
    ) -> Result<()> {
        let mut in_use = Vec::new();
        for workspace in &self.workspaces_in_use {
            in_use.push(workspace_of(engine, workspace).name);
        }
        if !is_dry_run {
            scratch::remove_abandoned(engine, &self.state_dir).await?;
        }
        for name in chat::close_idle_sandboxes(engine, &self.state_dir, is_dry_run).await? {
            removed.push(format!("the container {name}"));
        }
        if engine.cluster.is_some() {
            sweep_ended_commands(engine, is_dry_run, removed).await?;
        }
        sweep_services(engine, &in_use, is_dry_run, removed).await?;
        for container in engine.runtime.containers(Role::Workspace).await? {
            let name = container.name;
            // A name with a dot is that of a command's own container, which the command removes.
            if in_use.contains(&name) || name.contains('.') {
                continue;
            }
            if !is_dry_run {
                engine.runtime.remove_container(&name).await?;
            }
            removed.push(format!("the container {name}"));
        }

        let Some(current_image) = &self.current_image else {
            return Ok(());
        };
        for tag in engine.images.unused(current_image, self.cutoff).await? {
            // The engine refuses to remove an image that something has come to need.
            if is_dry_run || engine.images.remove(&tag).await.is_ok() {
                removed.push(format!("the image {tag}"));
            }
        }
        Ok(())
    }
}

impl Search<'_> {
    /// The archived tasks that have an old run, and still have logs or a branch.
    fn finished_tasks_with_leftovers(&self) -> Result<Vec<IndexedTask>> {
        let repo = &self.control.repo;
        let with_logs = self.control.state_dir.tasks_with_logs();
        let exists = |branch: &str| {
            repo.local_branch(branch).is_some() || repo.remote_branch(branch).is_some()
        };
        self.board.archive.pick(Selection::All, |row| {
            let finished = row.finished.as_ref()?;
            if !finished.runs.iter().any(|run| run.ended_at < self.cutoff) {
                return None;
            }
            let has_leftovers =
                with_logs.contains(&*row.id) || finished.branch.as_deref().is_some_and(exists);
            has_leftovers.then_some(row)
        })
    }

    fn add_tasks(&mut self, tasks: &[TaskStatus]) -> Result<()> {
        for status in tasks {
            let facts = &status.facts;
            if status.state.is_finished() || facts.repeats() {
                self.add_run_logs(facts);
            }
            self.add_branch_if_merged(facts)?;
        }
        Ok(())
    }

    fn add_run_logs(&mut self, facts: &TaskFacts) {
        let Some(record) = &facts.record else {
            return;
        };
        for run in record.runs_of_every_generation() {
            if run.end.as_ref().is_some_and(|end| end.at < self.cutoff) {
                let log = self.control.log_of(&facts.id, run);
                self.add_log(self.control.briefing_of(&facts.id, run));
                self.add_log(log.with_extension("unchecked.json"));
                self.add_log(log);
                if facts
                    .runs()
                    .last()
                    .is_none_or(|last| last == run || last.generation != run.generation)
                {
                    self.add_log(self.control.session_of(&facts.id, run));
                }
            }
        }
    }

    fn add_branch_if_merged(&mut self, facts: &TaskFacts) -> Result<()> {
        let (Some(landing), Some(run)) = (&facts.landing, facts.runs().last()) else {
            return Ok(());
        };
        if !landing.done || landing.at >= self.cutoff || !facts.has_landed() {
            return Ok(());
        }
        let repo = &self.control.repo;
        let is_here = repo.local_branch(&run.branch) == Some(landing.head);
        let is_on_remote = repo.remote_branch(&run.branch) == Some(landing.head);
        if !is_here && !is_on_remote {
            return Ok(());
        }
        // After a squash only the branch keeps its commits, and an unsigned merge can be taken back.
        if !repo.contains(self.board.trunk.approved.commit, landing.head)? {
            return Ok(());
        }
        if facts.project.is_some() {
            for branch in code_branches_of(repo, &facts.id)? {
                if let Some(tip) = repo.remote_branch(&branch) {
                    self.remote_deletions
                        .push((branch.clone(), Push::Delete(tip)));
                }
                self.branches.push(branch);
            }
        }
        self.branches.push(run.branch.clone());
        if is_on_remote {
            let deletion = Push::Delete(landing.head);
            self.remote_deletions.push((run.branch.clone(), deletion));
        }
        Ok(())
    }

    fn add_attachments(&mut self) -> Result<()> {
        for tree in attachments::unused(self.control, self.board, self.cutoff)? {
            let branch = attachments_branch(tree);
            if let Some(tip) = self.control.repo.remote_branch(&branch) {
                let deletion = (branch.clone(), Push::Delete(tip));
                self.remote_deletions.push(deletion);
            }
            self.branches.push(branch);
        }
        Ok(())
    }

    fn add_execution_logs(&mut self) {
        let state_dir = &self.control.state_dir;
        for execution in &self.board.executions {
            let ended_at = execution.progress.ended_at;
            if execution.is_settled() && ended_at.is_some_and(|time| time < self.cutoff) {
                let key = execution.key();
                self.add_log(state_dir.execution_log(key.approval, &key.line));
            }
        }
    }

    fn add_log(&mut self, path: PathBuf) {
        if path.exists() {
            self.logs.push(path);
        }
    }
}

/// Removes the services of workspaces that are no longer in use, or that have stopped. A run may
/// be starting in any other, and the daemon removes the services of those as it opens them.
async fn sweep_services(
    engine: &Engine,
    workspaces_in_use: &[String],
    is_dry_run: bool,
    removed: &mut Vec<String>,
) -> Result<()> {
    let runtime = &engine.runtime;
    // These are listed first, so that none is of a workspace that starts after the next listing.
    let services = runtime.containers(Role::Service).await?;
    let volumes = runtime.volumes(Role::Service).await?;
    let mut live = runtime.containers(Role::Workspace).await?;
    // A name with a dot is that of a command's own container.
    live.retain(|workspace| {
        workspace.is_running
            && (workspaces_in_use.contains(&workspace.name) || workspace.name.contains('.'))
    });
    let is_left_over = |name: &str| {
        let owner = Services::workspace_of(name);
        !live.iter().any(|workspace| workspace.name == owner)
    };
    for container in services {
        if !is_left_over(&container.name) {
            continue;
        }
        if !is_dry_run {
            runtime.remove_container(&container.name).await?;
        }
        removed.push(format!("the container {}", container.name));
    }
    for volume in volumes {
        if !is_dry_run && is_left_over(&volume) {
            runtime.remove_volume(&volume).await?;
        }
    }
    Ok(())
}

fn workspaces_in_use(board: &Board) -> Vec<WorkspaceId> {
    let mut workspaces = Vec::new();
    for task in &board.tasks {
        if let Some(run) = task.facts.in_progress() {
            workspaces.push(WorkspaceId::of_run(run));
        }
    }
    workspaces.extend(WorkspaceId::all_of(&board.trunk.approved.config));
    workspaces
}

/// An engine removes the container of an `agentlab exec` that was killed, and a cluster does not.
async fn sweep_ended_commands(
    engine: &Engine,
    is_dry_run: bool,
    removed: &mut Vec<String>,
) -> Result<()> {
    for pod in engine.runtime.containers(Role::Job).await? {
        if !pod.is_running && ExecPod::is_name_of_one(&pod.name) {
            if !is_dry_run {
                engine.runtime.remove_container(&pod.name).await?;
            }
            removed.push(format!("the container {}", pod.name));
        }
    }
    Ok(())
}
