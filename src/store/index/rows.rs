//! What the task index holds. None of it is a stored format: another build makes the index afresh.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::project::ProjectId;
use crate::model::records::{Outcome, RunId};
use crate::model::spend::Usage;
use crate::model::task_status::State;

/// The commits that the index describes, and its totals.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexState {
    /// New with each update, so that a process can tell whether another has written since.
    pub revision: String,
    pub position: Position,
    /// The latest time by which a task was judged to be finished.
    pub judged_at: Timestamp,
    /// How many rows are of open tasks. A reader that finds another number has a damaged file.
    pub open_tasks: usize,
    pub totals: FinishedTotals,
    /// The spec-kit task that has run under the id `tasks`, and so keeps it.
    pub keeps_former_id: Option<RepoPath>,
}

/// Everything that the rows depend on, apart from the time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// A digest of this build of agentlab and the config's task folders.
    pub settings: String,
    pub trunk: Sha,
    /// The approval in force at `trunk`.
    pub approval: Sha,
    pub ledger: Option<Sha>,
}

/// Sums over finished tasks, so that nobody has to read them in order to count.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishedTotals {
    /// How many tasks are in each state. Only those that still have a file count.
    pub tasks: BTreeMap<State, u64>,
    pub ended_runs: BTreeMap<Name, BTreeMap<Outcome, u64>>,
    /// The recent runs that count towards a day's limit, by the quarter of an hour of their start.
    pub recent_runs: BTreeMap<Name, BTreeMap<Timestamp, u64>>,
    /// Those of them that were in projects, by project and not by agent.
    #[serde(with = "indexmap::map::serde_seq")]
    pub recent_project_runs: IndexMap<ProjectId, BTreeMap<Timestamp, u64>>,
}

/// All that the index knows of one id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexedTask {
    pub id: TaskId,
    /// In order of path. There are none if only the task's record is left, and several if files
    /// share an id.
    pub files: Vec<IndexedFile>,
    /// Trunk has a handoff under this id, although the ledger has no record of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unrecorded_handoff: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed_by: Option<String>,
    /// `None` while the task is open.
    pub finished: Option<FinishedTask>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexedFile {
    pub path: RepoPath,
    pub blob: Sha,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_link: bool,
    /// It is the one that [`IndexState::keeps_former_id`] names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_former_id: bool,
    /// The commit that last added this path, if that was one of trunk's recent commits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_by: Option<Sha>,
}

/// What is asked about a finished task too often to read it from git each time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FinishedTask {
    pub state: State,
    pub title: String,
    pub groups: TaskGroups,
    pub last_news: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert_group: Option<String>,
    /// The branch of its last run.
    pub branch: Option<String>,
    /// The commits by which an approval may have covered its work.
    pub commits: Vec<Sha>,
    pub runs: Vec<RunSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_folders: Vec<KeptFolder>,
}

/// What a task is filtered by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskGroups {
    /// The project that its file names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// Where its runs were, in order. `None` is the control repo.
    pub ran_in: Vec<Option<ProjectId>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub agent: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectId>,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub outcome: Outcome,
    pub counts_for_the_day: bool,
    /// The requests, tokens and cost, by the name of the model.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage: BTreeMap<String, Usage>,
}

/// A folder in a workspace that holds what a run made and its branch lacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptFolder {
    pub run: RunId,
    pub agent: Name,
    /// Which of the agent's workspaces, from 0.
    pub workspace: usize,
    pub project: Option<ProjectId>,
    pub path: String,
    pub may_have_commits: bool,
}

impl IndexedTask {
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            files: Vec::new(),
            has_unrecorded_handoff: false,
            proposed_by: None,
            finished: None,
        }
    }
}

impl FinishedTask {
    /// When the last of its runs that called a model ended.
    pub fn last_spent_at(&self) -> Option<Timestamp> {
        let with_usage = self.runs.iter().filter(|run| !run.usage.is_empty());
        with_usage.map(|run| run.ended_at).max()
    }
}
