//! Whether the stages before a target have had what it is about to get.

use anyhow::Result;

use super::conditions::{Pending, is_open_failure};
use crate::app::board::targets::{Health, TargetHistory};
use crate::model::names::Name;
use crate::model::progress::Stage;
use crate::model::reasons::{ExecutionReason, StageTrouble};
use crate::planner::execution::Condition;

pub enum StageVerdict {
    Passed,
    Waits(Condition),
    /// The stage has nothing more to run, and these files never succeeded there.
    NeverHadIt(Condition),
}

pub fn verdict(pending: &Pending<'_>) -> Result<StageVerdict> {
    let config = &pending.control.chain.current().config;
    // A stage with nothing of its own to run must not hide a failure in the one before it.
    for stage in config.stages_before(&pending.plan.target) {
        let verdict = verdict_of_stage(pending, stage)?;
        if !matches!(verdict, StageVerdict::Passed) {
            return Ok(verdict);
        }
    }
    Ok(StageVerdict::Passed)
}

fn verdict_of_stage(pending: &Pending<'_>, stage: &Name) -> Result<StageVerdict> {
    let control = pending.control;
    let chain = &control.chain;
    let execution = pending.execution();
    // An undo runs from old files, and belongs to its own approval all the same.
    let mut version = execution.files();
    if execution.entry.is_plan() {
        version = execution.approval.commit;
    }
    let last_position = chain
        .position(version)
        .or(chain.position(execution.approval.commit));
    let held = |trouble| Condition {
        reason: ExecutionReason::HeldByStage {
            stage: stage.clone(),
            trouble,
            line: execution.entry.line.clone(),
        },
        is_coming: false,
        steps_aside: false,
    };
    let awaited = |is_coming| Condition {
        reason: ExecutionReason::AwaitsStage(stage.clone()),
        is_coming,
        steps_aside: false,
    };

    let history = TargetHistory::of(chain, pending.all, stage);
    for other in &history.executions {
        // A plan that repeats is no step of any change.
        if other.entry.repeats() || chain.position(other.approval.commit) > last_position {
            continue;
        }
        if is_open_failure(pending.all, other) {
            return Ok(StageVerdict::Waits(held(StageTrouble::Failed)));
        }
        let is_under_way = matches!(other.progress.state, Stage::Pending | Stage::Running);
        let condition = other.condition.as_ref();
        if is_under_way {
            return Ok(StageVerdict::Waits(awaited(
                condition.is_none_or(|one| one.is_coming),
            )));
        }
        // A plan that failed and is being run again has not succeeded yet.
        let mut reruns = history
            .executions
            .iter()
            .filter(|one| one.entry.line == other.entry.line);
        if other.entry.is_plan()
            && other.progress.state != Stage::Succeeded
            && reruns
                .next_back()
                .is_some_and(|latest| !latest.is_settled())
        {
            return Ok(StageVerdict::Waits(awaited(true)));
        }
    }
    if !history.has_had(&control.repo, version)? {
        if history.will_have(&control.repo, version)? {
            return Ok(StageVerdict::Waits(awaited(true)));
        }
        return Ok(StageVerdict::NeverHadIt(held(StageTrouble::NeverHadIt)));
    }
    let record = control.ledger.targets.get(&**stage).map(|record| &**record);
    if history.health(record) == Some(Health::Unhealthy) {
        return Ok(StageVerdict::Waits(held(StageTrouble::Unhealthy)));
    }
    Ok(StageVerdict::Passed)
}
