use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, heading, local_time, paint, quote, say};
use super::{GlobalArgs, changes, evidence, json, overview};
use crate::app::report::Detail;
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::records::{Cause, Outcome, Run};
use crate::model::values::Span;

/// Show one task: its state, its runs, what each was given to read, and what came of it
#[derive(clap::Args)]
pub struct Args {
    /// The task's id, or any unique start of it
    id: String,
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let card = board.find(&args.id)?;
    let source = &card.facts;
    if args.json {
        json::print(&Detail::of(&control, &board, card));
        return Ok(ExitCode::SUCCESS);
    }

    say!(
        "{}  {}",
        paint(BOLD, source.title()),
        paint(DIM, source.path.as_deref().unwrap_or_default())
    );
    overview::print_card(card);
    if let Some(routing) = card.routing.as_ref().filter(|_| card.pending_run.is_some()) {
        say!(
            "  {:9}  {}",
            "",
            paint(DIM, format!("why this agent: {routing}"))
        );
    }
    for at in source.task.iter().flat_map(|task| &task.alert_resolved) {
        say!(
            "  {:9}  {}",
            "",
            paint(DIM, format!("its alerts resolved at {at}"))
        );
    }
    let mut runs: Vec<&Run> = source
        .record
        .iter()
        .flat_map(|record| record.all_runs())
        .collect();
    runs.sort_by_key(|run| run.started_at);
    runs.into_iter().for_each(print_run);
    if let Some(landing) = &source.landing {
        heading(&format!("Landed in {}", landing.commit.short()));
        board
            .executions_of(card)
            .into_iter()
            .for_each(overview::print_execution);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_run(run: &Run) {
    let what = match run.cause {
        Cause::Opinion => "Second opinion".into(),
        Cause::Request => format!("Run {}", run.number),
        cause => format!("Run {} ({cause})", run.number),
    };
    heading(&format!(
        "{what} by {}, {}",
        run.agent,
        local_time(run.started_at, "%Y-%m-%d %H:%M")
    ));
    run.routing
        .iter()
        .for_each(|routing| say!("  why     {}", text::line(routing)));
    let receipt = run.receipt.iter().map(|document| {
        format!(
            "{} {}",
            text::line(&document.path),
            paint(DIM, document.blob.short())
        )
    });
    say!(
        "  given   {}",
        receipt.collect::<Vec<_>>().join("\n          ")
    );
    run.grants
        .iter()
        .for_each(|grant| say!("  granted {}", text::line(grant)));
    let Some(end) = &run.end else { return };
    let took = Span(std::time::Duration::from_secs(
        run.started_at
            .duration_until(end.at)
            .as_secs()
            .unsigned_abs()
            .max(1),
    ));
    let cost = end
        .usage
        .values()
        .copied()
        .sum::<crate::model::spend::Usage>()
        .describe();
    let cost = if cost.is_empty() {
        cost
    } else {
        format!(", {cost}")
    };
    let reason = end
        .reason
        .as_ref()
        .map(|reason| format!(": {}", text::line(reason)))
        .unwrap_or_default();
    say!("  ended   {} after {took}{cost}{reason}", end.outcome);
    end.head
        .iter()
        .for_each(|head| say!("  branch  {} at {}", text::line(&run.branch), head.short()));
    end.kept.iter().for_each(|folder| {
        say!(
            "  kept    {}, in {}'s workspace",
            text::line(folder),
            run.agent
        )
    });
    LeftBehind::of(run)
        .iter()
        .for_each(evidence::print_left_behind);
    changes::print_findings(&end.findings);
    evidence::print_reach(&end.reach, end.egress_fix.as_deref());
    end.output
        .iter()
        .for_each(|path| say!("  output  {}", text::line(path)));
    evidence::print_checks(&end.checks);
    let said = if end.outcome == Outcome::Answered {
        "answer"
    } else {
        "said"
    };
    for (label, words) in [(said, &end.summary), ("asked", &end.question)] {
        words
            .iter()
            .for_each(|words| (say!("  {label}"), quote(words)).1);
    }
    for proposed in &end.proposals {
        say!(
            "  proposed {}: {}",
            paint(BOLD, &proposed.id),
            text::line(&proposed.title)
        );
        quote(&proposed.description);
    }
}
