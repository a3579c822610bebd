//! What a person would want to be told of a board.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::endorsements::AwaitedEndorsement;
use super::{Board, Execution, Trunk};
use crate::base::text;
use crate::model::integrations::Topic;
use crate::model::names::TaskId;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::reasons::ExecutionReason;
use crate::model::reasons::TrunkReason;
use crate::model::reasons::{AgentHold, HoldReason};
use crate::model::records::ProbeOutcome;
use crate::model::records::{Outcome, Ticket, TicketHold};
use crate::model::spend::Spender;
use crate::model::task::Mode;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};
use crate::model::ticket::Source;

/// What ended longer ago than this is no news to a channel that has just been added.
pub const RECENT: SignedDuration = SignedDuration::from_hours(24);

const MAX_TITLE_LENGTH: usize = 200;
const MAX_QUOTE_LENGTH: usize = 1200;
const MAX_REASON_LENGTH: usize = 600;
const MAX_DIGEST_TASKS: usize = 15;
const MAX_DIGEST_REASON_LENGTH: usize = 140;

pub struct Notice {
    pub topic: Topic,
    pub task: Option<TaskId>,
    /// The number of the question that it tells of.
    pub question: Option<usize>,
    /// The people whose signatures it asks for, and the approval.
    pub endorsement: Option<(Vec<String>, Sha)>,
    pub title: String,
    pub text: String,
}

impl Notice {
    fn new(topic: Topic, title: String, text: &str) -> Self {
        Self {
            topic,
            task: None,
            question: None,
            endorsement: None,
            title,
            text: text.trim_end().into(),
        }
    }
}

/// A notice under a key that stays the same for as long as it is the same news.
///
/// The keys of what has been sent are stored, so changing their form would send it all again.
type KeyedNotice = (String, Notice);

pub fn notices(board: &Board, now: Timestamp) -> BTreeMap<String, Notice> {
    let mut notices = BTreeMap::new();
    for status in board.listed() {
        notices.extend(of_task(status, now));
    }
    for execution in &board.executions {
        notices.extend(of_execution(execution, now));
    }
    for (name, availability) in &board.agents {
        if let Some(hold) = &availability.hold {
            notices.extend(of_limit(&Spender::Agent(name.clone()), hold));
        }
    }
    for (spender, used) in &board.budgets {
        if let Some(hold) = used.hold() {
            notices.extend(of_limit(spender, hold));
        }
    }
    for ticket in board.tickets.iter().filter(|ticket| !ticket.is_automatic) {
        notices.extend([of_ticket(ticket)]);
    }
    for (source, hold) in &board.holds.tickets {
        notices.extend(of_ticket_source(source, hold));
    }
    for awaited in board.awaited_endorsements() {
        notices.extend([of_endorsement(&awaited)]);
    }
    for name in board.trunk.approved.config.targets.keys() {
        notices.extend(of_target(board, name));
    }
    notices.extend(of_trunk(&board.trunk));
    notices
}

/// The open tasks in a few lines, for a phone.
pub fn digest(board: &Board) -> String {
    let mut open: Vec<&TaskStatus> = board.listed().collect();
    open.retain(|status| !status.state.is_finished());
    open.sort_by_key(|status| status.state);

    let mut lines = Vec::new();
    if let Some(reason) = board.trunk.reason() {
        lines.push(reason.to_string());
    }
    for status in open.iter().take(MAX_DIGEST_TASKS) {
        let reason = text::short(&status.reason_text(), MAX_DIGEST_REASON_LENGTH);
        lines.push(format!("{} {}: {reason}", status.state, status.facts.id));
    }
    if open.len() > MAX_DIGEST_TASKS {
        lines.push(format!("and {} more", open.len() - MAX_DIGEST_TASKS));
    }
    if lines.is_empty() {
        return "No task is open.".into();
    }
    lines.join("\n")
}

/// What there is to tell of one task.
struct TaskNews<'a> {
    topic: Topic,
    /// What follows the task's id in the title.
    headline: &'static str,
    /// The agent's own words.
    quote: Option<&'a str>,
}

