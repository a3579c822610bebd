//! What the daemon has found by looking at a target.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::names::{Sha, TaskId};
use crate::model::values::keywords;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetRecord {
    pub health: Option<Probed>,
    pub drift: Option<Probed>,
    /// The latest preview of each task whose work awaits a signature.
    pub previews: BTreeMap<TaskId, Previewed>,
}

/// What a `verify`, `drift` or `preview` command found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probed {
    pub outcome: ProbeOutcome,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// Redacted, and without its middle if it is long.
    pub output: String,
    /// When this outcome was first seen.
    pub since: Timestamp,
    /// Names the last thing that had run on the target. The finding is stale after any other.
    pub target_state: String,
}

keywords!(ProbeOutcome {
    Passed = "passed",
    /// The target is unhealthy, it has drifted, or the preview failed.
    Failed = "failed",
    /// The command could not be started, or did not get as far as an answer.
    Broken = "broken",
});

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Previewed {
    /// The head of the task's branch.
    pub head: Sha,
    /// The approval whose command it ran.
    pub approval: Sha,
    pub found: Probed,
}
