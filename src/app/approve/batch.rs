//! Merges several tasks' branches with trunk and with each other, for one approval.

use std::collections::HashMap;

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::ProjectReview;
use crate::app::stacks;
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::gate::policy::BranchReview;
use crate::git::Merge;
use crate::model::config::Deliver;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::StackedWork;
use crate::model::task_status::{State, TaskStatus};

pub struct Batch<'a> {
    /// It has trunk and every branch of `merged`.
    pub commit: Sha,
    pub merged: Vec<(&'a TaskStatus, BranchReview)>,
    pub left_out: Vec<LeftOut<'a>>,
    /// For each project, a commit of its mirror that has the code of all those tasks.
    project_commits: HashMap<Name, Sha>,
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
            commit: board.trunk.head,
            merged: Vec::new(),
            left_out: Vec::new(),
            project_commits: HashMap::new(),
        };
        for task in bottom_first(tasks) {
            if has_nothing_to_merge(task) {
                continue;
            }
            if let Err(error) = batch.add(control, board, task) {
                batch.left_out.push(LeftOut { task, error });
            }
        }
        Ok(batch)
    }

    fn has(&self, id: &TaskId) -> bool {
        self.merged.iter().any(|(task, _)| task.facts.id == *id)
    }

    fn add(&mut self, control: &ControlRepo, board: &Board, task: &'a TaskStatus) -> Result<()> {
        let repo = &control.repo;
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
        let work = control.branch_review(board, task)?;
        if let Merge::Conflicts(paths) = &work.merge {
            let trunk = &board.trunk.name;
            let paths = text::some_of(paths.iter().map(String::as_str));
            refuse!(
                "{id} conflicts with {trunk} in {paths}",
                "`agentlab revise {id} --update` has the agent resolve them; or merge {trunk} into \
                 its branch yourself"
            );
        }
        let combined = repo.combine(self.commit, work.head)?;
        let combined = combined.map_err(|paths| self.conflict_within(id, &paths))?;
        if let Some(project) = ProjectReview::of(control, board, &task.facts)? {
            // One commit can follow another onto a project's own branch, but not into a pull request.
            let name = &project.file.project;
            let is_merged =
                board.trunk.approved.config.require_project(name)?.deliver == Deliver::Merge;
            if !(is_merged && self.project_commits.contains_key(name)) {
                project.require_work_below()?;
            }
            self.add_code(&project)?;
        }
        self.commit = combined;
        self.merged.push((task, work));
        Ok(())
    }

    fn add_code(&mut self, project: &ProjectReview) -> Result<()> {
        let name = &project.file.project;
        let head = project.work.head;
        let others = self.project_commits.entry(name.clone()).or_insert(head);
        match project.mirror.combine(*others, head)? {
            Ok(commit) => *others = commit,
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
        for (task, work) in &self.merged {
            if work
                .changes
                .iter()
                .any(|change| paths.contains(&change.path.to_string()))
            {
                others.push(&*task.facts.id);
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
            .position(|task| !task.facts.stacked_on().iter().any(is_to_come));
        ordered.push(rest.remove(next.unwrap_or(0)));
    }
    ordered
}
