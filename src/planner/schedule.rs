//! When a task that repeats runs next.
//!
//! The next slot is the first after the last one's work was settled. So however many slots pass
//! while that work is unmerged, none runs; and however many pass while the daemon is down, one does.

use jiff::{SignedDuration, Timestamp};

use super::assess::Conditions;
use super::history::HistoryOutcome;
use crate::model::calendar::Schedule;
use crate::model::reasons::{Awaiting, DeliveryStep, Failure, HoldReason, LocalTime, TaskReason};
use crate::model::records::Cause;
use crate::model::spend::Spent;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::PendingRun;

/// Turns the outcome of a task's last slot into its outcome now. One with no schedule keeps it.
pub fn apply(
    facts: &TaskFacts,
    task: &Task,
    outcome: HistoryOutcome,
    conditions: &Conditions<'_>,
) -> HistoryOutcome {
    let Some(schedule) = &task.schedule else {
        return outcome;
    };
    let mut outcome = give_up_if_budget_is_spent(facts, task, outcome, conditions);
    let Some(settled_at) = settled_at(facts, task, &outcome, conditions.now) else {
        return outcome;
    };
    let Some(slot) = next_slot(schedule, task, settled_at, conditions) else {
        return HistoryOutcome::Settled(TaskReason::Waiting(HoldReason::NoMoreSlots));
    };
    // A failure stays in view until the next slot is due.
    if let HistoryOutcome::Settled(TaskReason::Failed { next_slot, .. }) = &mut outcome
        && slot.at > conditions.now
    {
        *next_slot = Some(slot);
        return outcome;
    }
    HistoryOutcome::NeedsRun(PendingRun {
        cause: Cause::Schedule,
        slot: Some(slot.at),
        delay: Some(HoldReason::NextSlot(slot)),
    })
}

/// A slot that has spent its budget fails, so that the task goes on with the next one.
fn give_up_if_budget_is_spent(
    facts: &TaskFacts,
    task: &Task,
    outcome: HistoryOutcome,
    conditions: &Conditions<'_>,
) -> HistoryOutcome {
    if let HistoryOutcome::NeedsRun(pending) = &outcome
        && let Some(last_run) = facts.runs().last()
        && let Some(limit) = conditions.spent_budget(facts, task, &last_run.agent, pending.slot)
    {
        return HistoryOutcome::failed(facts, Failure::SlotBudgetSpent(Spent::Task(limit)));
    }
    outcome
}

/// The moment after which the next slot is looked for. `None` while the last slot is unsettled.
fn settled_at(
    facts: &TaskFacts,
    task: &Task,
    outcome: &HistoryOutcome,
    now: Timestamp,
) -> Option<Timestamp> {
    match outcome {
        // A new task waits for its first slot, unless `agentlab retry` has asked for a run now.
        HistoryOutcome::NeedsRun(_) if facts.runs().is_empty() && task.attempt <= 1 => {
            Some(facts.arrived.unwrap_or(now))
        }
        HistoryOutcome::Done | HistoryOutcome::Settled(TaskReason::Failed { .. }) => {
            last_event_at(facts)
        }
        HistoryOutcome::Settled(TaskReason::Merged(Awaiting::Delivery(wait)))
            if matches!(wait.step, DeliveryStep::Closed { .. }) =>
        {
            last_event_at(facts)
        }
        _ => None,
    }
}

/// When its last run ended, its work landed, or its client merged or closed that.
fn last_event_at(facts: &TaskFacts) -> Option<Timestamp> {
    let last_end = facts.runs().last().and_then(|run| run.end.as_ref());
    let ended_at = last_end.map(|end| end.at);
    let landed_at = facts.landing.as_ref().map(|landing| landing.at);
    let decided_at = facts.pushed().map(|pushed| pushed.at);
    ended_at.max(landed_at).max(decided_at)
}

fn next_slot(
    schedule: &Schedule,
    task: &Task,
    settled_at: Timestamp,
    conditions: &Conditions<'_>,
) -> Option<LocalTime> {
    let mut after = settled_at;
    // A slot at exactly `not_before` may run.
    if let Some(not_before) = task.not_before
        && let Ok(just_before) = not_before.0.checked_sub(SignedDuration::from_secs(1))
    {
        after = after.max(just_before);
    }
    let default_zone = &conditions.config.timezone;
    let slot = schedule.next_after(after, default_zone)?;
    let zone = schedule.zone.as_ref().unwrap_or(default_zone);
    Some(LocalTime::new(slot, zone, conditions.now))
}