impl<'a> TaskNews<'a> {
    fn of(status: &'a TaskStatus, now: Timestamp) -> Option<Self> {
        let last_end = status.facts.runs().last().and_then(|run| run.end.as_ref());
        let news = match status.state {
            State::Review => Self {
                quote: last_end?.summary.as_deref(),
                ..Self::new(Topic::Review, "needs your review")
            },
            State::Asking => Self {
                quote: last_end?.question.as_deref(),
                ..Self::new(Topic::Asking, "has a question")
            },
            State::Failed => Self::new(Topic::Failed, "has failed"),
            State::Merged
                if status
                    .facts
                    .awaited_delivery()
                    .is_some_and(|wait| !wait.is_under_way()) =>
            {
                Self::new(Topic::Held, "cannot be delivered")
            }
            State::Invalid => Self::new(Topic::Failed, "is invalid"),
            State::Waiting if status.is_stuck() => match status.hold() {
                Some(HoldReason::TaskBudgetSpent(_) | HoldReason::WastedSpending { .. }) => {
                    Self::new(Topic::Limit, "cannot start")
                }
                _ => Self::new(Topic::Failed, "cannot start"),
            },
            // This covers every state, since a task that repeats is already waiting for a new slot.
            _ => return Self::of_recent_answer(&status.facts, now),
        };
        Some(news)
    }

    fn of_recent_answer(facts: &'a TaskFacts, now: Timestamp) -> Option<Self> {
        let end = facts.runs().last()?.ended(Outcome::Answered)?;
        if end.at + RECENT <= now {
            return None;
        }
        let is_question = matches!(&facts.task, Ok(task) if task.mode == Mode::Answer);
        let headline = if is_question || !end.output.is_empty() {
            "is answered"
        } else if !end.proposals.is_empty() {
            "proposes tasks"
        } else if end.left_out.work().next().is_some() {
            "wrote only files that git ignores"
        } else {
            // A scheduled run that had nothing to do is no news.
            return None;
        };
        Some(Self {
            topic: Topic::Answered,
            headline,
            quote: end.summary.as_deref(),
        })
    }

    fn new(topic: Topic, headline: &'static str) -> Self {
        Self {
            topic,
            headline,
            quote: None,
        }
    }
}

fn of_task(status: &TaskStatus, now: Timestamp) -> Option<KeyedNotice> {
    let news = TaskNews::of(status, now)?;
    let facts = &status.facts;
    let reason = status.reason_text();
    let key = if status.state == State::Invalid || status.is_stuck() {
        // One missing key can hold twenty tasks, and is one message.
        format!("stuck {}", text::digest([&reason]))
    } else {
        format!("{} {} {}", news.topic, facts.id, facts.runs().len())
    };

    let mut body = text::short(facts.title(), MAX_TITLE_LENGTH) + "\n\n";
    if let Some(quote) = news.quote {
        body += &text::quoted(&text::clipped(quote, MAX_QUOTE_LENGTH));
        body += "\n";
    }
    body += &text::short(&reason, MAX_REASON_LENGTH);

    let title = format!("{} {}", facts.id, news.headline);
    let mut notice = Notice::new(news.topic, title, &body);
    notice.task = Some(facts.id.clone());
    notice.question = status.open_question().map(|question| question.number);
    Some((key, notice))
}

fn of_execution(execution: &Execution, now: Timestamp) -> Option<KeyedNotice> {
    let progress = &execution.progress;
    let condition = execution
        .condition
        .as_ref()
        .map(|condition| &condition.reason);
    // That has a notice of its own.
    if matches!(condition, Some(ExecutionReason::AwaitsEndorsement { .. })) {
        return None;
    }
    let needs_a_person = execution.needs_a_person();
    let (topic, headline) = match progress.state {
        Stage::Succeeded if execution.entry.repeats() => return None,
        Stage::Succeeded if progress.ended_at? + RECENT > now => (Topic::Execution, "succeeded"),
        Stage::Pending if needs_a_person => (Topic::Held, "is held"),
        Stage::Failed if needs_a_person => (Topic::Execution, "failed"),
        Stage::Unknown if needs_a_person => (Topic::Execution, "may or may not have run"),
        _ => return None,
    };
    let mut title = format!("{} {headline}", execution.entry.line);
    if let Some(target) = execution.entry.target() {
        title += &format!(" on {target}");
    }
    let approval = &execution.approval;
    let mut body = format!(
        "Approval {} by {}.",
        approval.commit.short(),
        approval.signer.principal
    );
    if let Some(reason) = &execution.reason {
        body += &format!("\n{reason}");
    }
    let key = format!("{} {}", execution.id(), progress.state);
    Some((key, Notice::new(topic, title, &body)))
}

fn of_endorsement(awaited: &AwaitedEndorsement<'_>) -> KeyedNotice {
    let approval = awaited.approval;
    let short = approval.commit.short();
    let body = format!(
        "{} signed \"{}\", and {}.\n`agentlab endorse {short}` shows all of it, and asks.",
        approval.signer.principal,
        text::short(&approval.subject, MAX_TITLE_LENGTH),
        awaited.describe()
    );
    let mut notice = Notice::new(
        Topic::Held,
        format!("The approval {short} needs a signature"),
        &body,
    );
    let people = awaited
        .shortfalls
        .iter()
        .flat_map(|shortfall| shortfall.people.clone());
    notice.endorsement = Some((people.collect(), approval.commit));
    (format!("endorse {}", approval.commit), notice)
}

