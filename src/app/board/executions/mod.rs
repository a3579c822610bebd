//! Each `Runs:` line of each approval: how far it got, and whose turn it is on each target.
//!
//! `progress` reads what the journal and the ledger say, `dropped` applies what later approvals
//! have taken back, `standing` finds the slots that are due, `conditions` and `stages` say what
//! else each must wait for, and the planner gives each execution that is left its turn.

mod conditions;
mod dropped;
mod progress;
mod stages;
mod standing;

use anyhow::Result;
use jiff::Timestamp;

pub use self::dropped::PlanChanges;
use super::Trunk;
use crate::app::control_repo::ControlRepo;
use crate::gate::{Approved, RunsEntry};
use crate::model::records::Holds;
pub use crate::planner::execution::Execution;
use crate::planner::turns::give_turns;

/// The lines that are waiting, running or have failed.
pub fn unsettled_lines(executions: &[Execution]) -> Vec<String> {
    executions
        .iter()
        .filter(|execution| !execution.is_settled())
        .map(|execution| execution.entry.line.clone())
        .collect()
}

/// Every execution, in the order of approval.
pub fn load(
    control: &ControlRepo,
    trunk: &Trunk,
    holds: &Holds,
    plan_changes: &mut PlanChanges,
    now: Timestamp,
) -> Result<Vec<Execution>> {
    let mut executions = progress::read(control)?;
    dropped::apply(&control.repo, &control.chain, &mut executions, plan_changes)?;
    for execution in &mut executions {
        execution.is_recorded = execution.ledger_is_up_to_date();
    }
    standing::find_slots(control, &mut executions, now)?;
    conditions::apply(control, &mut executions, now)?;
    give_turns(&mut executions, trunk.halt.as_ref(), holds);
    Ok(executions)
}

/// Whether an approval that joins a fork takes a plan over from one of its sides.
fn is_carried_over(approval: &Approved, entry: &RunsEntry) -> bool {
    is_join(approval)
        && entry.is_plan()
        && approval.skips.contains(&entry.line)
        && approval.runs.contains(&entry.line)
}

fn is_join(approval: &Approved) -> bool {
    approval.since.len() > 1
}
