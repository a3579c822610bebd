//! The board, laid out for a person, with what needs them first.

mod agents;
mod rows;
mod targets;
mod tasks;

use anyhow::Result;
use jiff::Timestamp;

pub use self::rows::{colour, print_execution, print_task};
use super::terminal::{BOLD, DIM, GREEN, YELLOW, heading, paint, say};
use crate::app::board::filter::TaskFilter;
use crate::app::board::{Board, Execution, OpenProposal, Trunk};
use crate::app::control_repo::ControlRepo;
use crate::base::text;

/// How many finished tasks, and how many executions, are listed without `--all`.
const MAX_RECENT: usize = 5;

pub fn print(
    control: &ControlRepo,
    whole: &Board,
    filter: &TaskFilter,
    all: bool,
    now: Timestamp,
) -> Result<()> {
    let filtered = whole.filtered(filter)?;
    let board = filtered.as_ref().unwrap_or(whole);
    let max_recent = if all { usize::MAX } else { MAX_RECENT };
    print_header(control, &board.trunk);
    print_held_in_production(&board.executions);
    if filtered.is_some() && board.has_no_tasks() {
        say!("\nNo task matches.");
    } else {
        tasks::print(control, board, max_recent, now)?;
    }
    print_proposals(&filter.proposals(whole));
    for sentence in whole.describe_ticket_holds() {
        say!("\n{}", paint(YELLOW, sentence));
    }
    targets::print_endorsements(whole);
    print_production(&board.executions, max_recent);
    targets::print_standing_plans(&control.repo, board, now)?;
    targets::print_targets(&control.repo, whole)?;
    agents::print(control, whole, now);
    Ok(())
}

fn print_header(control: &ControlRepo, trunk: &Trunk) {
    say!(
        "{} at {}, approved at {}; {}",
        paint(BOLD, &trunk.name),
        trunk.head.short(),
        trunk.approved.commit.short(),
        describe_daemon(control)
    );
    if let Some(reason) = trunk.reason() {
        say!("{}", paint(YELLOW, reason));
    }
}

fn describe_daemon(control: &ControlRepo) -> String {
    let daemon = &control.ledger.daemon;
    let is_elsewhere = !daemon.host.is_empty() && matches!(control.own_database(), Ok(None));
    let elsewhere = format!("the daemon is {}'s", daemon.host_name);
    match (is_elsewhere, control.state_dir.daemon_is_running()) {
        (true, true) => paint(DIM, format!("{elsewhere}, and this machine stands by")),
        (true, false) => paint(DIM, elsewhere),
        (false, true) => paint(GREEN, "the daemon is running"),
        (false, false) => paint(YELLOW, "no daemon is running here"),
    }
}

fn print_proposals(proposals: &[OpenProposal<'_>]) {
    if !proposals.is_empty() {
        heading("Proposed: `agentlab accept ID` or `agentlab decline ID`");
    }
    for open in proposals {
        let origin = paint(DIM, open.origin());
        say!("  {}  {origin}", paint(BOLD, &open.proposed.id));
        say!("    {}", text::line(&open.proposed.title));
    }
}

fn print_held_in_production(executions: &[Execution]) {
    let held: Vec<&Execution> = executions
        .iter()
        .filter(|execution| execution.needs_a_person())
        .collect();
    if !held.is_empty() {
        heading(&format!("Production needs you ({})", held.len()));
    }
    for execution in held {
        print_execution(execution);
    }
}

/// Of the executions that need nobody, lists the latest, and any earlier one that is still open.
fn print_production(all: &[Execution], max_recent: usize) {
    let executions: Vec<&Execution> = all
        .iter()
        .filter(|execution| !execution.needs_a_person())
        .collect();
    if !executions.is_empty() {
        heading("Production");
    }
    let first_recent = executions.len().saturating_sub(max_recent);
    for (position, execution) in executions.iter().enumerate() {
        if position >= first_recent || !execution.is_settled() {
            print_execution(execution);
        }
    }
}
