//! The board, laid out for a person: what needs them comes first.

use anstyle::Style;
use anyhow::Result;
use jiff::Timestamp;

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, heading, paint, say};
use crate::app::board::{Board, Execution};
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::model::money::Usd;
use crate::model::progress::Stage;
use crate::model::records::Outcome;
use crate::model::task_status::{State, TaskStatus};

const RECENT: usize = 5;
/// A longer id pushes its own row out, and not everyone's.
const WIDEST_ID: usize = 44;

pub fn print(control: &ControlRepo, board: &Board, all: bool, now: Timestamp) -> Result<()> {
    let trunk = &board.trunk;
    let daemon = match control.home.daemon_is_running() {
        true => paint(GREEN, "the daemon is running"),
        false
            if control.own_database().is_ok_and(|own| own.is_none())
                && !control.ledger.daemon.host.is_empty() =>
        {
            paint(
                DIM,
                format!("the daemon is {}'s", control.ledger.daemon.host_name),
            )
        }
        false => paint(YELLOW, "no daemon is running here"),
    };
    say!(
        "{} at {}, approved at {}; {daemon}",
        paint(BOLD, &trunk.name),
        trunk.head.short(),
        trunk.approved.commit.short()
    );
    trunk
        .reason()
        .iter()
        .for_each(|reason| say!("{}", paint(YELLOW, reason)));

    print_tasks(control, board, all, now)?;
    let proposals = board.proposals();
    if !proposals.is_empty() {
        heading("Proposed by agents: `agentlab accept ID` or `agentlab decline ID`");
    }
    for (card, proposed) in proposals {
        say!(
            "  {}  {}",
            paint(BOLD, &proposed.id),
            paint(DIM, format!("from {}", card.facts.id))
        );
    }

    let first_recent = if all {
        0
    } else {
        board.executions.len().saturating_sub(RECENT)
    };
    let (old, recent) = board.executions.split_at(first_recent);
    if !recent.is_empty() {
        heading("Production");
    }
    old.iter()
        .filter(|execution| !execution.is_settled())
        .chain(recent)
        .for_each(print_execution);
    print_agents(control, board, now);
    Ok(())
}

fn print_tasks(control: &ControlRepo, board: &Board, all: bool, now: Timestamp) -> Result<()> {
    let finished = board.finished("", 0..if all { usize::MAX } else { RECENT })?;
    let hidden = finished.total.saturating_sub(finished.tasks.len());
    let mut shown = board.in_order();
    shown.extend(finished.tasks);
    if shown.is_empty() {
        say!("\nThere are no tasks. Add one with: agentlab task \"What to do\"");
    }
    let width = shown
        .iter()
        .map(|card| card.facts.id.len())
        .filter(|width| *width <= WIDEST_ID)
        .max()
        .unwrap_or(0);
    for group in shown.chunk_by(|one, other| one.section() == other.section()) {
        let is_last = group[0].state >= State::Cancelled;
        heading(&format!(
            "{} ({})",
            group[0].section().title(),
            group.len() + if is_last { hidden } else { 0 }
        ));
        for card in group {
            let ago = if card.state == State::Running {
                ""
            } else {
                " ago"
            };
            let details = [
                card.agent.as_ref().map(ToString::to_string),
                Some(control.usage_of_task(&card.facts).describe()).filter(|cost| !cost.is_empty()),
                card.last_news().map(|time| text::roughly(time, now) + ago),
                card.size(),
                card.facts
                    .runs()
                    .last()
                    .and_then(|run| run.ended(Outcome::Answered))
                    .filter(|_| card.state == State::Done)
                    .map(|_| "`agentlab show` has the answer".into()),
            ];
            print_row(
                card,
                width,
                &details
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" · "),
                card.is_plain(),
            );
        }
        if group.iter().any(|card| card.state == State::Review) {
            say!("  {}", paint(DIM, "Read one with `agentlab review ID`."));
        }
    }
    if hidden > 0 {
        say!(
            "  {}",
            paint(DIM, format!("and {hidden} more (--all lists them)"))
        );
    }
    Ok(())
}

