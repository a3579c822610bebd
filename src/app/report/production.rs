//! What runs against a target.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::board;
use crate::gate::RunsEntry;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::protocol::message::Block;

#[derive(Serialize, JsonSchema)]
pub struct Execution {
    id: String,
    runs: String,
    approval: Sha,
    target: Option<Name>,
    state: Stage,
    exit_code: Option<i64>,
    reason: Option<String>,
    #[schemars(with = "Option<String>")]
    started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    ended_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct Code {
    runs: String,
    target: Option<Name>,
    #[serde(flatten)]
    blocks: Blocks,
}

#[derive(Serialize, JsonSchema)]
pub struct Blocks {
    steps: Option<Vec<Block>>,
    rollback: Option<Vec<Block>>,
    /// Why nothing can run.
    error: Option<String>,
}

impl Execution {
    pub fn of(execution: &board::Execution) -> Self {
        let board::Execution {
            approval,
            entry,
            progress,
            reason,
            ..
        } = execution;
        Self {
            id: execution.id(),
            runs: entry.line.clone(),
            approval: approval.commit,
            target: entry.target().cloned(),
            state: progress.state,
            exit_code: progress.exit_code,
            reason: reason.clone(),
            started_at: progress.started_at,
            ended_at: progress.ended_at,
        }
    }
}

impl Code {
    pub fn of(entry: &RunsEntry) -> Self {
        Self {
            runs: entry.line.clone(),
            target: entry.target().cloned(),
            blocks: Blocks::of(entry),
        }
    }
}

impl Blocks {
    pub fn of(entry: &RunsEntry) -> Self {
        let plan = entry.as_written();
        Self {
            steps: plan.map(|plan| plan.steps.clone()),
            rollback: plan.map(|plan| plan.rollback.clone()),
            error: entry.work.clone().err(),
        }
    }
}
