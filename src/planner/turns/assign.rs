//! Marks the execution that is next on each target, and gives each of the others its reason.

use super::{QueueEntry, Turn, place};
use crate::model::halt::Halt;
use crate::model::progress::Stage;
use crate::model::reasons::ExecutionReason;
use crate::model::records::Holds;
use crate::planner::execution::Execution;

pub fn give_turns(executions: &mut [Execution], halt: Option<&Halt>, holds: &Holds) {
    let entries: Vec<QueueEntry<'_>> = executions.iter().map(queue_entry).collect();
    let placements = place(&entries);
    for (position, placement) in placements.into_iter().enumerate() {
        let Some(turn) = placement.turn else {
            explain_without_turn(&mut executions[position], placement.is_rerun_later);
            continue;
        };
        let target_hold = target_hold(&executions[position], halt, holds);
        let condition = executions[position].condition.clone();
        let is_front_coming = match turn {
            Turn::Now => true,
            Turn::After(front) => executions[front]
                .condition
                .as_ref()
                .is_none_or(|one| one.is_coming),
            Turn::HeldBy(_) => false,
        };
        let is_coming = target_hold.is_none()
            && is_front_coming
            && condition
                .as_ref()
                .is_none_or(|condition| condition.is_coming);
        let reason = match turn {
            Turn::Now => target_hold.or(condition.map(|condition| condition.reason)),
            Turn::After(other) => Some(ExecutionReason::WaitsFor {
                line: executions[other].entry.line.clone(),
            }),
            Turn::HeldBy(other) => Some(ExecutionReason::HeldBy {
                line: executions[other].entry.line.clone(),
            }),
        };
        let execution = &mut executions[position];
        execution.is_coming = is_coming;
        execution.is_next = is_coming && turn == Turn::Now && execution.condition.is_none();
        execution.reason = reason;
    }
}

fn queue_entry(execution: &Execution) -> QueueEntry<'_> {
    // One that is refused holds its target as a failure does.
    let stage = match execution.refusal() {
        Some(_) => Stage::Failed,
        None if execution
            .condition
            .as_ref()
            .is_some_and(|one| one.steps_aside) =>
        {
            Stage::Skipped
        }
        None => execution.progress.state,
    };
    QueueEntry {
        approval: execution.approval.commit,
        line: &execution.entry.line,
        is_plan: execution.entry.is_plan(),
        target: execution.entry.target(),
        stage,
        is_dropped: execution.is_superseded,
    }
}

/// What keeps anything from starting on an execution's target.
fn target_hold(
    execution: &Execution,
    halt: Option<&Halt>,
    holds: &Holds,
) -> Option<ExecutionReason> {
    if let Some(halt) = halt {
        return Some(ExecutionReason::Halted(halt.clone()));
    }
    let cause = holds.targets.get(execution.entry.target()?)?;
    Some(ExecutionReason::TargetUnavailable(cause.clone()))
}

/// Gives its reason to an execution that is refused, has begun, was skipped or has stepped aside.
fn explain_without_turn(execution: &mut Execution, is_rerun_later: bool) {
    execution.is_superseded |= is_rerun_later;
    if let Some(condition) = &execution.condition
        && !execution.is_settled()
    {
        execution.is_coming = condition.is_coming;
        execution.reason = Some(condition.reason.clone());
        return;
    }
    let line = execution.entry.line.clone();
    if let Some(cause) = execution.refusal() {
        if is_rerun_later {
            execution.skip(ExecutionReason::Replaced);
        } else {
            execution.reason = Some(ExecutionReason::Refused { line, cause });
        }
        return;
    }
    let stage = execution.progress.state;
    let recorded = execution.progress.reason.clone();
    if matches!(stage, Stage::Failed | Stage::Unknown) {
        execution.reason = Some(ExecutionReason::Unsuccessful {
            line,
            stage,
            cause: recorded,
            holds_target: !execution.is_superseded,
        });
    } else if execution.reason.is_none() {
        execution.reason = recorded.map(ExecutionReason::Recorded);
    }
}
