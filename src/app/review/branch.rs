//! Compares a task's branch with trunk, and checks it against the policy.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::app::board::Board;
use crate::app::board::executions::unsettled_lines;
use crate::app::board::landings::own_base_of;
use crate::app::control_repo::ControlRepo;
use crate::app::stacks;
use crate::base::problem::refuse;
use crate::gate::Chain;
use crate::gate::policy::{BranchReview, Policy};
use crate::git::Repo;
use crate::model::names::{Sha, TaskId};
use crate::model::reasons::TaskReason;
use crate::model::records::{End, Finding, Rule, Run};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::store::mask::Mask;

/// The commits between which a run's work lies.
#[derive(Clone, Copy)]
pub struct WorkRange<'a> {
    run: &'a Run,
    trunk: Sha,
    head: Sha,
}

impl ControlRepo {
    /// A task's work against trunk as it is now, or for landed work as it was when the run began.
    ///
    /// Findings are worked out afresh, since whoever can write the ledger can empty its list.
    pub fn branch_review(&self, board: &Board, task: &TaskStatus) -> Result<BranchReview> {
        self.branch_review_in(&self.repo, board, task)
    }

    /// As [`Self::branch_review`], with its merges written to another handle of the same repo.
    pub fn branch_review_in(
        &self,
        repo: &Repo,
        board: &Board,
        task: &TaskStatus,
    ) -> Result<BranchReview> {
        let id = &task.facts.id;
        let Some(range) = WorkRange::of(&self.repo, board, &task.facts) else {
            let state = task.state;
            let hint = match &task.reason {
                Some(reason) => reason.to_string(),
                None => format!("see `agentlab show {id}`"),
            };
            if matches!(task.reason, Some(TaskReason::NotPushed { .. })) {
                refuse!("the work of {id} is only on the daemon's machine", "{hint}");
            }
            refuse!(
                "{id} has no work on a branch; its state is {state}",
                "{hint}"
            );
        };
        let mask = self.mask(&board.trunk.approved.config)?;
        review(repo, &self.chain, board, id, range, &mask)
    }
}

impl<'a> WorkRange<'a> {
    fn of(repo: &Repo, board: &Board, facts: &'a TaskFacts) -> Option<Self> {
        if let Some((run, _)) = facts.work_so_far()
            && let Some(work) = &facts.work
        {
            return Some(Self::unlanded(board, facts, run, work.head));
        }
        let landing = facts.landing.as_ref()?;
        let run = facts.runs().get(landing.run.checked_sub(1)?)?;
        if repo.has_commit(landing.head) {
            return Some(Self {
                run,
                trunk: own_base_of(repo, run),
                head: landing.head,
            });
        }
        // After a squash this clone may never have had the branch. The commit that landed has the
        // same changes.
        let squashed = repo.commit(landing.commit).ok()?;
        Some(Self {
            run,
            trunk: *squashed.parents.first()?,
            head: landing.commit,
        })
    }

    pub fn unlanded(board: &Board, facts: &TaskFacts, run: &'a Run, head: Sha) -> Self {
        Self {
            run,
            trunk: facts.stale_base.unwrap_or(board.trunk.head),
            head,
        }
    }
}

pub fn review(
    repo: &Repo,
    chain: &Chain,
    board: &Board,
    task: &TaskId,
    range: WorkRange<'_>,
    mask: &Mask,
) -> Result<BranchReview> {
    let policy = Policy {
        config: &board.trunk.approved.config,
        mask,
        agent: &range.run.agent,
        task,
    };
    let upstream = stacks::upstream(repo, board, range.run, range.trunk)?;
    let mut work = BranchReview::of(repo, policy, upstream, range.head)?;
    if let Some(project) = range.run.project_id() {
        work.hold_plans_to(&project.name);
    }
    let unsettled = unsettled_lines(&board.executions);
    work.runs = chain.leave_out_reworded(repo, &work.changes, &unsettled, work.runs)?;
    if let Some(end) = &range.run.end {
        add_recorded_findings(&mut work, end);
    }
    Ok(work)
}

/// Adds the findings that the daemon recorded and that cannot be worked out again from git.
fn add_recorded_findings(work: &mut BranchReview, end: &End) {
    let Some(judged) = end.head else {
        return;
    };
    let mut kept_rules = Vec::new();
    // A conflict that was met in moving the branch may have left no marks in any file.
    if judged == work.head {
        kept_rules.push(Rule::Conflict);
    }
    // Only the daemon's machine may know a secret's value, and it stays in the branch's history.
    if work.commits.iter().any(|commit| commit.id == judged) {
        kept_rules.push(Rule::Secret);
    }
    let found: BTreeSet<&Finding> = work.findings.iter().collect();
    let recorded: Vec<Finding> = end
        .findings
        .iter()
        .filter(|finding| kept_rules.contains(&finding.rule) && !found.contains(finding))
        .cloned()
        .collect();
    work.findings.extend(recorded);
}
