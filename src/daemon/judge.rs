//! Decides whether an agent that says it has finished has done so.

use super::run::RunContext;
use crate::git::Change;
use crate::model::layout;
use crate::model::records::{End, Outcome};
use crate::model::task::Mode;

/// It has finished only if it has something to show, or had nothing to do.
pub fn judge(
    errand: &RunContext,
    changes: &[Change],
    has_moved: bool,
    was_starved: bool,
    end: &mut End,
) {
    if end.outcome != Outcome::Finished {
        return;
    }
    let is_substantial = changes
        .iter()
        .any(|change| change.path != layout::handoff(&errand.task));
    let failure = if may_change_nothing(errand, is_substantial, was_starved, end) {
        None
    } else {
        what_is_missing(errand, changes, is_substantial, has_moved, end)
    };
    end.reason = failure.map(String::from);
    end.outcome = match failure {
        Some(_) => Outcome::Failed,
        None if is_substantial => Outcome::Finished,
        None => Outcome::Answered,
    };
}

fn may_change_nothing(
    errand: &RunContext,
    is_substantial: bool,
    was_starved: bool,
    end: &End,
) -> bool {
    // A CLI that is starved exits with 0 having done nothing. And work that is only in the clone was meant for
    // the branch.
    if was_starved || end.left_out.needs_clone() {
        return false;
    }
    if !end.proposals.is_empty() {
        return true;
    }
    errand.is_scheduled && errand.mode == Mode::Change && !is_substantial
}

fn what_is_missing(
    errand: &RunContext,
    changes: &[Change],
    is_substantial: bool,
    has_moved: bool,
    end: &End,
) -> Option<&'static str> {
    if is_substantial && errand.is_revision && !has_moved {
        return Some("the agent changed nothing this time");
    }
    if is_substantial || !end.output.is_empty() {
        return None;
    }
    match errand.mode {
        Mode::Answer if end.summary.is_some() => None,
        Mode::Answer => Some("the agent gave no answer"),
        Mode::Change if changes.is_empty() => Some("the agent changed nothing"),
        Mode::Change => Some("the agent changed nothing but its handoff"),
    }
}
