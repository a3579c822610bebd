//! Removes what is old and of no more use. It never removes work that has not landed, a volume or a run's output.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::app::containers;
use crate::app::control_repo::ControlRepo;
use crate::git::Repo;
use crate::git::remote::{Push, unattended};
use crate::model::edges::Machine;
use crate::model::names::Sha;
use crate::model::task_status::{State, TaskStatus};
use crate::runtime::{Container, Engine, Engines, ImageSpec, Role, Workspace};
use crate::store::index::Selection;

pub struct Sweep {
    repo: PathBuf,
    trunk: Sha,
    before: Timestamp,
    logs: Vec<PathBuf>,
    branches: Vec<String>,
    /// Of the same branches on the remote.
    deletions: Option<std::process::Command>,
    remote_timeout: std::time::Duration,
    /// The workspaces that are configured, or that hold a run.
    seats: Vec<(String, usize)>,
    recipe: Option<ImageSpec>,
    machines: BTreeSet<Option<Machine>>,
}

/// The archived tasks that still have logs or a branch, and a run that ended before `before`.
fn finished_with_leftovers(
    control: &ControlRepo,
    board: &Board,
    before: Timestamp,
) -> Result<Vec<TaskStatus>> {
    let repo = &control.repo;
    let with_logs = control.home.tasks_with_logs();
    let has_branch =
        |branch: &str| repo.local_branch(branch).is_some() || repo.remote_branch(branch).is_some();
    let rows = board.archive.pick(Selection::All, |row| {
        let finished = row.finished.as_ref()?;
        let is_old = finished.runs.iter().any(|run| run.ended_at < before);
        let is_wanted = is_old
            && (with_logs.contains(&*row.id) || finished.branch.as_deref().is_some_and(has_branch));
        is_wanted.then_some(row)
    })?;
    board.archive.read(&rows)
}

impl Sweep {
    pub fn plan(control: &ControlRepo, board: &Board, now: Timestamp) -> Result<Self> {
        let (repo, approved) = (&control.repo, &board.trunk.approved);
        let before = now.saturating_sub(approved.config.keep.0)?;
        let (mut logs, mut branches, mut seats) = (Vec::new(), Vec::new(), Vec::new());
        let mut deletions = Vec::new();
        let finished = finished_with_leftovers(control, board, before)?;
        for card in board.tasks.iter().chain(&finished) {
            let source = &card.facts;
            seats.extend(
                source
                    .in_progress()
                    .map(|run| (run.agent.to_string(), run.seat)),
            );
            let landed = source
                .landing
                .as_ref()
                .filter(|landing| landing.done && landing.at < before);
            let is_over = card.state >= State::Cancelled
                || source
                    .task
                    .as_ref()
                    .is_ok_and(|task| task.schedule.is_some());
            for run in source
                .record
                .iter()
                .filter(|_| is_over)
                .flat_map(|record| record.runs_of_every_generation())
            {
                if run.end.as_ref().is_some_and(|end| end.at < before) {
                    let log = control.log_of(&source.id, run);
                    logs.extend([
                        control.briefing_of(&source.id, run),
                        log.with_extension("unchecked.json"),
                        log,
                    ]);
                }
            }
            if let Some((landing, run)) = landed
                .zip(source.runs().last())
                .filter(|_| source.has_landed())
            {
                let [here, there] = [
                    repo.local_branch(&run.branch),
                    repo.remote_branch(&run.branch),
                ]
                .map(|tip| tip == Some(landing.head));
                // After a squash the branch is all that keeps its commits, and an unsigned merge can be taken back.
                if (here || there) && repo.contains(approved.commit, landing.head)? {
                    branches.push(run.branch.clone());
                    deletions
                        .extend(there.then(|| (run.branch.clone(), Push::Delete(landing.head))));
                }
            }
        }
        let old = board.executions.iter().filter(|execution| {
            execution.is_settled() && execution.progress.ended_at.is_some_and(|at| at < before)
        });
        logs.extend(old.map(|execution| {
            control
                .home
                .execution_log(execution.approval.commit, &execution.entry.line)
        }));
        logs.retain(|path| path.exists());
        seats.extend(approved.config.agents.iter().flat_map(|(name, agent)| {
            (0..agent.value.parallel.get()).map(|seat| (name.to_string(), seat))
        }));
        let recipe = containers::image_spec(repo, approved, None).ok();
        Ok(Self {
            repo: repo.folder().into(),
            trunk: board.trunk.head,
            before,
            logs,
            branches,
            deletions: (!deletions.is_empty())
                .then(|| repo.push_command(&deletions))
                .transpose()?,
            remote_timeout: repo.remote_timeout(),
            seats,
            recipe,
            machines: approved.config.machines(),
        })
    }

    /// Returns what it removed, or with `is_dry` what it would.
    pub async fn perform(mut self, engines: Engines, is_dry: bool) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        let mut result = Ok(());
        for machine in &self.machines {
            let swept = async {
                self.sweep_engine(
                    &engines.connect(machine.as_ref()).await?,
                    is_dry,
                    &mut removed,
                )
                .await
            };
            result = result.and(swept.await);
        }
        removed.extend(
            self.branches
                .iter()
                .map(|branch| format!("the branch {branch}")),
        );
        removed.extend(
            (!self.logs.is_empty()).then(|| crate::base::text::count(self.logs.len(), "log file")),
        );
        if !is_dry {
            if let Some(push) = self.deletions.take() {
                result = result.and(unattended(push, self.remote_timeout).await);
            }
            let tidy = move || {
                let repo = Repo::open(&self.repo)?;
                self.logs.iter().try_for_each(std::fs::remove_file)?;
                self.branches
                    .iter()
                    .try_for_each(|branch| repo.retire_branch(branch, self.trunk))?;
                repo.repack()
            };
            tokio::task::spawn_blocking(tidy).await??;
        }
        result.map(|()| removed)
    }

    async fn sweep_engine(
        &self,
        engine: &Engine,
        is_dry: bool,
        removed: &mut Vec<String>,
    ) -> Result<()> {
        let wanted: Vec<String> = self
            .seats
            .iter()
            .map(|(agent, seat)| Workspace::new(engine, agent, *seat).name)
            .collect();
        for Container { name, .. } in engine
            .runtime
            .containers(Role::Workspace)
            .await?
            .into_iter()
            .filter(|Container { name, .. }| !wanted.contains(name) && !name.contains('.'))
        {
            if !is_dry {
                engine.runtime.remove_container(&name).await?;
            }
            removed.push(format!("the container {name}"));
        }
        let Some(present) = &self.recipe else {
            return Ok(());
        };
        for tag in engine.images.unused(present, self.before).await? {
            // One that another image or a container has come to need is refused, and stays.
            if is_dry || engine.images.remove(&tag).await.is_ok() {
                removed.push(format!("the image {tag}"));
            }
        }
        Ok(())
    }
}
