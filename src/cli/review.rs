use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, DIM, RED, dollars, heading, paint, quote, say};
use super::{Place, changes, exit_code, json, status};
use crate::board::{Board, Card, Control, State};
use crate::gate::policy::Contribution;
use crate::problem::refuse;
use crate::repo::Merge;
use crate::text;

/// Show a task's work: its summary, findings, diff and cost, and what approving it would run
///
/// Exits with 1 if the work has policy findings.
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let card = board.find(&args.id)?;
    let (id, source) = (&card.source.id, &card.source);
    let work = contribution(&control, &board, card)?;
    let diffs = work.changes.iter().map(|change| control.repo.diff(change)).collect::<Result<Vec<_>>>()?;
    let last = source.runs().iter().rev().find(|run| run.end.is_some());
    let summary = last.and_then(|run| run.end.as_ref()?.summary.as_ref());
    let conflicts = if let Merge::Conflicts(paths) = &work.merge { paths.as_slice() } else { &[] };

    if args.json {
        let more = json!({
            "version": json::VERSION,
            "head": work.head,
            "summary": summary,
            "findings": work.findings,
            "conflicts": conflicts,
            "receipt": last.map(|run| &run.receipt),
            "commits": work.commits.iter().map(|commit| json!({"id": commit.id, "subject": commit.subject()})).collect::<Vec<_>>(),
            "files": diffs,
            "plans": work.runs.iter().map(json::entry).collect::<Vec<_>>(),
        });
        json::print(&json::merge(json::task(card), more))?;
        return Ok(exit_code(work.findings.is_empty()));
    }

    say!("{}", paint(BOLD, source.title()));
    let cost = source.cost_usd().map_or("cost unknown".into(), dollars);
    let by = last.map(|run| format!(" by {}", run.agent)).unwrap_or_default();
    say!(
        "{}{by}, {}, {cost}, head {}",
        paint(status::colour(card.state), card.state),
        text::count(source.runs().len(), "run"),
        work.head.short()
    );
    card.reason
        .iter()
        .filter(|_| card.state != State::Review)
        .for_each(|reason| say!("{}", text::line(reason)));
    if let Some(summary) = summary {
        heading("The agent says");
        quote(summary);
    }
    heading("Commits");
    work.commits.iter().for_each(|commit| {
        say!("  {} {}", paint(DIM, commit.id.short()), text::short(commit.subject(), 100))
    });
    diffs.iter().for_each(changes::print_diff);

    if !work.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&work.findings);
    }
    heading(if work.runs.is_empty() {
        "It runs nothing against production"
    } else {
        "Once approved, it runs"
    });
    work.runs.iter().for_each(|entry| changes::print_entry(entry, &board.trunk.approved.config));
    if !conflicts.is_empty() {
        say!(
            "\n{} {}",
            paint(RED, format!("It conflicts with {} in", board.trunk.name)),
            text::line(&conflicts.join(", "))
        );
    } else if source.work.is_some() && card.state != State::Running {
        let flag = if work.findings.is_empty() { "" } else { " --override" };
        say!("\nNext: agentlab approve {id}{flag}\n  or: agentlab revise {id} \"what to change\"");
    }
    Ok(exit_code(work.findings.is_empty()))
}

/// A task's work held against trunk: as trunk is now, or for landed work as it was when the run began.
///
/// Findings are worked out afresh, since whoever can write the ledger can empty its list.
pub fn contribution(control: &Control, board: &Board, card: &Card) -> Result<Contribution> {
    let source = &card.source;
    let unlanded = source.record.as_ref().and_then(|record| record.unlanded()).zip(source.work.as_ref());
    let landed = source
        .landing
        .as_ref()
        .and_then(|landing| Some((source.runs().get(landing.run.checked_sub(1)?)?, landing.head)));
    let (run, trunk, head) = match (unlanded, landed) {
        (Some(((run, _), (_, head))), _) => (run, board.trunk.head, *head),
        (None, Some((run, head))) => (run, run.trunk, head),
        (None, None) => {
            let (id, state) = (&source.id, card.state);
            let reason = card.reason.clone().unwrap_or_else(|| format!("see `agentlab show {id}`"));
            refuse!("{id} has no work on a branch; its state is {state}", "{reason}");
        }
    };
    Contribution::new(&control.repo, &board.trunk.approved.config, &run.agent, &source.id, trunk, head)
}
