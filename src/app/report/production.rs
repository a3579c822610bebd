//! What runs against a target.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::board;
use crate::gate::RunsEntry;
use crate::model::names::{Name, Sha};
use crate::model::progress::Stage;
use crate::model::reasons::{ExecutionReason, ReasonCode};
use crate::protocol::message::Block;

#[derive(Serialize, JsonSchema)]
pub struct Execution {
    pub id: String,
    pub runs: String,
    pub approval: Sha,
    pub target: Option<Name>,
    pub state: Stage,
    pub exit_code: Option<i64>,
    pub reason: Option<String>,
    pub reason_code: Option<ReasonCode>,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended_at: Option<Timestamp>,
}

/// What a plan or an `on_change` would run.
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
        let progress = &execution.progress;
        Self {
            id: execution.id(),
            runs: execution.entry.line.clone(),
            approval: execution.approval.commit,
            target: execution.entry.target().cloned(),
            state: progress.state,
            exit_code: progress.exit_code,
            reason: execution.reason.as_ref().map(ExecutionReason::to_string),
            reason_code: execution.reason.as_ref().map(ExecutionReason::code),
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
            error: entry.work.as_ref().err().map(ToString::to_string),
        }
    }
}
