//! Which of this repo's branches the remote should have, and lacks.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracing::warn;

use crate::app::attachments;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::TaskReview;
use crate::git::remote::Push;
use crate::git::{
    Repo, attachments_branch, code_branch, is_attachments_branch, is_code_branch, ledger,
};
use crate::model::names::Sha;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

#[derive(Default)]
pub struct PushPlanner {
    /// The heads that have findings which the ledger does not show.
    withheld: HashSet<Sha>,
}

pub struct BranchPush {
    pub branch: String,
    pub push: Push,
}

#[derive(Default)]
pub struct PushPlan {
    /// The ledger comes last, because it must not tell of work that nobody can fetch yet.
    pub pushes: Vec<BranchPush>,
    /// The branches for which it could not be worked out what to push. They hold up no other.
    pub failures: Vec<(String, anyhow::Error)>,
}

impl PushPlanner {
    /// `must_wait` is asked about each agent's branch, with its task's state.
    pub fn plan(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        must_wait: impl Fn(&str, State) -> bool,
    ) -> PushPlan {
        let repo = &control.repo;
        let mut plan = PushPlan {
            pushes: attachment_pushes(repo, board, &must_wait),
            failures: Vec::new(),
        };
        for task in &board.tasks {
            let Some(work) = &task.facts.work else {
                continue;
            };
            let branch = &work.name;
            let tip = &work.head;
            if !branch.starts_with("agent/")
                || !is_fit_to_push(&task.facts)
                || self.withheld.contains(tip)
                || must_wait(branch, task.state)
            {
                continue;
            }
            let branch = branch.clone();
            match push_for(repo, task, &branch, *tip) {
                // The branch was judged when it was pushed, and the push of its code may have failed.
                Ok(None) if repo.remote_branch(&branch) == Some(*tip) => {
                    plan.pushes.extend(code_push(repo, task, &must_wait));
                }
                Ok(None) => {}
                // The work is judged again, because whoever can push to the ledger can empty its
                // list of findings.
                Ok(Some(push)) => match TaskReview::new(control, board, task) {
                    Ok(review) if review.work.findings.is_empty() => {
                        plan.pushes.extend(code_push(repo, task, &must_wait));
                        plan.pushes.push(BranchPush { branch, push });
                    }
                    // A project that has yet to be fetched says nothing of the work.
                    Err(error) if task.facts.project.is_some() => {
                        plan.failures.push((branch, error));
                    }
                    _ => {
                        warn!("{branch} has policy findings, so it is not pushed");
                        self.withheld.insert(*tip);
                    }
                },
                Err(error) => plan.failures.push((branch, error)),
            }
        }
        if let Some(ours) = repo.local_branch(ledger::BRANCH)
            && Some(ours) != repo.remote_branch(ledger::BRANCH)
        {
            plan.pushes.push(BranchPush {
                branch: ledger::BRANCH.into(),
                push: Push::To(ours),
            });
        }
        plan
    }
}

/// Work with findings may hold a secret, or a workflow that the forge would run. During a run the
/// branch may have commits that have not been judged. A stale base may have been taken back.
fn is_fit_to_push(facts: &TaskFacts) -> bool {
    let Some((_, end)) = facts.work_so_far() else {
        return false;
    };
    end.findings.is_empty() && facts.open_run().is_none() && facts.stale_base.is_none()
}

/// The push that gives other machines the project's commits which a task's branch stands for.
fn code_push(
    repo: &Repo,
    task: &TaskStatus,
    must_wait: impl Fn(&str, State) -> bool,
) -> Option<BranchPush> {
    let (_, end) = task.facts.work_so_far()?;
    let branch = code_branch(&task.facts.id, end.project_head?);
    if repo.remote_branch(&branch).is_some() || must_wait(&branch, task.state) {
        return None;
    }
    let push = Push::To(repo.local_branch(&branch)?);
    Some(BranchPush { branch, push })
}

/// The pushes that give other machines the files of the open tasks that tickets have become.
fn attachment_pushes(
    repo: &Repo,
    board: &Board,
    must_wait: impl Fn(&str, State) -> bool,
) -> Vec<BranchPush> {
    let mut pushes: Vec<BranchPush> = Vec::new();
    for status in &board.tasks {
        if !status.state.is_finished()
            && let Ok(task) = &status.facts.task
            && let Some(tree) = task.attached
            && let Some(commit) = attachments::unpushed_commit(repo, tree)
        {
            let branch = attachments_branch(tree);
            let is_planned = pushes.iter().any(|push| push.branch == branch);
            if !is_planned && !must_wait(&branch, status.state) {
                let push = Push::To(commit);
                pushes.push(BranchPush { branch, push });
            }
        }
    }
    pushes
}

/// Whether a branch holds one task's work, so that it may be large and its failure is its own.
pub fn is_work_branch(branch: &str) -> bool {
    branch.starts_with("agent/") || is_code_branch(branch) || is_attachments_branch(branch)
}

/// `None` if the remote's branch is to stay as it is.
fn push_for(repo: &Repo, task: &TaskStatus, branch: &str, tip: Sha) -> Result<Option<Push>> {
    let Some(theirs) = repo.remote_branch(branch) else {
        // Somebody may have deleted it there, and nobody is waiting to review it.
        if task.state == State::Cancelled {
            return Ok(None);
        }
        return Ok(Some(Push::To(tip)));
    };
    if repo.contains(theirs, tip)? {
        return Ok(None);
    }
    if repo.contains(tip, theirs)? {
        return Ok(Some(Push::To(tip)));
    }
    let has_commits_to_take_in = repo.synced_branch(branch) != Some(theirs);
    if has_commits_to_take_in {
        return Ok(None);
    }
    repo.keep(branch, theirs)?;
    // Deleting the branch first gives the new work a pull request of its own.
    if is_earlier_work(&task.facts, theirs) {
        return Ok(Some(Push::Delete(theirs)));
    }
    Ok(Some(Push::Replace {
        from: theirs,
        to: tip,
    }))
}

/// Whether a commit is work that has landed, or the work of a deleted task with this id.
fn is_earlier_work(facts: &TaskFacts, commit: Sha) -> bool {
    let landed_head = facts.landing.as_ref().map(|landing| landing.head);
    let former_runs = facts.record.iter().flat_map(|record| &record.former_runs);
    let mut former_heads = former_runs.filter_map(|run| run.end.as_ref()?.head);
    landed_head == Some(commit) || former_heads.any(|head| head == commit)
}

/// Gives a remote that has no ledger this machine's, with the work that it tells of. Returns
/// whether it pushed anything.
pub fn seed_remote(control: &mut ControlRepo, now: Timestamp) -> Result<bool> {
    let board = control.board(now)?;
    let repo = &control.repo;
    if repo.upstream.is_none() || repo.remote_branch(ledger::BRANCH).is_some() {
        return Ok(false);
    }
    control.ledger.restore(repo)?;
    let mut plan = PushPlanner::default().plan(control, &board, |_, _| false);
    if let Some((branch, error)) = plan.failures.pop() {
        return Err(error.context(format!("{branch} could not be pushed")));
    }
    let has_pushes = !plan.pushes.is_empty();
    for BranchPush { branch, push } in plan.pushes {
        repo.push(&branch, push)
            .with_context(|| format!("{branch} could not be pushed"))?;
    }
    Ok(has_pushes)
}
