//! Decides whether an agent that says it has finished has done so.

use super::RunContext;
use crate::git::Change;
use crate::model::layout;
use crate::model::records::{End, Outcome};
use crate::model::task::Mode;

/// What a run has to show for itself.
pub struct Evidence<'a> {
    /// What its branch would change on trunk, including the work of earlier runs.
    pub changes: &'a [Change],
    pub has_new_commits: bool,
    /// It hit one of its workspace's limits.
    pub hit_a_limit: bool,
}

/// A run has finished only if it has something to show, or had nothing to do.
pub fn judge(context: &RunContext, evidence: &Evidence<'_>, end: &mut End) {
    if end.outcome != Outcome::Finished {
        return;
    }
    if !may_change_nothing(context, evidence, end)
        && let Some(missing) = what_is_missing(context, evidence, end)
    {
        end.outcome = Outcome::Failed;
        end.reason = Some(missing.into());
        return;
    }
    end.reason = None;
    if !evidence.changes_more_than_handoff(context) {
        end.outcome = Outcome::Answered;
    }
}

/// All that a second opinion has to show is its last message.
pub fn judge_opinion(end: &mut End) {
    if end.outcome != Outcome::Finished {
        return;
    }
    if end.summary.is_some() {
        end.outcome = Outcome::Answered;
    } else {
        end.outcome = Outcome::Failed;
        end.reason = Some("it gave no opinion".into());
    }
}

impl Evidence<'_> {
    fn changes_more_than_handoff(&self, context: &RunContext) -> bool {
        let handoff = layout::handoff(&context.task);
        self.changes.iter().any(|change| change.path != handoff)
    }
}

fn may_change_nothing(context: &RunContext, evidence: &Evidence<'_>, end: &End) -> bool {
    // A CLI that hits a limit can exit with 0 having done nothing. And work that is only in the
    // clone was meant for the branch.
    if evidence.hit_a_limit || end.left_out.needs_clone() {
        return false;
    }
    // The deletion may have been all of the run's work.
    if end.left_out.has_undone_deletion() {
        return false;
    }
    if !end.proposals.is_empty() {
        return true;
    }
    context.is_scheduled
        && context.mode == Mode::Change
        && !evidence.changes_more_than_handoff(context)
}

fn what_is_missing(
    context: &RunContext,
    evidence: &Evidence<'_>,
    end: &End,
) -> Option<&'static str> {
    let has_work = evidence.changes_more_than_handoff(context);
    if has_work && context.is_revision && !evidence.has_new_commits {
        return Some("the agent changed nothing this time");
    }
    if has_work || !end.output.is_empty() {
        return None;
    }
    match context.mode {
        Mode::Answer if end.summary.is_some() => None,
        Mode::Answer => Some("the agent gave no answer"),
        Mode::Plan => Some("the agent proposed no tasks"),
        Mode::Change if evidence.changes.is_empty() => Some("the agent changed nothing"),
        Mode::Change => Some("the agent changed nothing but its handoff"),
    }
}
