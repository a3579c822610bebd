use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, DIM, dollars, heading, local_time, paint, quote, say};
use super::{Place, changes, json, status};
use crate::board::{Card, Execution};
use crate::documents::values::Span;
use crate::repo::records::Run;
use crate::text;

/// Show one task: its state, its runs, what each was given to read, and what came of it
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (_, board) = place.board()?;
    let card = board.find(&args.id)?;
    let source = &card.source;
    let brings = |execution: &&Execution| {
        source.landing.as_ref().is_some_and(|landing| {
            landing.brings.contains(&execution.entry.line) && !predates(card, execution)
        })
    };
    let executions: Vec<&Execution> = board.executions.iter().filter(brings).collect();
    if args.json {
        let more = json!({
            "version": json::VERSION,
            "body": source.task.as_ref().ok().map(|task| &task.body),
            "summary": source.runs().last().and_then(|run| run.end.as_ref()?.summary.as_ref()),
            "history": source.runs(),
            "landing": source.landing,
            "executions": executions.into_iter().map(json::execution).collect::<Vec<_>>(),
        });
        json::print(&json::merge(json::task(card), more))?;
        return Ok(ExitCode::SUCCESS);
    }

    say!("{}  {}", paint(BOLD, source.title()), paint(DIM, source.path.as_deref().unwrap_or_default()));
    status::print_card(card);
    source.runs().iter().for_each(print_run);
    if let Some(landing) = &source.landing {
        heading(&format!("Landed in {}", landing.commit.short()));
        executions.into_iter().for_each(status::print_execution);
    }
    Ok(ExitCode::SUCCESS)
}

/// A target's `on_change` runs for many tasks; those from before this one began are not its own.
fn predates(card: &Card, execution: &Execution) -> bool {
    card.source
        .runs()
        .first()
        .is_some_and(|run| execution.approval.at.as_second() < run.started_at.as_second())
}

fn print_run(run: &Run) {
    heading(&format!(
        "Run {} by {}, {}",
        run.number,
        run.agent,
        local_time(run.started_at, "%Y-%m-%d %H:%M")
    ));
    let receipt = run
        .receipt
        .iter()
        .map(|document| format!("{} {}", text::line(&document.path), paint(DIM, document.blob.short())));
    say!("  given   {}", receipt.collect::<Vec<_>>().join("\n          "));
    let Some(end) = &run.end else { return };
    let took = Span(std::time::Duration::from_secs(
        run.started_at.duration_until(end.at).as_secs().unsigned_abs().max(1),
    ));
    let cost = end.cost_usd.map(|cost| format!(", {}", dollars(cost))).unwrap_or_default();
    let reason = end.reason.as_ref().map(|reason| format!(": {}", text::line(reason))).unwrap_or_default();
    say!("  ended   {} after {took}{cost}{reason}", end.outcome);
    end.head.iter().for_each(|head| say!("  branch  {} at {}", text::line(&run.branch), head.short()));
    end.kept.iter().for_each(|folder| say!("  kept    {}, in {}'s workspace", text::line(folder), run.agent));
    changes::print_findings(&end.findings);
    end.summary.iter().for_each(|summary| quote(summary));
}
