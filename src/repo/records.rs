//! What the ledger holds. This is a stored format: fields may be added, never changed or removed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::documents::names::{Name, RepoPath, Sha, TaskId};
use crate::documents::values::keywords;
use crate::store::Progress;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: TaskId,
    pub runs: Vec<Run>,
    pub landing: Option<Landing>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// From 1.
    pub number: usize,
    /// The key of the task as it then read.
    pub key: String,
    pub agent: Name,
    pub branch: String,
    /// The approval whose config it ran under.
    pub approval: Sha,
    /// Trunk's head at the time, where its reading came from.
    pub trunk: Sha,
    /// The commit that it began on.
    pub start: Sha,
    pub started_at: Timestamp,
    /// Each document of the briefing, in order.
    pub receipt: Vec<Received>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub path: RepoPath,
    pub blob: Sha,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// The branch's head, if there is any work on it.
    pub head: Option<Sha>,
    /// The agent's last words.
    pub summary: Option<String>,
    pub findings: Vec<Finding>,
    pub cost_usd: Option<f64>,
    /// Where in the workspace a clone was kept, because it held something that the branch does not.
    pub kept: Vec<String>,
}

keywords!(Outcome {
    Finished = "finished",
    /// A `mode: answer` run that left nothing to merge.
    Answered = "answered",
    Failed = "failed",
    /// The daemon stopped or died. The task goes back in the queue.
    Interrupted = "interrupted",
    Cancelled = "cancelled",
});

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub path: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    /// The number of the last run whose work landed.
    pub run: usize,
    pub head: Sha,
    /// The trunk commit that took the work in.
    pub commit: Sha,
    /// What the work needs to have run, as `Runs:` lines.
    pub brings: Vec<String>,
    /// All of that has succeeded or been skipped.
    pub done: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionRecord {
    pub approval: Sha,
    pub runs: String,
    pub target: Option<Name>,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonRecord {
    /// The id of the database whose daemon owns this ledger.
    pub host: String,
    pub host_name: String,
    #[serde(default)]
    pub holds: Holds,
}

/// What only the daemon can see: a missing key or secret, an image that does not build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holds {
    pub agents: BTreeMap<Name, String>,
    pub targets: BTreeMap<Name, String>,
}

impl TaskRecord {
    pub fn new(id: TaskId) -> Self {
        Self { id, runs: Vec::new(), landing: None }
    }

    pub fn open_run(&self) -> Option<&Run> {
        self.runs.last().filter(|run| run.end.is_none())
    }

    /// The latest run that left work which has not landed.
    pub fn unlanded(&self) -> Option<(&Run, Sha)> {
        let since = self.landing.as_ref().map_or(0, |landing| landing.run);
        let runs = self.runs.iter().skip(since).rev();
        runs.filter_map(|run| Some((run, run.end.as_ref()?.head?))).next()
    }
}
