//! Merges several tasks' branches with trunk and with each other, for one approval.

use std::collections::HashMap;

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::ProjectReview;
use crate::app::stacks;
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::git::{Merge, Repo};
use crate::model::config::Deliver;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::{Finding, Run, StackedWork};
use crate::model::task_status::{State, TaskStatus};

pub struct Batch<'a> {
    /// The control repo, with all the merges on the way kept in memory.
    repo: Repo,
    /// It has trunk and every branch of `merged`.
    commit: Sha,
    pub merged: Vec<MergedTask<'a>>,
    pub left_out: Vec<LeftOut<'a>>,
    /// For each project, a commit of its mirror that has the code of all those tasks.
    pub project_commits: HashMap<Name, Sha>,
}

pub struct MergedTask<'a> {
    pub task: &'a TaskStatus,
    pub head: Sha,
    pub findings: Vec<Finding>,
    paths: Vec<String>,
}

/// A task that cannot be approved with the rest.
pub struct LeftOut<'a> {
    pub task: &'a TaskStatus,
    pub error: anyhow::Error,
}

impl<'a> Batch<'a> {
    /// Of two tasks that conflict, the later is left out. One whose work is on trunk is in neither
    /// list.
    pub fn of(control: &ControlRepo, board: &Board, tasks: &[&'a TaskStatus]) -> Result<Self> {
        let mut batch = Self {
            repo: control.repo.in_memory()?,
            commit: board.trunk.head,
            merged: Vec::new(),
            left_out: Vec::new(),
            project_commits: HashMap::new(),
        };
        for task in bottom_first(tasks) {
            let added = if has_nothing_to_merge(task) {
                batch.add_code(control, board, task)
            } else {
                batch.add(control, board, task)
            };
            if let Err(error) = added {
                batch.left_out.push(LeftOut { task, error });
            }
        }
        Ok(batch)
    }

    /// Writes one commit with trunk and every branch of `merged`.
    pub fn write_commit(&self, control: &ControlRepo, board: &Board) -> Result<Sha> {
        if control.repo.has_commit(self.commit) {
            return Ok(self.commit);
        }
        let tree = self.repo.tree_of(self.commit)?;
        control.repo.copy_tree(&self.repo, tree)?;
        control.repo.commit_combination(tree, &self.heads(board))
    }

    fn heads(&self, board: &Board) -> Vec<Sha> {
        let mut heads = vec![board.trunk.head];
        heads.extend(self.merged.iter().map(|merged| merged.head));
        heads
    }

    fn has(&self, id: &TaskId) -> bool {
        self.merged.iter().any(|merged| merged.task.facts.id == *id)
    }

    fn add(&mut self, control: &ControlRepo, board: &Board, task: &'a TaskStatus) -> Result<()> {
        let repo = &self.repo;
        let id = &task.facts.id;
        if task.state == State::Running {
            refuse!(
                "{id} is still running",
                "wait for it with `agentlab logs {id} -f`"
            );
        }
        if let Some(cause) = task.facts.stale_base_reason() {
            refuse!(
                "{id} cannot be approved yet, or it would bring that commit back",
                "{cause}"
            );
        }
        for below in stacks::unmerged(repo, board, task.facts.stacked_on())? {
            let other = below.task;
            if board
                .in_memory(&other)
                .is_some_and(|task| task.state == State::Cancelled)
            {
                refuse!(
                    "{id} is stacked on {other}, which is cancelled, and would land that work too",
                    "`agentlab retry {other}` brings it back; or cancel {id}, and give it as a new task"
                );
            }
            if !self.has(&other) {
                refuse!(
                    "{id} is stacked on {other}, and would land that work too",
                    "approve them together: agentlab approve {other} {id}"
                );
            }
        }
        let work = control.branch_review_in(repo, board, task)?;
        if let Merge::Conflicts(paths) = &work.merge {
            let trunk = &board.trunk.name;
            let paths = text::some_of(paths.iter().map(String::as_str));
            refuse!(
                "{id} conflicts with {trunk} in {paths}",
                "`agentlab revise {id} --update` has the agent resolve them; or merge {trunk} into \
                 its branch yourself"
            );
        }
        let combined = repo.combine_with_merge(self.commit, &self.heads(board), work.head)?;
        let combined = combined.map_err(|paths| self.conflict_within(id, &paths))?;
        self.add_code(control, board, task)?;
        self.commit = combined;
        let paths = work.changes.iter().map(|change| change.path.to_string());
        self.merged.push(MergedTask {
            task,
            head: work.head,
            paths: paths.collect(),
            findings: work.findings,
        });
        Ok(())
    }

    fn add_code(&mut self, control: &ControlRepo, board: &Board, task: &TaskStatus) -> Result<()> {
        let project = ProjectReview::of(control, board, &task.facts)?;
        let Some(project) = project.filter(|project| project.needs_signature) else {
            return Ok(());
        };
        project.tree_to_deliver()?;
        let name = &project.file.project;
        let others = self.project_commits.get(name).copied();
        // One commit can follow another onto a project's own branch, but not into a pull request.
        let settings = board.trunk.approved.config.require_project(name)?;
        if settings.deliver == Deliver::Merge
            && project.position.lacks_work_below
            && let Some(after_others) = ProjectReview::on(control, board, &task.facts, others)?
        {
            after_others.require_work_below()?;
        } else {
            project.require_work_below()?;
        }
        match project.add_to(others.unwrap_or(project.mirror.head))? {
            Ok(commit) => {
                self.project_commits.insert(name.clone(), commit);
            }
            // A pull request that is open already may conflict with the project itself.
            Err(_) if others.is_none() => {}
            Err(paths) => {
                let id = &project.task;
                let paths = text::some_of(paths.iter().map(String::as_str));
                refuse!(
                    Conflict,
                    "{id} conflicts with the other work for {name} in {paths}",
                    "approve the rest without {id}; once {name} has that, its agent resolves the conflict"
                );
            }
        }
        Ok(())
    }

    fn conflict_within(&self, id: &TaskId, paths: &[String]) -> anyhow::Error {
        let mut others = Vec::new();
        for merged in &self.merged {
            if merged.paths.iter().any(|path| paths.contains(path)) {
                others.push(&*merged.task.facts.id);
            }
        }
        if others.is_empty() {
            others.push("the others");
        }
        let others = text::some_of(others);
        let paths = text::some_of(paths.iter().map(String::as_str));
        ErrorKind::Conflict.error(
            format!("{id} conflicts with {others} in {paths}"),
            format!("approve the rest without {id}; its agent then resolves the conflict"),
        )
    }
}

/// Whether all of the task's work is on trunk already.
fn has_nothing_to_merge(task: &TaskStatus) -> bool {
    task.facts.work.is_none() && task.facts.landing.is_some() && task.state != State::Running
}

/// In the given order, except that each task follows those that it is stacked on.
pub fn bottom_first<'a>(tasks: &[&'a TaskStatus]) -> Vec<&'a TaskStatus> {
    let mut rest = tasks.to_vec();
    let mut ordered = Vec::new();
    while !rest.is_empty() {
        let is_to_come = |below: &StackedWork| rest.iter().any(|task| task.facts.id == below.task);
        let next = rest
            .iter()
            .position(|task| !last_stacked_on(task).iter().any(is_to_come));
        ordered.push(rest.remove(next.unwrap_or(0)));
    }
    ordered
}

/// It is known for a task whose branch has landed too, since its code may need another signature.
fn last_stacked_on(task: &TaskStatus) -> &[StackedWork] {
    let facts = &task.facts;
    if facts.work.is_some() {
        return facts.stacked_on();
    }
    facts.runs().last().map_or(&[], Run::below)
}
