//! Puts a run's imported work on its branch, beside whatever a person put there meanwhile.

use anyhow::Result;

use super::collect::MAX_PATHS;
use super::handoff;
use super::judge::judge;
use super::run::RunContext;
use crate::app::briefing;
use crate::app::briefing::reading;
use crate::gate::policy::{BranchReview, Policy};
use crate::git::{Merge, Repo};
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::records::{Cause, End, Outcome};
use crate::model::task::Mode;

const MAX_HANDOFF_IN_SUMMARY: usize = 16 << 10;

/// Moves the branch, and judges the run by what is on it. Returns the branch.
pub fn place(
    errand: &RunContext,
    head: Option<Sha>,
    was_starved: bool,
    end: &mut End,
) -> Result<String> {
    let (repo, run) = (Repo::open(&errand.repo)?, &errand.run);
    let has_other_work = !end.output.is_empty() || end.left_out.needs_clone();
    if run.cause == Cause::ByHand && head.is_none_or(|head| head == run.start) && !has_other_work {
        (end.outcome, end.reason) = (Outcome::Cancelled, Some("nothing was changed".into()));
        return Ok(run.branch.clone());
    }
    let current = repo.branch(&run.branch);
    let unlanded = |head: Sha| {
        Ok::<_, anyhow::Error>(
            (Some(head) != errand.landed && !repo.contains(run.trunk, head)?).then_some(head),
        )
    };
    let mut theirs = current.map(unlanded).transpose()?.flatten();
    // The run passed over the handoff of an earlier slot, so its own work replaces that.
    if let Some(tip) = theirs
        && errand.is_scheduled
        && run.start == run.trunk
        && briefing::has_only_handoff(&repo, run.trunk, tip, &errand.task)?
    {
        theirs = None;
    }
    let Some(mut head) = unlanded(head.or(theirs).unwrap_or(run.start))? else {
        judge(errand, &[], false, was_starved, end);
        return Ok(run.branch.clone());
    };
    let contribution = |tip| {
        let policy = Policy {
            config: &errand.config,
            mask: &errand.log.mask,
            agent: &run.agent,
            task: &errand.task,
        };
        BranchReview::of(&repo, policy, run.trunk, tip)
    };
    let has_moved = head != run.start;
    judge(
        errand,
        &contribution(head)?.changes,
        has_moved,
        was_starved,
        end,
    );
    let had_nothing_to_do =
        end.outcome == Outcome::Answered && errand.mode == Mode::Change && end.output.is_empty();
    if had_nothing_to_do && theirs.is_none() && move_handoff_to_summary(&repo, errand, head, end)? {
        return Ok(run.branch.clone());
    }
    if has_moved && end.outcome != Outcome::Answered {
        head = handoff::ensure(&repo, errand, head, end)?;
    }

    let is_checked_out = repo
        .checkouts()?
        .iter()
        .any(|(branch, _)| *branch == run.branch);
    let (branch, tip) =
        match join(&repo, theirs, head)?.filter(|tip| !is_checked_out || Some(*tip) == current) {
            Some(tip) => {
                let _effect = crate::base::fail_points::around("branch move");
                repo.move_branch(&run.branch, current, tip)?;
                (run.branch.clone(), tip)
            }
            None => {
                let aside = format!("{}--run-{}", run.branch, run.number);
                repo.move_branch(&aside, repo.branch(&aside), head)?;
                errand.log.note(format!(
                    "a person is working on {}, so this run's work is on {aside}",
                    run.branch
                ));
                (aside, head)
            }
        };
    errand
        .predecessor
        .iter()
        .filter(|old| **old != branch)
        .try_for_each(|old| repo.retire_branch(old, tip))?;
    let work = contribution(tip)?;
    end.paths = work
        .changes
        .into_iter()
        .map(|change| change.path)
        .take(MAX_PATHS)
        .collect();
    (end.head, end.findings) = (Some(tip), work.findings);
    Ok(branch)
}

/// A branch with only a handoff would never be merged, and a schedule's later runs would start from it and
/// not from trunk. False if the handoff cannot be a summary.
fn move_handoff_to_summary(
    repo: &Repo,
    errand: &RunContext,
    head: Sha,
    end: &mut End,
) -> Result<bool> {
    let path = layout::handoff(&errand.task);
    let tree = repo.tree_of(head)?;
    if repo.entry(tree, &path)? == repo.entry(repo.tree_of(errand.run.start)?, &path)? {
        return Ok(true);
    }
    let Some(Ok(handoff)) = reading::load(repo, tree, path)? else {
        return Ok(false);
    };
    if handoff.text.len() > MAX_HANDOFF_IN_SUMMARY {
        return Ok(false);
    }
    let handoff = errand.log.mask.apply(handoff.text.trim());
    end.summary = Some(match end.summary.take() {
        Some(summary) => format!("{summary}\n\n{handoff}"),
        None => handoff,
    });
    Ok(true)
}

/// A commit that has both the run's work and whatever a person put on the branch meanwhile, unless they conflict.
fn join(repo: &Repo, theirs: Option<Sha>, ours: Sha) -> Result<Option<Sha>> {
    Ok(match theirs {
        Some(theirs) if repo.contains(theirs, ours)? => Some(theirs),
        Some(theirs) if !repo.contains(ours, theirs)? => match repo.merge(theirs, ours)? {
            Merge::Tree(tree) => Some(repo.commit_as_daemon(
                tree,
                &[theirs, ours],
                "Merge a run's work with commits made meanwhile\n",
            )?),
            Merge::Conflicts(_) => None,
        },
        _ => Some(ours),
    })
}
