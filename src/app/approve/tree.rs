//! The tree that an approval would have: trunk, a task's branch merged in, and tasks marked done.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::task_text;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::{Change, Merge, Repo};
use crate::model::names::Sha;
use crate::model::records::Finding;
use crate::model::task::Status;
use crate::model::task_status::{State, TaskStatus};

pub struct ProposedTree {
    pub tree: Sha,
    /// The head of the task's branch, unless there is nothing to merge.
    pub merged_head: Option<Sha>,
    /// What agents have changed, among which are their changes to task files.
    pub task_changes: Vec<Change>,
    /// The findings of all the agents' work that the approval covers.
    pub findings: Vec<Finding>,
}

impl ProposedTree {
    pub fn new(control: &ControlRepo, board: &Board, task: Option<&TaskStatus>) -> Result<Self> {
        let mut finished = Vec::new();
        let mut proposed = match task {
            Some(task) if !has_nothing_to_merge(task) => {
                finished.push(task);
                Self::merging(control, board, task)?
            }
            _ => Self {
                tree: board.trunk.tree,
                merged_head: None,
                task_changes: Vec::new(),
                findings: Vec::new(),
            },
        };
        for landed in landed_since_approval(&control.repo, board)? {
            // An agent's findings need `--override` however its work reached trunk.
            let work = control.branch_review(board, landed)?;
            proposed.findings.extend(work.findings);
            proposed.task_changes.extend(work.changes);
            finished.push(landed);
        }
        proposed.tree = mark_done(&control.repo, proposed.tree, &finished)?;
        Ok(proposed)
    }

    fn merging(control: &ControlRepo, board: &Board, task: &TaskStatus) -> Result<Self> {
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
        let work = control.branch_review(board, task)?;
        match work.merge {
            Merge::Tree(tree) => Ok(Self {
                tree,
                merged_head: Some(work.head),
                task_changes: control.repo.changes(board.trunk.tree, tree)?,
                findings: work.findings,
            }),
            Merge::Conflicts(paths) => {
                let trunk = &board.trunk.name;
                let paths = text::some_of(paths.iter().map(String::as_str));
                refuse!(
                    "{id} conflicts with {trunk} in {paths}",
                    "`agentlab revise {id} --update` has the agent resolve them; or merge {trunk} \
                     into its branch yourself"
                )
            }
        }
    }
}

/// Whether all of the task's work is on trunk already.
fn has_nothing_to_merge(task: &TaskStatus) -> bool {
    task.facts.work.is_none() && task.facts.landing.is_some() && task.state != State::Running
}

/// The tasks whose work has reached trunk since the last approval.
pub(super) fn landed_since_approval<'a>(
    repo: &Repo,
    board: &'a Board,
) -> Result<Vec<&'a TaskStatus>> {
    let trunk = &board.trunk;
    let unapproved = repo.commits(trunk.head, &[trunk.approved.commit])?;
    let unapproved: HashSet<Sha> = unapproved.into_iter().collect();
    let mut landed = Vec::new();
    for task in &board.tasks {
        if task.facts.work.is_none()
            && let Some(landing) = &task.facts.landing
            && landing.unrecorded.is_none()
            && unapproved.contains(&landing.commit)
        {
            landed.push(task);
        }
    }
    Ok(landed)
}

/// Sets `status: Done` in the tasks' files, since a tool such as Backlog.md reads only that.
fn mark_done(repo: &Repo, tree: Sha, finished: &[&TaskStatus]) -> Result<Sha> {
    let mut files = BTreeMap::new();
    for status in finished {
        let Ok(task) = &status.facts.task else {
            continue;
        };
        // A task that was revised since its last run still has that revision to come.
        let is_revised = status.facts.streak(task).is_empty();
        let tracks_status =
            task.has_status_key && task.status != Status::Done && task.schedule.is_none();
        // Work for a project is not done until the project has it.
        if is_revised || !tracks_status || status.facts.project.is_some() {
            continue;
        }
        let marked = task_text::rewrite(repo, tree, task, |text| {
            task_text::with_field(&text, "status", "Done")
        });
        // If the work itself has removed or broken the file, that is among the findings.
        if let Ok(text) = marked {
            files.insert(&*task.path, text);
        }
    }
    repo.tree_with(Some(tree), &files)
}
