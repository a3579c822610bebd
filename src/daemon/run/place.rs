//! Puts a run's imported work on its branch, beside whatever a person put there meanwhile.

use anyhow::Result;

use super::collect::MAX_PATHS;
use super::judge::{Evidence, judge};
use super::{RunContext, handoff};
use crate::app::briefing;
use crate::base::fail_points;
use crate::gate::policy::{BranchReview, Policy, TrialMerge};
use crate::git::{Merge, Repo};
use crate::model::names::Sha;
use crate::model::records::{Cause, End, Outcome};
use crate::model::task::Mode;

#[derive(Clone, Copy)]
pub struct RunWork {
    /// `None` if nothing could be imported.
    pub head: Option<Sha>,
    /// The run hit one of its workspace's limits.
    pub hit_a_limit: bool,
}

/// The run's branch, as it is before the work is put on it.
struct Branch {
    tip: Option<Sha>,
    /// The tip, if it has commits that must not be lost.
    existing_work: Option<Sha>,
}

/// Where the work went.
struct Placement {
    branch: String,
    tip: Sha,
}

/// Moves the branch, and judges the run by what is on it. Returns the branch.
pub fn place(repo: &Repo, context: &RunContext, work: RunWork, end: &mut End) -> Result<String> {
    let run = &context.run;
    if is_visit_without_changes(context, work, end) {
        end.outcome = Outcome::Cancelled;
        end.reason = Some("nothing was changed".into());
        return Ok(run.branch.clone());
    }

    let branch = read_branch(repo, context)?;
    let mut head = work.head.or(branch.existing_work).unwrap_or(run.start);
    let mut evidence = Evidence {
        changes: &[],
        has_new_commits: false,
        hit_a_limit: work.hit_a_limit,
    };
    if has_landed(repo, context, head)? {
        judge(context, &evidence, end);
        return Ok(run.branch.clone());
    }
    let changes = TrialMerge::new(repo, &context.task, run.upstream(), head)?.changes;
    evidence.changes = &changes;
    evidence.has_new_commits = head != run.start;
    judge(context, &evidence, end);

    let had_nothing_to_do =
        end.outcome == Outcome::Answered && context.mode == Mode::Change && end.output.is_empty();
    if had_nothing_to_do
        && branch.existing_work.is_none()
        && handoff::move_to_summary(repo, context, head, end)?
    {
        return Ok(run.branch.clone());
    }
    if evidence.has_new_commits && end.outcome != Outcome::Answered {
        head = handoff::ensure(repo, context, head, end)?;
    }

    let placement = move_branch(repo, context, &branch, head)?;
    if let Some(predecessor) = &context.predecessor
        && *predecessor != placement.branch
    {
        repo.retire_branch(predecessor, placement.tip)?;
    }
    record_review(repo, context, placement.tip, end)?;
    Ok(placement.branch)
}

fn is_visit_without_changes(context: &RunContext, work: RunWork, end: &End) -> bool {
    let has_commits = work.head.is_some_and(|head| head != context.run.start);
    let has_other_work = !end.output.is_empty() || end.left_out.needs_clone();
    context.run.cause == Cause::ByHand && !has_commits && !has_other_work
}

fn read_branch(repo: &Repo, context: &RunContext) -> Result<Branch> {
    let tip = repo.branch(&context.run.branch);
    let mut existing_work = None;
    if let Some(tip) = tip
        && !has_landed(repo, context, tip)?
        && !is_superseded_handoff(repo, context, tip)?
    {
        existing_work = Some(tip);
    }
    Ok(Branch { tip, existing_work })
}

fn has_landed(repo: &Repo, context: &RunContext, commit: Sha) -> Result<bool> {
    Ok(context.landed == Some(commit) || repo.contains(context.run.upstream(), commit)?)
}

/// A scheduled run starts from trunk if its branch has only the handoff of an earlier slot. Its own
/// work then replaces that.
fn is_superseded_handoff(repo: &Repo, context: &RunContext, tip: Sha) -> Result<bool> {
    let run = &context.run;
    if !context.is_scheduled || run.start != run.trunk {
        return Ok(false);
    }
    briefing::has_only_handoff(repo, run.trunk, tip, &context.task)
}

/// The work goes on a side branch if a person has the run's checked out, or if the two conflict.
fn move_branch(repo: &Repo, context: &RunContext, branch: &Branch, head: Sha) -> Result<Placement> {
    let run = &context.run;
    let checkouts = repo.checkouts()?;
    let is_checked_out = checkouts.iter().any(|(name, _)| *name == run.branch);
    if let Some(tip) = join(repo, branch.existing_work, head)?
        && (!is_checked_out || Some(tip) == branch.tip)
    {
        let _effect = fail_points::around("branch move");
        repo.move_branch(&run.branch, branch.tip, tip)?;
        return Ok(Placement {
            branch: run.branch.clone(),
            tip,
        });
    }
    let side_branch = format!("{}--run-{}", run.branch, run.number);
    repo.move_branch(&side_branch, repo.branch(&side_branch), head)?;
    context.log.note(format!(
        "a person is working on {}, so this run's work is on {side_branch}",
        run.branch
    ));
    Ok(Placement {
        branch: side_branch,
        tip: head,
    })
}

/// A commit that has both the run's work and the branch's, or `None` if they conflict.
fn join(repo: &Repo, existing_work: Option<Sha>, head: Sha) -> Result<Option<Sha>> {
    let Some(existing) = existing_work else {
        return Ok(Some(head));
    };
    if repo.contains(existing, head)? {
        return Ok(Some(existing));
    }
    if repo.contains(head, existing)? {
        return Ok(Some(head));
    }
    let Merge::Tree(tree) = repo.merge(existing, head)? else {
        return Ok(None);
    };
    let message = "Merge a run's work with commits made meanwhile\n";
    let merge = repo.commit_as_daemon(tree, &[existing, head], message)?;
    Ok(Some(merge))
}

fn record_review(repo: &Repo, context: &RunContext, tip: Sha, end: &mut End) -> Result<()> {
    let policy = Policy {
        config: &context.whole_config,
        mask: &context.log.mask,
        agent: &context.run.agent,
        task: &context.task,
    };
    let mut review = BranchReview::of(repo, policy, context.run.upstream(), tip)?;
    if let Some(project) = context.run.project_id() {
        review.hold_plans_to(&project.name);
    }
    end.has_left_conflicts = matches!(review.merge, Merge::Conflicts(_));
    end.changed_lines = repo.count_changed_lines(&review.changes)?;
    let listed = review.changes.into_iter().take(MAX_PATHS);
    end.paths = listed.map(|change| change.path).collect();
    end.head = Some(tip);
    end.findings = review.findings;
    Ok(())
}
