use std::process::ExitCode;

use anstyle::Style;
use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, heading, paint, say};
use super::{Place, json};
use crate::board::{Board, Card, Control, Execution, State};
use crate::store::Stage;
use crate::{clock, text};

/// Show every task, and what is running or waiting to run against production
#[derive(clap::Args)]
pub struct Args {
    /// List all finished tasks and executions, not only the last few
    #[arg(long)]
    all: bool,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

const RECENT: usize = 5;

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let mut cards: Vec<&Card> = board
        .cards
        .iter()
        .filter(|card| card.source.path.is_some() || card.state == State::Running)
        .collect();
    if args.json {
        print_json(&control, &board, &cards)?;
        return Ok(ExitCode::SUCCESS);
    }

    let trunk = &board.trunk;
    let daemon =
        if control.home.daemon_is_running() { "the daemon is running" } else { "no daemon is running here" };
    say!(
        "{} at {}, approved at {}; {daemon}",
        paint(BOLD, &trunk.name),
        trunk.head.short(),
        trunk.approved.commit.short()
    );
    trunk.reason().iter().for_each(|reason| say!("{}", paint(YELLOW, reason)));

    if cards.is_empty() {
        say!("\nThere are no tasks. Add one with: agentlab task \"What to do\"");
    } else {
        heading("Tasks");
    }
    cards.sort_by_key(|card| {
        (card.state, std::cmp::Reverse(card.source.runs().last().map(|run| run.started_at)))
    });
    let open = cards.iter().filter(|card| card.state < State::Cancelled).count();
    let shown = if args.all { cards.len() } else { cards.len().min(open + RECENT) };
    cards[..shown].iter().for_each(|card| print_card(card));
    if shown < cards.len() {
        say!(
            "  {}",
            paint(DIM, format!("and {} more that are finished (--all lists them)", cards.len() - shown))
        );
    }

    let first_recent = board.executions.len().saturating_sub(RECENT);
    let executions = board
        .executions
        .iter()
        .enumerate()
        .filter(|(index, execution)| args.all || *index >= first_recent || !execution.is_settled());
    for (row, (_, execution)) in executions.enumerate() {
        if row == 0 {
            heading("Production");
        }
        print_execution(execution);
    }
    Ok(ExitCode::SUCCESS)
}

pub fn print_card(card: &Card) {
    let agent = card.agent.as_ref().map(|agent| format!("  {}", paint(DIM, agent))).unwrap_or_default();
    say!(
        "  {}  {}{agent}",
        paint(colour(card.state), format!("{:9}", card.state)),
        paint(BOLD, &card.source.id)
    );
    for line in card.reason.iter().chain(&card.source.warnings()) {
        say!("  {:9}  {}", "", text::line(line));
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
    let target = execution.entry.target().map(|target| format!("on {target}, ")).unwrap_or_default();
    let origin = paint(DIM, format!("{target}approval {}", execution.approval.commit.short()));
    say!("  {}  {}  {origin}", paint(style, format!("{state:9}")), paint(BOLD, &execution.entry.line));
    execution.reason.iter().for_each(|reason| say!("  {:9}  {}", "", text::line(reason)));
}

pub fn colour(state: State) -> Style {
    match state {
        State::Review | State::Merged => YELLOW,
        State::Failed | State::Invalid => RED,
        State::Running | State::Queued => CYAN,
        State::Waiting | State::Cancelled => DIM,
        State::Done => GREEN,
    }
}

fn print_json(control: &Control, board: &Board, cards: &[&Card]) -> Result<()> {
    let today = |time: jiff::Timestamp| time.as_second().div_euclid(86_400);
    let agents = board.trunk.approved.config.agents.keys().map(|name| {
        let runs = board.cards.iter().flat_map(|card| card.source.runs()).filter(|run| run.agent == *name);
        let costs = runs.filter(|run| today(run.started_at) == today(clock::now())).filter_map(|run| run.end.as_ref()?.cost_usd);
        let reason = control.ledger.daemon.holds.agents.get(name);
        json!({"name": name, "available_at": null, "spent_today_usd": costs.reduce(|sum, cost| sum + cost), "reason": reason})
    });
    json::print(&json!({
        "version": json::VERSION,
        "trunk": json::trunk(&board.trunk),
        "tasks": cards.iter().map(|card| json::task(card)).collect::<Vec<_>>(),
        "executions": board.executions.iter().map(json::execution).collect::<Vec<_>>(),
        "agents": agents.collect::<Vec<_>>(),
    }))
}
