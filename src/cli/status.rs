use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Place, json, overview, screen, terminal};
use crate::board::{Board, Control};
use crate::clock;

/// Show every task, every agent, and what is running or waiting to run against production
#[derive(clap::Args)]
pub struct Args {
    /// List all finished tasks and executions, not only the last few
    #[arg(long)]
    all: bool,
    /// Keep it up to date until Ctrl-C; with --json, print a line for each change
    #[arg(short, long)]
    watch: bool,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

const FETCH_EVERY: Duration = Duration::from_secs(5);

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let mut control = place.open()?;
    let mut shown = String::new();
    let mut fetched = Instant::now();
    loop {
        let now = clock::now();
        let board = control.board(now)?;
        let page = terminal::capture(|| match (args.json, args.watch) {
            (true, true) => json::print_line(&as_json(&control, &board, now)),
            (true, false) => json::print(&as_json(&control, &board, now)),
            (false, _) => overview::print(&control, &board, args.all, now),
        });
        match (page == shown, args.watch && !args.json) {
            (true, _) => {}
            (false, true) => screen::redraw(&page)?,
            (false, false) => terminal::print(format_args!("{page}")),
        }
        if !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        shown = page;
        std::thread::sleep(Duration::from_secs(1));
        if control.repo.upstream.is_some()
            && fetched.elapsed() > FETCH_EVERY
            && !control.home.daemon_is_running()
        {
            // The board stays as it was until the remote is back.
            let _ = control.repo.fetch();
            fetched = Instant::now();
        }
    }
}

fn as_json(control: &Control, board: &Board, now: Timestamp) -> Value {
    let (today, _) = board.trunk.approved.config.timezone.day(now);
    let agents = board.agents.iter().map(|(name, standing)| {
        let (hold, usage) = (standing.hold.as_ref(), control.spend.lock().by_agent_since(name, today));
        json!({
            "name": name,
            "available_at": hold.and_then(|hold| hold.until),
            "spent_today_usd": usage.usd,
            "assumed_today_usd": usage.assumed_usd,
            "runs_today": standing.runs_today,
            "reason": hold.map(|hold| &hold.reason),
        })
    });
    json!({
        "version": json::VERSION,
        "trunk": json::trunk(&board.trunk),
        "tasks": board.listed().map(|card| json::task(control, card)).collect::<Vec<_>>(),
        "executions": board.executions.iter().map(json::execution).collect::<Vec<_>>(),
        "agents": agents.collect::<Vec<_>>(),
        "proposals": board.proposals().into_iter().map(json::proposal).collect::<Vec<_>>(),
    })
}
