//! When and how a task's work reached trunk.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::names::{RepoPath, Sha};

/// The arrival of a task's work on trunk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Landing {
    /// The number of the last run whose work landed.
    pub run: usize,
    pub head: Sha,
    /// The first commit of trunk that contains the work.
    pub commit: Sha,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The plans and deploys that must run for this work, as `Runs:` lines.
    pub brings: Vec<String>,
    /// Whether every line of `brings` has succeeded or been skipped.
    pub done: bool,
    /// The task's previous landing. It applies again if this one is removed from trunk.
    pub previous: Option<Box<Landing>>,
    /// The task's version at the landing, if the ledger has no run for this work. `run` is then 0.
    pub unrecorded: Option<Box<TaskVersion>>,
}

/// A task's path and key at one time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskVersion {
    pub path: RepoPath,
    pub key: String,
}

impl Landing {
    /// Links this landing to the one before it.
    pub fn after(self, mut previous: Option<Self>) -> Self {
        // The landings before one that is done are done too, so they need not be kept.
        if let Some(previous) = previous.as_mut().filter(|previous| previous.done) {
            previous.previous = None;
        }
        Self {
            previous: previous.map(Box::new),
            ..self
        }
    }

    /// This landing and the earlier ones, newest first, up to the first that is done.
    pub fn unsettled(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |landing| landing.previous.as_deref())
            .take_while(|landing| !landing.done)
    }
}
