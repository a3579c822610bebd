//! Who approved what, and what ran.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::approvals::Signed;
use super::production::Blocks;
use super::{Execution, VERSION};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::index::landed_commits;
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::names::{Name, Sha, TaskId};
use crate::store::index::Selection;

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    version: u32,
    root: Sha,
    pub approvals: Vec<Audited>,
}

#[derive(Serialize, JsonSchema)]
pub struct Audited {
    #[serde(flatten)]
    pub signed: Signed,
    pub subject: String,
    pub tasks: BTreeSet<TaskId>,
    pub executions: Vec<Ran>,
}

/// An execution, with its exact code.
#[derive(Serialize, JsonSchema)]
pub struct Ran {
    #[serde(flatten)]
    pub execution: Execution,
    #[serde(flatten)]
    blocks: Blocks,
}

/// For each commit of a task's work, the tasks that it belongs to.
type TasksByCommit = HashMap<Sha, Vec<TaskId>>;

impl Audit {
    /// Covers the approvals that `is_wanted` picks. It is given each one's position in the chain.
    pub fn of(
        control: &ControlRepo,
        board: &Board,
        is_wanted: impl Fn(usize, &Approved) -> bool,
    ) -> Result<Self> {
        let tasks_by_commit = tasks_by_commit(board)?;
        let mut executions = HashMap::<Sha, Vec<_>>::new();
        for execution in &board.executions {
            let approval = execution.approval.commit;
            executions.entry(approval).or_default().push(execution);
        }
        let mut approvals = Vec::new();
        for (position, approval) in control.chain.approvals().iter().enumerate() {
            if !is_wanted(position, approval) {
                continue;
            }
            let started = executions.remove(&approval.commit).unwrap_or_default();
            let started = started.into_iter().map(|execution| Ran {
                execution: Execution::of(execution),
                blocks: Blocks::of(&execution.entry),
            });
            let mut audited = Audited {
                signed: Signed::of(&control.chain, approval),
                subject: approval.subject.clone(),
                tasks: tasks_landed_by(&control.repo, approval, &tasks_by_commit)?,
                executions: started.collect(),
            };
            if let Some(view) = &board.client_view {
                audited.keep_only(&view.client, approval);
                if audited.is_empty() {
                    continue;
                }
            }
            approvals.push(audited);
        }
        Ok(Self {
            version: VERSION,
            root: control.chain.root().commit,
            approvals,
        })
    }
}

impl Audited {
    /// Its tasks and executions come from the board, which has only the client's.
    fn keep_only(&mut self, client: &Name, approval: &Approved) {
        let is_theirs = |name: &Name| {
            let project = approval.config.project(name);
            project.is_some_and(|project| project.client.as_ref() == Some(client))
        };
        let lines = &mut self.signed.projects;
        lines.lands.retain(|line| is_theirs(&line.project));
        lines.builds.retain(|line| is_theirs(&line.project));
        lines.deploys.retain(|line| is_theirs(&line.project));
        self.signed.skips.clear();
        self.subject = "Approval".into();
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.executions.is_empty() && self.signed.projects.is_empty()
    }
}

fn tasks_by_commit(board: &Board) -> Result<TasksByCommit> {
    let mut commits_by_task = board
        .archive
        .pick(Selection::All, |row| Some((row.id, row.finished?.commits)))?;
    for task in &board.tasks {
        commits_by_task.push((task.facts.id.clone(), landed_commits(&task.facts)));
    }
    let mut tasks = TasksByCommit::new();
    for (id, commits) in commits_by_task {
        for commit in commits {
            tasks.entry(commit).or_default().push(id.clone());
        }
    }
    Ok(tasks)
}

fn tasks_landed_by(
    repo: &Repo,
    approval: &Approved,
    tasks_by_commit: &TasksByCommit,
) -> Result<BTreeSet<TaskId>> {
    let mut landed = BTreeSet::new();
    let is_root = approval.since.is_empty();
    if is_root {
        return Ok(landed);
    }
    for commit in repo.commits(approval.commit, &approval.since)? {
        if let Some(tasks) = tasks_by_commit.get(&commit) {
            landed.extend(tasks.iter().cloned());
        }
    }
    Ok(landed)
}