/// Drift is the same news until it is found to be gone, whatever runs on the target meanwhile.
fn of_target(board: &Board, name: &Name) -> Vec<KeyedNotice> {
    let Some(record) = board.record_of(name) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if let Some(found) = board.history_of(name).if_current(record.health.as_ref()) {
        findings.push(("verify", "is unhealthy", found));
    }
    findings.extend(
        record
            .drift
            .iter()
            .map(|found| ("drift", "has drifted", found)),
    );
    let mut notices = Vec::new();
    for (command, headline, found) in findings {
        let title = match found.outcome {
            ProbeOutcome::Passed => continue,
            ProbeOutcome::Failed => format!("{name} {headline}"),
            ProbeOutcome::Broken => format!("The `{command}` of {name} gave no answer"),
        };
        let mut body = text::quoted(&text::clipped(&found.output, MAX_QUOTE_LENGTH));
        body += &text::short(
            found.reason.as_deref().unwrap_or_default(),
            MAX_REASON_LENGTH,
        );
        let key = format!("{command} {name} {}", found.since);
        notices.push((key, Notice::new(Topic::Execution, title, &body)));
    }
    notices
}

fn of_limit(spender: &Spender, hold: &AgentHold) -> Option<KeyedNotice> {
    let key = format!("limit {spender} {}", hold.until()?);
    let title = format!("{spender} has hit a limit");
    Some((key, Notice::new(Topic::Limit, title, &hold.to_string())))
}

/// The ticket's own words are quoted, since anybody may have written them.
fn of_ticket(ticket: &Ticket) -> KeyedNotice {
    let id = &ticket.id;
    let body = format!(
        "It is {}.\n\n{}\n`agentlab accept {id}` shows all of it, and asks.",
        ticket.origin.describe(),
        text::quoted(&ticket.title)
    );
    let notice = Notice::new(Topic::Asking, format!("{id} is proposed"), &body);
    (format!("ticket {}", ticket.origin.key()), notice)
}

fn of_ticket_source(source: &Source, hold: &TicketHold) -> Option<KeyedNotice> {
    let error = hold.error.as_ref()?;
    let title = format!("Tickets from {} are held", source.describe());
    let notice = Notice::new(Topic::Held, title, &text::short(error, MAX_REASON_LENGTH));
    Some((format!("tickets {source}"), notice))
}

fn of_trunk(trunk: &Trunk) -> Option<KeyedNotice> {
    let reason = trunk.reason()?;
    // That has a notice of its own.
    if matches!(reason, TrunkReason::AwaitsEndorsement { .. }) {
        return None;
    }
    let key = format!("trunk {} {}", trunk.approved.commit, trunk.halt.is_some());
    let title = format!("{} awaits your approval", trunk.name);
    Some((key, Notice::new(Topic::Held, title, &reason.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::money::Usd;
    use crate::model::records::Cause;
    use crate::model::spend::{Spend, Usage};
    use crate::planner::decide::fixture::{MORNING, Scenario, begin, name, task};

    const CONFIG: &str = "agents: {a: {kind: claude}}";

    fn topic_of(scenario: &Scenario, facts: TaskFacts) -> Topic {
        let status = scenario.status_of(facts, MORNING);
        let (_, notice) = of_task(&status, MORNING).unwrap();
        notice.topic
    }

    #[test]
    fn a_missing_dependency_named_budget_report_is_a_failure_and_not_a_limit() {
        let facts = task("x", "after: budget-report", "work");
        assert_eq!(topic_of(&Scenario::new(CONFIG), facts), Topic::Failed);
    }

    #[test]
    fn a_task_whose_budget_is_spent_is_a_limit() {
        let facts = task("x", "budget: 1", "work");
        let mut earlier = facts.clone();
        let account = begin(&mut earlier, &name("a"), Cause::Request, MORNING).account(&facts.id);
        let usage = Usage {
            requests: 1,
            usd: Usd::from_dollars(2.0),
            ..Usage::default()
        };
        let mut scenario = Scenario::new(CONFIG);
        let line = Spend::line(MORNING, "model");
        scenario
            .spend
            .revise(&account, &line, Usage::default(), usage);
        assert_eq!(topic_of(&scenario, facts), Topic::Limit);
    }
}
