//! What a person would want to be told of a board. No I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{Board, Execution};
use crate::base::text;
use crate::model::edges::Topic;
use crate::model::names::TaskId;
use crate::model::progress::{Stage, execution_id};
use crate::model::records::Outcome;
use crate::model::task::Mode;
use crate::model::task_status::{State, TaskStatus};

/// What ended longer ago is no news to a channel that has just been added.
pub const RECENT: SignedDuration = SignedDuration::from_hours(24);

pub struct Notice {
    pub topic: Topic,
    pub task: Option<TaskId>,
    /// The number of the question that it tells of.
    pub question: Option<usize>,
    pub title: String,
    pub text: String,
}

/// By a key that stays the same for as long as it is the same news.
pub fn notices(board: &Board, now: Timestamp) -> BTreeMap<String, Notice> {
    let mut all: BTreeMap<_, _> = board
        .listed()
        .filter_map(|card| of_task(card, now))
        .collect();
    all.extend(
        board
            .executions
            .iter()
            .filter_map(|execution| of_execution(execution, now)),
    );
    for (name, standing) in &board.agents {
        if let Some((hold, until)) = standing
            .hold
            .as_ref()
            .and_then(|hold| Some((hold, hold.until?)))
        {
            let title = format!("{name} has hit a limit");
            all.insert(
                format!("limit {name} {until}"),
                Notice {
                    topic: Topic::Limit,
                    task: None,
                    question: None,
                    title,
                    text: hold.reason.clone(),
                },
            );
        }
    }
    let trunk = &board.trunk;
    if let Some(text) = trunk.reason() {
        let (key, title) = (
            format!("trunk {} {}", trunk.approved.commit, trunk.halt.is_some()),
            format!("{} awaits your approval", trunk.name),
        );
        all.insert(
            key,
            Notice {
                topic: Topic::Held,
                task: None,
                question: None,
                title,
                text,
            },
        );
    }
    all
}

/// The board, for a phone.
pub fn digest(board: &Board) -> String {
    let mut open: Vec<&TaskStatus> = board
        .listed()
        .filter(|card| card.state < State::Cancelled)
        .collect();
    open.sort_by_key(|card| card.state);
    let mut lines: Vec<String> = board.trunk.reason().into_iter().collect();
    lines.extend(open.iter().take(15).map(|card| {
        format!(
            "{} {}: {}",
            card.state,
            card.facts.id,
            text::short(card.reason.as_deref().unwrap_or_default(), 140)
        )
    }));
    lines.extend((open.len() > 15).then(|| format!("and {} more", open.len() - 15)));
    if lines.is_empty() {
        "No task is open.".into()
    } else {
        lines.join("\n")
    }
}

fn of_task(card: &TaskStatus, now: Timestamp) -> Option<(String, Notice)> {
    let (source, reason) = (&card.facts, card.reason.as_deref().unwrap_or_default());
    let (id, last) = (&source.id, source.runs().last());
    let end = last.and_then(|run| run.end.as_ref());
    let (topic, what, words) = match card.state {
        State::Review => (Topic::Review, "needs your review", end?.summary.as_deref()),
        State::Asking => (Topic::Asking, "has a question", end?.question.as_deref()),
        State::Failed => (Topic::Failed, "has failed", None),
        State::Invalid => (Topic::Failed, "is invalid", None),
        State::Waiting if card.is_stuck => (
            if reason.contains("budget") {
                Topic::Limit
            } else {
                Topic::Failed
            },
            "cannot start",
            None,
        ),
        // One that repeats is already waiting for its next slot.
        _ => {
            let end = last?
                .ended(Outcome::Answered)
                .filter(|end| end.at + RECENT > now)?;
            let is_question = source
                .task
                .as_ref()
                .is_ok_and(|task| task.mode == Mode::Answer);
            let what = if is_question || !end.output.is_empty() {
                "is answered"
            } else if !end.proposals.is_empty() {
                "proposes tasks"
            } else if end.left_out.work().next().is_some() {
                "wrote only files that git ignores"
            } else {
                // A scheduled run that had nothing to do is no news.
                return None;
            };
            (Topic::Answered, what, end.summary.as_deref())
        }
    };
    let key = match card.state {
        // One missing key holds twenty tasks, and is one message.
        State::Invalid | State::Waiting if topic != Topic::Answered => {
            format!("stuck {}", text::digest([reason]))
        }
        _ => format!("{topic} {id} {}", source.runs().len()),
    };
    let words = words
        .map(|words| text::quoted(&text::clipped(words, 1200)) + "\n")
        .unwrap_or_default();
    let text = format!(
        "{}\n\n{words}{}",
        text::short(source.title(), 200),
        text::short(reason, 600)
    );
    Some((
        key,
        Notice {
            topic,
            task: Some(id.clone()),
            question: card.open_question().map(|question| question.number),
            title: format!("{id} {what}"),
            text: text.trim_end().into(),
        },
    ))
}

fn of_execution(execution: &Execution, now: Timestamp) -> Option<(String, Notice)> {
    let Execution {
        approval,
        entry,
        progress,
        ..
    } = execution;
    let (topic, what) = match progress.state {
        Stage::Pending if !execution.is_coming => (Topic::Held, "is held"),
        Stage::Succeeded if progress.ended_at? + RECENT > now => (Topic::Execution, "succeeded"),
        Stage::Failed if !execution.is_settled() => (Topic::Execution, "failed"),
        Stage::Unknown if !execution.is_settled() => (Topic::Execution, "may or may not have run"),
        _ => return None,
    };
    let place = entry
        .target()
        .map(|target| format!(" on {target}"))
        .unwrap_or_default();
    let text = format!(
        "Approval {} by {}.\n{}",
        approval.commit.short(),
        approval.signer.principal,
        execution.reason.as_deref().unwrap_or_default()
    );
    let key = format!(
        "{} {}",
        execution_id(approval.commit, &entry.line),
        progress.state
    );
    Some((
        key,
        Notice {
            topic,
            task: None,
            question: None,
            title: format!("{} {what}{place}", entry.line),
            text: text.trim_end().into(),
        },
    ))
}
