//! A run by hand, as the person's command sees it.
//!
//! The command leases a workspace for a task. The daemon answers the lease with a run, as it would
//! start any other, and collects the work when the lease ends.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::board::Board;
use super::control_repo::ControlRepo;
use super::watch::{BoardWatcher, Changed, LogWatcher};
use super::workspace_lease::{WorkspaceLease, is_run_of};
use crate::base::problem::refuse;
use crate::base::{clock, text};
use crate::git::Repo;
use crate::model::names::{Name, TaskId};
use crate::model::project::ProjectId;
use crate::model::records::Run;
use crate::model::task_status::{State, TaskStatus};
use crate::planner::decide::WorkspaceId;
use crate::planner::projects::project_fault;
use crate::protocol::READY;
use crate::runtime::Progress;
use crate::store::lease::{Lease, Purpose, Session};
use crate::store::log::Reader;

pub struct ByHandRequest<'a> {
    pub agent: &'a Name,
    /// Which of the agent's workspaces, from 0.
    pub workspace: usize,
    /// The task's id, or any unique start of it.
    pub task: &'a str,
    /// With no command, the agent's own CLI is started.
    pub command: Option<Vec<String>>,
}

/// Follows the run that a lease has asked for. It outlives the lease.
pub struct RunByHand {
    task: TaskId,
    lease: Lease,
}

impl RunByHand {
    /// Asks the daemon for the run, unless something holds it. Dropping the lease ends the run.
    pub fn request(
        control: &mut ControlRepo,
        request: ByHandRequest<'_>,
    ) -> Result<(Self, WorkspaceLease)> {
        let agent = request.agent;
        let board = control.board(clock::now())?;
        let task = board.find(request.task)?;
        board.trunk.approved.config.require_agent(agent)?;
        require_open_and_idle(control, task)?;
        if let Some(hold) = hold_on_repo(control, &board, task, agent)? {
            bail!("{hold}");
        }
        let session = Session {
            task: task.facts.id.clone(),
            command: request.command,
            author: author(&control.repo)?,
        };
        let purpose = Purpose::Work(session);
        let config = &board.trunk.approved.config;
        let mut workspace = WorkspaceId::new(agent, request.workspace);
        if let Some(ProjectId { name, .. }) = &task.facts.project {
            control.fetch_project(config, name)?;
            workspace.project = config.project_id(name);
        }
        let leased = WorkspaceLease::take(control, workspace, purpose)?;
        let run = Self {
            task: task.facts.id.clone(),
            lease: leased.lease.clone(),
        };
        Ok((run, leased))
    }

    /// Passes on the run's log, with the output of its set-up, until the person can go in.
    pub async fn wait_until_ready(
        &self,
        control: &mut ControlRepo,
        progress: Progress<'_>,
    ) -> Result<()> {
        let mut watcher = BoardWatcher::new_or_polling(control);
        let path = self.wait_until_started(control, &mut watcher).await?;
        let mut log = LogWatcher::default().follow(&path);
        let mut reader = Reader::new(path);
        let mut changed = Changed::Board;
        loop {
            // The board is read before the log, so that all of a failed set-up's output is shown.
            let mut end = None;
            if changed == Changed::Board {
                let board = control.board(clock::now())?;
                let run = self.run_of(board.find(&self.task)?);
                end = run.context("the run did not start")?.end.clone();
            }
            while let Some(entry) = reader.next()? {
                if entry.text == READY {
                    return Ok(());
                }
                progress(&entry.text);
            }
            if let Some(end) = end {
                bail!("the run did not start: {}", end.reason.unwrap_or_default());
            }
            require_daemon(control)?;
            changed = watcher.changed_or(&mut log).await;
        }
    }

