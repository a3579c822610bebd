//! The review of a task's work. The terminal, the console, the JSON and a pull request all render
//! what is gathered here.

mod branch;
mod evidence;
pub mod inbox;
pub mod left_out;
mod parts;
pub mod previews;
pub mod so_far;
pub mod terms;
pub mod unseen;

use anyhow::Result;

use self::previews::TargetPreview;
use self::unseen::NamedChanges;
use super::stacks;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::projects::ProjectReview;
use crate::gate::policy::BranchReview;
use crate::git::Merge;
use crate::model::names::{Sha, TaskId};
use crate::model::reasons::TaskReason;
use crate::model::records::Run;
use crate::model::task_status::{State, TaskStatus};
use crate::store::mask::Mask;

pub use evidence::{Evidence, Opinion, OpinionOutcome, SecondOpinion};
pub use parts::Part;

pub struct TaskReview<'a> {
    pub task: &'a TaskStatus,
    /// The commits, changes, findings and plans, which are worked out from git.
    pub work: BranchReview,
    /// The code, if the task is a project's. Its findings are among those of `work`.
    pub project: Option<ProjectReview>,
    /// What the ledger says of the runs. It is absent if no run has ended.
    pub evidence: Option<Evidence<'a>>,
    /// What it would do on each target that it reaches and that has a `preview`.
    pub previews: Vec<TargetPreview>,
    /// The tasks whose unmerged work it is stacked on, from the bottom up.
    pub below: Vec<TaskId>,
    /// What its deploys would ship beside it.
    pub lacking: Vec<NamedChanges>,
}

/// The commit that a remote has of a task's branch.
#[derive(Clone, Copy)]
pub struct PushedWork<'a> {
    /// The run that left the branch as it is on this machine.
    pub run: &'a Run,
    pub head: Sha,
    /// Whether the remote has that run's work. Work with policy findings is not pushed.
    pub is_latest: bool,
}

impl<'a> TaskReview<'a> {
    pub fn new(control: &ControlRepo, board: &Board, task: &'a TaskStatus) -> Result<Self> {
        let mut work = control.branch_review(board, task)?;
        let project = ProjectReview::of(control, board, &task.facts)?;
        if let Some(project) = &project {
            project.add_findings_to(&mut work.findings);
        }
        let mut lacking = Vec::new();
        if task.facts.work.is_some()
            && let Merge::Tree(tree) = work.merge
        {
            let approved = &board.trunk.approved;
            lacking = unseen::lacking(&control.repo, board, &work.runs, approved, tree)?;
        }
        Ok(Self {
            task,
            previews: previews::of_task(control, board, task)?,
            below: stacks::all_below(&control.repo, board, task)?,
            lacking,
            work,
            project,
            evidence: Evidence::of(control, &board.trunk.approved.config, task),
        })
    }

    /// The review of what the remote has. Work that was not pushed may hold a secret, so nothing
    /// that its run said is included.
    pub fn of_pushed(
        control: &ControlRepo,
        board: &Board,
        task: &'a TaskStatus,
        pushed: PushedWork<'_>,
        mask: &Mask,
    ) -> Result<Self> {
        let range = branch::WorkRange::unlanded(board, &task.facts, pushed.run, pushed.head);
        let mut evidence = Evidence::of(control, &board.trunk.approved.config, task);
        if let Some(evidence) = &mut evidence {
            if pushed.is_latest {
                evidence.compare_with(pushed.head);
            } else {
                evidence.withhold_from_run(pushed.run.number);
            }
        }
        let mut previews = Vec::new();
        if pushed.is_latest {
            previews = previews::of_task(control, board, task)?;
        }
        Ok(Self {
            task,
            previews,
            below: Vec::new(),
            lacking: Vec::new(),
            work: branch::review(
                &control.repo,
                &control.chain,
                board,
                &task.facts.id,
                range,
                mask,
            )?,
            project: None,
            evidence,
        })
    }

    /// Drops all that it says of the control repo, which a client may not see.
    pub fn keep_only_the_project(&mut self) {
        self.previews.clear();
        self.lacking.clear();
        let work = &mut self.work;
        work.commits.clear();
        work.changes.clear();
        work.runs.clear();
        work.findings.clear();
        if let Merge::Conflicts(paths) = &mut work.merge {
            paths.clear();
        }
        if let Some(project) = &self.project {
            project.add_findings_to(&mut work.findings);
        }
    }

    /// The paths in which the work conflicts with trunk, or else with its project.
    pub fn conflicts(&self) -> &[String] {
        let in_project = self.project.as_ref().map(|project| &project.work.merge);
        match (&self.work.merge, in_project) {
            (Merge::Conflicts(paths), _) | (_, Some(Merge::Conflicts(paths))) => paths,
            _ => &[],
        }
    }

    /// The task's reason, unless it says only that the work is ready.
    pub fn remark(&self) -> Option<&TaskReason> {
        let reason = self.task.reason.as_ref();
        reason.filter(|reason| !reason.is_simply_ready())
    }

    /// Whether the work is in review with no finding, and has broken no check.
    pub fn is_clean(&self) -> bool {
        let breaks_checks = self.evidence.as_ref().is_some_and(Evidence::breaks_checks);
        self.task.state == State::Review && self.work.findings.is_empty() && !breaks_checks
    }
}
