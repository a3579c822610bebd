//! What is recorded of a run when it starts.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{End, Outcome, ProjectRun, is_zero};
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::project::ProjectId;
use crate::model::spend::Account;
use crate::model::values::keywords;

/// One run of an agent on a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The run's number, counted from 1. Opinions are numbered separately.
    pub number: usize,
    /// The generation of the task that it was for.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub generation: usize,
    /// The task's key when the run started. The key changes with its id, body or `attempt`.
    pub key: String,
    /// The slot of the task's schedule that it is for.
    #[schemars(with = "Option<String>")]
    pub slot: Option<Timestamp>,
    pub cause: Cause,
    pub agent: Name,
    /// Why this agent was chosen for the task.
    pub routing: Option<String>,
    /// Which of the agent's workspaces it ran in, counted from 0.
    #[serde(rename = "seat")]
    pub workspace: usize,
    pub branch: String,
    /// The approval whose config it ran under.
    pub approval: Sha,
    /// Trunk's head when the run started. The briefing's documents were read from this commit.
    pub trunk: Sha,
    /// The commit that its work was moved onto, because trunk was rewritten.
    pub rebased_onto: Option<Sha>,
    /// The unmerged work of other tasks that it builds on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
    /// The commit that it began on.
    pub start: Sha,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// It is absent for a run in the control repo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectRun>,
    /// Each document of the briefing, in order.
    pub receipt: Vec<Received>,
    /// A description of each grant that the config gave the run.
    pub grants: Vec<String>,
    /// It is absent while the run is in progress.
    pub end: Option<End>,
}

/// What a run of a task with `stack` has in place of trunk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    /// Trunk, with the work of `below` merged in.
    pub base: Sha,
    pub below: Vec<StackedWork>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StackedWork {
    pub task: TaskId,
    pub head: Sha,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunId {
    pub task: TaskId,
    pub number: usize,
}

/// A document of a briefing, in the version that the agent was given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Received {
    pub path: RepoPath,
    pub blob: Sha,
    /// The project whose file it is, unless it is the control repo's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<Name>,
}

keywords! {
    #[derive(Default)]
    Cause {
        /// The task is new, or a person changed it.
        #[default]
        Request = "request",
        Schedule = "schedule",
        /// The run before was stopped by a limit or by the daemon.
        Resumption = "resumption",
        Retry = "retry",
        /// A check failed, or there were findings.
        SentBack = "sent back",
        /// Its work conflicts with trunk, or the work that it is stacked on has changed.
        Update = "update",
        Opinion = "opinion",
        ByHand = "by hand",
    }
}

impl Run {
    pub fn project_id(&self) -> Option<&ProjectId> {
        Some(&self.project.as_ref()?.id)
    }

    /// The commit that its clone was checked out at, in whichever repo it worked on.
    pub fn code_start(&self) -> Sha {
        self.project.as_ref().map_or(self.start, |run| run.start)
    }

    /// The head of that repo's own branch when it started.
    pub fn code_trunk(&self) -> Sha {
        self.project
            .as_ref()
            .map_or(self.upstream(), ProjectRun::upstream)
    }

    /// The commit of the control repo that its own work is added to.
    pub fn upstream(&self) -> Sha {
        self.stack.as_ref().map_or(self.trunk, |stack| stack.base)
    }

    /// The unmerged work of other tasks that it builds on.
    pub fn below(&self) -> &[StackedWork] {
        self.stack.as_ref().map_or(&[], |stack| &stack.below)
    }

    /// Whether it counts against `budget.runs`. A run that a limit or the daemon stopped before it
    /// cost anything does not.
    pub fn counts_for_the_day(&self) -> bool {
        let Some(end) = &self.end else {
            return true;
        };
        let was_stopped = matches!(end.outcome, Outcome::Limited | Outcome::Interrupted);
        !was_stopped || end.is_paid()
    }

    /// The trunk commit that the run's work is compared with.
    pub fn base(&self) -> Sha {
        self.rebased_onto.unwrap_or(self.trunk)
    }

    /// The run's name in messages, such as "run 2" or "opinion 1".
    pub fn name(&self) -> String {
        if self.cause == Cause::Opinion {
            format!("opinion {}", self.number)
        } else {
            format!("run {}", self.number)
        }
    }

    /// The key under which the run's spending is counted.
    pub fn account(&self, task: &TaskId) -> Account {
        Account {
            task: task.clone(),
            run: self.started_at,
            agent: self.agent.clone(),
            project: self.project_id().cloned(),
        }
    }

    /// The run's end, if it ended with this outcome.
    pub fn ended(&self, outcome: Outcome) -> Option<&End> {
        self.end.as_ref().filter(|end| end.outcome == outcome)
    }
}
