//! The signatures that are still needed, the standing plans, and what each target has.

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::base::text;
use crate::cli::terminal::{BOLD, DIM, RED, YELLOW, heading, paint, quote, say};
use crate::git::Repo;

const MAX_OUTPUT_CHARS: usize = 1000;

pub fn print_endorsements(board: &Board) {
    let all_awaited = board.awaited_endorsements();
    if !all_awaited.is_empty() {
        heading("Needs more signatures: `agentlab endorse APPROVAL`");
    }
    for awaited in all_awaited {
        let approval = awaited.approval;
        let subject = text::short(&approval.subject, 72);
        say!("  {}  {subject}", paint(BOLD, approval.commit.short()));
        say!("    {}", awaited.describe());
    }
}

pub fn print_standing_plans(repo: &Repo, board: &Board, now: Timestamp) -> Result<()> {
    let plans = board.standing_plans(repo)?;
    if !plans.is_empty() {
        heading("Standing plans");
    }
    for plan in plans {
        let line = paint(BOLD, &plan.execution.entry.line);
        let zone = &board.trunk.approved.config.timezone;
        say!("  {line}  {}", paint(DIM, plan.describe(zone, now)));
        if let Some(changes) = plan.describe_changes() {
            say!("    {}", paint(YELLOW, changes));
        }
    }
    Ok(())
}

/// A target on which nothing has run, and which nothing looks at, is left out.
pub fn print_targets(repo: &Repo, board: &Board) -> Result<()> {
    let mut statuses = board.target_statuses(repo)?;
    statuses.retain(|status| {
        status.deployed.is_some()
            || status.behind > 0
            || status.health.is_some()
            || status.drift.is_some()
    });
    if !statuses.is_empty() {
        heading("Targets");
    }
    let width = statuses
        .iter()
        .map(|status| status.history.name.len())
        .max()
        .unwrap_or(0);
    for status in &statuses {
        let name = paint(BOLD, format!("{:width$}", &**status.history.name));
        say!("  {name}  {}", status.describe().join(", "));
        if status.awaits_promotion {
            say!(
                "    `agentlab promote {}` gives it what the stage before it has",
                status.history.name
            );
        }
        for (command, found) in status.troubles() {
            let reason = found.reason.as_deref().unwrap_or_default();
            say!("    {}", paint(RED, format!("{command}: {reason}")));
            if !found.output.is_empty() {
                quote(&text::clipped(&found.output, MAX_OUTPUT_CHARS));
            }
        }
    }
    Ok(())
}
