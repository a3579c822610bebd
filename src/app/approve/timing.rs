//! Refuses a plan whose time could never come.

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::{Board, Execution};
use crate::base::problem::refuse;
use crate::gate::{ApprovalDraft, RunsEntry};
use crate::model::progress::Stage;

pub fn check(board: &Board, draft: &ApprovalDraft, now: Timestamp) -> Result<()> {
    for entry in &draft.runs {
        let Ok(plan) = &entry.work else {
            continue;
        };
        let line = &entry.line;
        let target = &plan.target;
        let timing = &plan.timing;
        let has_no_slot =
            timing.repeats() && timing.slot_after(now, &draft.config.timezone).is_none();
        if has_no_slot || timing.until.is_some_and(|until| until <= now) {
            refuse!(
                "{line} would never run, since its `until` comes first",
                "change that, or add `--skip {line}`"
            );
        }
        let is_its_failure =
            |one: &Execution| one.entry.line == *line && !one.is_settled() && !one.is_open();
        if !timing.after.is_empty()
            && !draft.skips.contains(line)
            && board.executions.iter().any(is_its_failure)
        {
            refuse!(
                "the failure of {line} holds its target, and so may hold what it now waits for",
                "add `--skip {line} --rerun {line}`"
            );
        }
        let mut awaited: Vec<&String> = timing.after.iter().collect();
        let mut seen = Vec::new();
        while let Some(other) = awaited.pop() {
            if other == line {
                refuse!(
                    "the `after` of {line} leads back to itself, so it would never run",
                    "change that, or add `--skip {line}`"
                );
            }
            if seen.contains(&other) {
                continue;
            }
            seen.push(other);
            let Some((earlier, is_waiting)) = latest_version(board, draft, other) else {
                refuse!(
                    "{line} waits for {other}, which no approval runs",
                    "check the name under `after`, or approve that plan first"
                );
            };
            if is_waiting && let Ok(plan) = &earlier.work {
                if draft.config.stages_before(&plan.target).contains(&target) {
                    refuse!(
                        "{line} waits for {other}, whose target comes after {target}",
                        "change its `after`, or approve {other} first"
                    );
                }
                awaited.extend(&plan.timing.after);
            }
        }
    }
    Ok(())
}

/// Returns it with whether it has yet to begin.
fn latest_version<'a>(
    board: &'a Board,
    draft: &'a ApprovalDraft,
    line: &str,
) -> Option<(&'a RunsEntry, bool)> {
    if let Some(entry) = draft.runs.iter().find(|entry| entry.line == line) {
        return Some((entry, true));
    }
    let execution = board
        .executions
        .iter()
        .rfind(|one| one.entry.line == line)?;
    Some((&execution.entry, execution.progress.state == Stage::Pending))
}
