//! Whether the stages before a target have had what it is about to get.

use anyhow::Result;

use super::Execution;
use super::conditions::{Pending, is_open_failure};
use crate::app::board::targets::{Health, TargetHistory};
use crate::model::names::{Name, Sha};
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
    let held = |trouble| {
        Condition::stuck(ExecutionReason::HeldByStage {
            stage: stage.clone(),
            trouble,
            line: execution.entry.line.clone(),
        })
    };
    let mut awaited = Condition::passing(ExecutionReason::AwaitsStage(stage.clone()));

    let history = TargetHistory::of(chain, pending.all, stage);
    for other in &history.executions {
        // A plan that repeats is no step of any change.
        if other.entry.repeats() || chain.position(other.approval.commit) > last_position {
            continue;
        }
        if is_open_failure(pending.all, other) {
            return Ok(StageVerdict::Waits(held(StageTrouble::Failed)));
        }
        if other.is_open() || is_being_run_again(&history, other) {
            awaited.is_coming = other.condition.as_ref().is_none_or(|one| one.is_coming);
            return Ok(StageVerdict::Waits(awaited));
        }
    }
    let deploys = deploys_of(pending, &history, version)?;
    let has_succeeded = deploys
        .iter()
        .any(|one| one.progress.state == Stage::Succeeded);
    if !has_succeeded && !history.began_with(&control.repo, version)? {
        if deploys.iter().any(|one| one.is_open()) {
            return Ok(StageVerdict::Waits(awaited));
        }
        return Ok(StageVerdict::NeverHadIt(held(StageTrouble::NeverHadIt)));
    }

    let record = control.ledger.targets.get(&**stage).map(|record| &**record);
    let found = history.if_current(record.and_then(|record| record.health.as_ref()));
    Ok(match history.health(record) {
        None | Some(Health::Healthy) => StageVerdict::Passed,
        Some(_) if found.is_some() => StageVerdict::Waits(held(StageTrouble::Unhealthy)),
        // Its `verify` runs once it is idle.
        Some(_) if history.last_begun().is_some() => StageVerdict::Waits(awaited),
        Some(_) => StageVerdict::Passed,
    })
}

/// Whether it is a plan that has not succeeded, and whose rerun has yet to.
fn is_being_run_again(history: &TargetHistory<'_>, execution: &Execution) -> bool {
    let mut all = history.executions.iter();
    let latest = all.rfind(|one| one.entry.line == execution.entry.line);
    execution.entry.is_plan()
        && execution.progress.state != Stage::Succeeded
        && latest.is_some_and(|latest| !latest.is_settled())
}

/// The stage's deploys that test this version.
///
/// If its own has failed, the fault may be in a script outside `paths`, so every file must match.
fn deploys_of<'a>(
    pending: &Pending<'_>,
    history: &TargetHistory<'a>,
    version: Sha,
) -> Result<Vec<&'a Execution>> {
    let repo = &pending.control.repo;
    let execution = pending.execution();
    let has_failed = |one: &Execution| matches!(one.progress.state, Stage::Failed | Stage::Unknown);
    let needs_every_file = !execution.entry.is_plan()
        && history
            .deploys()
            .any(|one| one.files() == version && has_failed(one));
    let mut deploys = Vec::new();
    for deploy in history.deploys() {
        let is_match = match pending.control.chain.approval(version) {
            Some(approval) if needs_every_file => {
                approval.covers(repo, repo.tree_of(deploy.files())?)?
            }
            _ => history.changes(repo, deploy.files(), version)?.is_empty(),
        };
        if is_match {
            deploys.push(deploy);
            if deploy.progress.state == Stage::Succeeded {
                break;
            }
        }
    }
    Ok(deploys)
}
