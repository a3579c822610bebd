//! What is recorded of work in a project: where a run began, and how far its delivery has got.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::names::{Name, Sha};
use crate::model::project::ProjectId;
use crate::model::values::keywords;

/// The project's side of a run. The run's own `trunk` and `start` are the control repo's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectRun {
    #[serde(flatten)]
    pub id: ProjectId,
    /// The project's own branch.
    pub branch: String,
    /// Its head when the run started. The project's rules were read from this commit.
    pub head: Sha,
    /// The commit that the run began on.
    pub start: Sha,
    /// The tip of the task's open pull request, if the run adds to that.
    pub continues: Option<Sha>,
    /// The commit whose dev container it ran in.
    pub environment: Option<Sha>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<CodeStack>,
}

/// Other tasks' code that a run builds on, and that the project does not have yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CodeStack {
    /// The head of that code.
    pub below: Sha,
    /// That, merged with the project's head.
    pub base: Sha,
}

impl ProjectRun {
    /// What the run's clone has as the project's own branch.
    pub fn upstream(&self) -> Sha {
        self.stack.map_or(self.head, |stack| stack.base)
    }
}

/// Work that is not yet signed, compared with the project as it now is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkState {
    pub work: Sha,
    pub conflicts: Vec<String>,
    /// The project's history has been rewritten, and no longer has the work's base.
    pub is_base_gone: bool,
}

/// What has become of a signed commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub result: Sha,
    /// The project is no longer as it was signed for, so the commit was not pushed.
    pub is_outdated: bool,
    /// Why it has not been pushed, has no pull request or cannot be followed.
    pub error: Option<String>,
    /// The latest of the task's signed commits to be pushed. It may be an earlier one.
    pub pushed: Option<Pushed>,
}

impl Delivery {
    /// Whether the project's remote has been given `result` itself.
    pub fn is_pushed(&self) -> bool {
        let pushed = self.pushed.as_ref();
        pushed.is_some_and(|pushed| pushed.commit == self.result)
    }
}

/// A signed commit that a project's remote has been given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pushed {
    pub commit: Sha,
    /// The head of the agents' commits that it was made from.
    pub work: Sha,
    pub branch: String,
    pub outcome: PushOutcome,
    /// When `outcome` was first seen.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub pull_request: Option<PullRequest>,
}

keywords!(PushOutcome {
    /// It is on a branch of its own.
    Open = "open",
    /// The project has it, as it is or squashed or rebased.
    Merged = "merged",
    /// Its pull request was closed, or its branch deleted, and the project does not have it.
    Closed = "closed",
});

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
}

/// What keeps one project's tasks from starting.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectHold {
    /// Why it cannot be fetched.
    pub remote: Option<String>,
    /// Why each agent's workspace for it does not open.
    pub workspaces: BTreeMap<Name, String>,
}
