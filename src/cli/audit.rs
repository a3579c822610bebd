use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, local_time, paint, say};
use super::{GlobalArgs, json};
use crate::app::report::Audit;
use crate::base::text;
use crate::model::values::Moment;

/// Export who approved what, and what ran
///
/// The approvals are verified from the root. How each execution ended is from the journal or the ledger.
#[derive(clap::Args)]
pub struct Args {
    /// Only approvals from then on, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Print JSON, with the exact code of each execution
    #[arg(long)]
    json: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let audit = Audit::of(&control, &board, |_, approval| {
        args.since.is_none_or(|since| approval.at >= since.0)
    })?;
    if args.json {
        json::print(&audit);
        return Ok(ExitCode::SUCCESS);
    }
    for approval in &audit.approvals {
        let (signed, executions) = (&approval.signed, board.started_by(approval.signed.commit));
        let when = local_time(signed.at, "%Y-%m-%d %H:%M %Z");
        say!(
            "{when}  {}  {}",
            paint(BOLD, signed.commit.short()),
            text::short(&approval.subject, 100)
        );
        say!(
            "  signed by {} {}",
            text::line(&signed.signer),
            paint(DIM, &signed.key)
        );
        approval
            .tasks
            .iter()
            .for_each(|task| say!("  lands {task}"));
        signed
            .skips
            .iter()
            .for_each(|line| say!("  skips {}", text::line(line)));
        for execution in executions {
            let target = execution
                .entry
                .target()
                .map(|target| format!(" on {target}"))
                .unwrap_or_default();
            let ended = execution
                .progress
                .ended_at
                .map(|at| local_time(at, " at %Y-%m-%d %H:%M"))
                .unwrap_or_default();
            say!(
                "  runs {}{target}: {}{ended}",
                text::line(&execution.entry.line),
                execution.progress.state
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