    /// Returns the path of the run's log, once the ledger has the run.
    async fn wait_until_started(
        &self,
        control: &mut ControlRepo,
        watcher: &mut BoardWatcher,
    ) -> Result<PathBuf> {
        let agent = &self.lease.agent;
        // At first the ledger may still have an earlier daemon's holds.
        let mut has_waited = false;
        loop {
            let board = control.board(clock::now())?;
            let task = board.find(&self.task)?;
            if let Some(run) = self.run_of(task) {
                return Ok(control.log_of(&self.task, run));
            }
            if let Some(other) = task.facts.in_progress() {
                let other = &other.agent;
                bail!("the run did not start: {other} began on it meanwhile");
            }
            if let Err(cause) = &task.facts.task {
                bail!("the run did not start: {cause}");
            }
            if let Some(hold) = hold_on_repo(control, &board, task, agent)? {
                bail!("the run did not start: {hold}");
            }
            let holds = &control.ledger.daemon.holds;
            let workspace_failures = match &self.lease.project {
                Some(project) => holds
                    .projects
                    .get(&project.name)
                    .map(|held| &held.workspaces),
                None => Some(&holds.workspaces),
            };
            let failure = workspace_failures.and_then(|failures| failures.get(agent));
            let failure = failure.or(holds.tasks.get(&self.task));
            if has_waited && let Some(failure) = failure {
                bail!("the run did not start: {failure}");
            }
            require_daemon(control)?;
            watcher.changed().await;
            has_waited = true;
        }
    }

    /// Returns the task as it is once the daemon has collected the work. The lease must have ended.
    pub async fn wait_until_collected(&self, control: &mut ControlRepo) -> Result<TaskStatus> {
        let mut watcher = BoardWatcher::new_or_polling(control);
        loop {
            // This is read before the board, since a daemon may collect the work and then exit.
            let is_daemon_running = control.state_dir.daemon_is_running();
            let board = control.board(clock::now())?;
            let task = board.find(&self.task)?;
            if self.run_of(task).is_none_or(|run| run.end.is_some()) {
                return Ok(task.clone());
            }
            if !is_daemon_running {
                refuse!(
                    "the daemon has stopped",
                    "the next `agentlab up` collects what you did"
                );
            }
            watcher.changed().await;
        }
    }

    /// Returns `None` until the run has begun.
    fn run_of<'a>(&self, task: &'a TaskStatus) -> Option<&'a Run> {
        let mut runs = task.facts.runs().iter();
        runs.rfind(|run| is_run_of(&self.lease, run))
    }
}

fn require_open_and_idle(control: &ControlRepo, task: &TaskStatus) -> Result<()> {
    let id = &task.facts.id;
    let state = task.state;
    if matches!(
        state,
        State::Invalid | State::Cancelled | State::Reverted | State::Merged | State::Done
    ) {
        let hint = match &task.reason {
            Some(reason) => reason.to_string(),
            None => "add a new task".into(),
        };
        refuse!(
            "{id} cannot be worked on now; its state is {state}",
            "{hint}"
        );
    }
    let Some(run) = task.facts.in_progress() else {
        return Ok(());
    };
    if control.state_dir.daemon_is_running() {
        bail!("{} is at work on {id}; wait for that to end", run.agent);
    }
    refuse!(
        "a run on {id} was cut short, and its work is still in the workspace",
        "collect it with `agentlab up --once`"
    )
}

/// What keeps every run of this agent from starting, by hand or not.
///
/// A pause, a budget or a missing key holds only the runs that the daemon chooses by itself.
fn hold_on_repo(
    control: &mut ControlRepo,
    board: &Board,
    task: &TaskStatus,
    agent: &Name,
) -> Result<Option<String>> {
    if let Some(halt) = &board.trunk.halt {
        return Ok(Some(halt.to_string()));
    }
    if let Some(fault) = project_fault(&task.facts, &board.trunk.approved.config) {
        return Ok(Some(fault));
    }
    let projects = control.unready_projects(&board.trunk, [&task.facts].into_iter())?;
    if let Some(hold) = projects.values().next() {
        return Ok(Some(hold.to_string()));
    }
    let unready = control.unready_agents(&board.trunk)?;
    Ok(unready.get(agent).map(ToString::to_string))
}

/// The name and the email for the person's commits.
fn author(repo: &Repo) -> Result<[String; 2]> {
    let Some((name, email)) = repo.setting("user.name").zip(repo.setting("user.email")) else {
        bail!("git does not know who you are; set user.name and user.email with `git config`");
    };
    Ok([text::line(&name), text::line(&email)])
}

fn require_daemon(control: &ControlRepo) -> Result<()> {
    if !control.state_dir.daemon_is_running() {
        bail!("the run did not start: the daemon has stopped");
    }
    Ok(())
}