fn print_agents(control: &ControlRepo, board: &Board, now: Timestamp) {
    let config = &board.trunk.approved.config;
    let today = config.timezone.day(now);
    let this_month = config.timezone.month(now);
    let (spend, leases) = (control.spend.lock(), control.home.leases());
    let of = |limit: Option<Usd>| {
        limit
            .map(|limit| format!(" of {limit}"))
            .unwrap_or_default()
    };
    let overall = [
        (config.budget.day, today, "today"),
        (config.budget.month, this_month, "this month"),
    ];
    let overall = overall.into_iter().filter(|(limit, ..)| limit.is_some());
    let overall: String = overall
        .map(|(limit, period, when)| {
            format!(" · {}{} {when}", spend.during(None, period), of(limit))
        })
        .collect();
    heading(&format!("Agents{overall}"));

    let width = board
        .agents
        .keys()
        .map(|name| name.len())
        .max()
        .unwrap_or(0);
    for (name, standing) in &board.agents {
        let is_theirs = |card: &&TaskStatus| {
            card.facts
                .in_progress()
                .is_some_and(|run| run.agent == *name)
        };
        let tasks = text::some_of(
            board
                .tasks
                .iter()
                .filter(is_theirs)
                .map(|card| &*card.facts.id),
        );
        let (style, word) = match &standing.hold {
            _ if !tasks.is_empty() => (CYAN, "working"),
            _ if leases.iter().any(|lease| lease.agent == *name) => (YELLOW, "attached"),
            Some(_) => (YELLOW, "held"),
            None => (GREEN, "free"),
        };
        let (usage, limit) = (
            spend.by_agent_during(name, today),
            config.agents[name].value.budget.day,
        );
        let mut details = vec![format!(
            "{} today",
            text::count(standing.runs_today as usize, "run")
        )];
        if usage.requests > usage.subscription || limit.is_some() {
            let assumed = Some(usage.assumed_usd).filter(|usd| *usd > Usd::ZERO);
            let assumed = assumed
                .map(|usd| format!(" + {usd} assumed"))
                .unwrap_or_default();
            details.push(format!("{}{assumed}{}", usage.usd, of(limit)));
        }
        details.extend((!tasks.is_empty()).then(|| format!("on {tasks}")));
        say!(
            "  {}  {}  {}",
            paint(style, format!("{word:9}")),
            paint(BOLD, format!("{name:width$}")),
            paint(DIM, details.join(" · "))
        );
        if let Some(hold) = &standing.hold {
            print_reason(hold);
        }
    }
}

pub fn print_card(card: &TaskStatus) {
    print_row(card, 0, card.agent.as_deref().unwrap_or_default(), false);
}

/// `is_plain`: the state says it all, and the reason would be the same on every row.
fn print_row(card: &TaskStatus, width: usize, details: &str, is_plain: bool) {
    let state = paint(colour(card.state), format!("{:9}", card.state));
    match details {
        "" => say!("  {state}  {}", paint(BOLD, &card.facts.id)),
        _ => {
            say!(
                "  {state}  {}  {}",
                paint(BOLD, format!("{:width$}", card.facts.id)),
                paint(DIM, details)
            )
        }
    }
    if !is_plain && let Some(reason) = &card.reason {
        print_reason(reason);
    }
    for warning in card.facts.warnings() {
        print_reason(warning);
    }
}

pub fn print_execution(execution: &Execution) {
    let state = execution.progress.state;
    let style = match state {
        Stage::Succeeded => GREEN,
        _ if execution.is_settled() => DIM,
        Stage::Failed | Stage::Unknown => RED,
        _ => CYAN,
    };
    let target = execution
        .entry
        .target()
        .map(|target| format!("on {target}, "))
        .unwrap_or_default();
    let origin = paint(
        DIM,
        format!("{target}approval {}", execution.approval.commit.short()),
    );
    say!(
        "  {}  {}  {origin}",
        paint(style, format!("{state:9}")),
        paint(BOLD, &execution.entry.line)
    );
    if let Some(reason) = &execution.reason {
        print_reason(reason);
    }
}

pub fn colour(state: State) -> Style {
    match state {
        State::Asking | State::Review | State::Merged => YELLOW,
        State::Failed | State::Invalid => RED,
        State::Running | State::Queued => CYAN,
        State::Waiting | State::Cancelled => DIM,
        State::Done => GREEN,
    }
}

fn print_reason(reason: impl ToString) {
    say!("  {:9}  {}", "", text::line(&reason.to_string()));
}
