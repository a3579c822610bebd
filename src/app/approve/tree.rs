//! The tree that an approval would have: trunk, tasks' branches merged in, and tasks marked done.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::Batch;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::task_text;
use crate::git::{Change, Repo};
use crate::model::names::{Name, Sha, TaskId};
use crate::model::records::Finding;
use crate::model::task::Status;
use crate::model::task_status::TaskStatus;

pub struct ProposedTree {
    pub tree: Sha,
    /// A commit that has trunk and all the branches.
    pub combined: Sha,
    /// For each project, a commit of its mirror that has all the tasks' code.
    pub combined_code: HashMap<Name, Sha>,
    pub merged_heads: Vec<Sha>,
    /// What agents have changed, among which are their changes to task files.
    pub task_changes: Vec<Change>,
    /// The findings of all the agents' work that the approval covers.
    pub findings: Vec<Finding>,
    pub tasks_with_findings: Vec<TaskId>,
}

impl ProposedTree {
    pub fn new(control: &ControlRepo, board: &Board, tasks: &[&TaskStatus]) -> Result<Self> {
        let mut batch = Batch::of(control, board, tasks)?;
        if let Some(left_out) = batch.left_out.drain(..).next() {
            return Err(left_out.error);
        }
        let combined = batch.write_commit(control, board)?;
        let tree = control.repo.tree_of(combined)?;
        let mut proposed = Self {
            tree,
            combined,
            combined_code: batch.project_commits,
            merged_heads: Vec::new(),
            task_changes: control.repo.changes(board.trunk.tree, tree)?,
            findings: Vec::new(),
            tasks_with_findings: Vec::new(),
        };
        let mut finished = Vec::new();
        for merged in batch.merged {
            finished.push(merged.task);
            proposed.merged_heads.push(merged.head);
            if !merged.findings.is_empty() {
                let id = merged.task.facts.id.clone();
                proposed.tasks_with_findings.push(id);
            }
            proposed.findings.extend(merged.findings);
        }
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
