//! How far the execution of an approved plan has got.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::names::Sha;
use super::values::impl_keyword;
use crate::base::text;

/// How far an execution got. One that never began has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub state: Stage,
    pub exit_code: Option<i64>,
    pub reason: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Which slot this is, if its plan repeats. Each slot's progress replaces the last one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
    Skipped,
}

impl_keyword!(Stage);

impl Progress {
    pub fn new(state: Stage, reason: Option<String>) -> Self {
        Self {
            state,
            exit_code: None,
            reason,
            started_at: None,
            ended_at: None,
            slot: None,
        }
    }
}

/// Names an execution: an approval, and one of its `Runs:` lines.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExecutionKey {
    pub approval: Sha,
    pub line: String,
}

/// Names one (approval, `Runs:` line) in files, records and containers.
pub fn execution_id(approval: Sha, runs: &str) -> String {
    format!(
        "{}-{}",
        approval.short(),
        &text::digest([&approval.to_string(), runs])[..10]
    )
}
