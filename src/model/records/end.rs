//! What is recorded of a run when it ends.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, LeftOut, ProviderHold};
use crate::model::graph::PlannedTask;
use crate::model::money::Usd;
use crate::model::names::{Name, RepoPath, Sha, TaskId};
use crate::model::spend::Usage;
use crate::model::values::keywords;

/// How a run ended, and what it left.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct End {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// The branch's head, if there is any work on it.
    pub head: Option<Sha>,
    /// The head of the work in the project, if the branch stands for any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_head: Option<Sha>,
    /// The agent's final message, or the end of a command's output.
    pub summary: Option<String>,
    pub findings: Vec<Finding>,
    pub cost_usd: Option<Usd>,
    /// Where in the workspace a clone was kept, because it held something that the branch does not.
    pub kept: Vec<String>,
    /// The requests, tokens and cost, by the name of the model.
    pub usage: BTreeMap<String, Usage>,
    /// The paths that the branch changes. A long list is cut short.
    pub paths: Vec<RepoPath>,
    /// How many lines the branch adds and removes.
    #[serde(default, skip_serializing_if = "super::is_zero")]
    pub changed_lines: usize,
    /// The work conflicts with what the run's own clone had as trunk.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_left_conflicts: bool,
    /// The earlier run whose session its CLI went on with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_run: Option<usize>,
    pub checks: Vec<Check>,
    /// Whether the failure may be temporary, so that a retry could succeed.
    pub is_transient: bool,
    /// If a provider's usage limit stopped the run, the time at which that limit resets.
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
    /// If a provider refused the run, which agents that holds. Without it, only the run's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_hold: Option<ProviderHold>,
    /// If a subscription refused the run, the agent's kind. The agent is held only for as long as
    /// it has that kind and a login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_login: Option<String>,
    pub question: Option<String>,
    pub proposals: Vec<Proposed>,
    /// What it asked for beyond its workspace, and the tool calls that a guard stopped.
    pub reach: Vec<Reach>,
    /// The line of config that would have allowed the hosts that it was denied.
    pub egress_fix: Option<String>,
    /// The files that the run left in its output folder. A long list is cut short.
    pub output: Vec<String>,
    #[serde(default)]
    pub left_out: LeftOut,
}

keywords!(#[derive(Default)] Outcome {
    Finished = "finished",
    /// A `mode: answer` run that left nothing to merge.
    Answered = "answered",
    Asked = "asked",
    #[default]
    Failed = "failed",
    /// A budget, or a refusal by its provider, stopped it. That costs no attempt.
    Limited = "limited",
    /// The daemon stopped or died. The task goes back in the queue.
    Interrupted = "interrupted",
    Cancelled = "cancelled",
});

/// The result of one of the config's checks on a run's work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: Name,
    /// It is absent if the check was stopped or never started.
    pub passed: Option<bool>,
    /// The last part of what the check printed.
    pub output: String,
    /// Whether the check failed, and also fails on trunk without this work.
    #[serde(default)]
    pub fails_on_trunk: bool,
}

/// A task that an agent suggests. It becomes a task only when a person accepts it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proposed {
    pub id: TaskId,
    pub title: String,
    pub description: String,
    /// For a goal, the tasks that reach it. They are accepted together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub graph: Vec<PlannedTask>,
}

/// One thing outside its workspace that a run asked for, and how often it asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reach {
    pub way: Way,
    pub what: String,
    pub is_allowed: bool,
    pub times: u64,
}

keywords!(Way {
    Egress = "egress",
    Service = "service",
    Mcp = "mcp",
    Guard = "guard",
    Web = "web",
});

/// What a second opinion recommends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpinionVerdict {
    Approve,
    Revise,
    NotStated,
}

impl End {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: Some(reason.into()),
            ..Self::default()
        }
    }

    /// Whether the run spent anything that budgets count.
    pub fn is_paid(&self) -> bool {
        self.usage.values().any(|usage| usage.counted() > Usd::ZERO)
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.passed == Some(false))
    }

    /// The failed checks that do not also fail on trunk.
    pub fn broken_checks(&self) -> impl Iterator<Item = &Check> {
        self.failed_checks().filter(|check| !check.fails_on_trunk)
    }

    /// The conclusion of a second opinion, from the last line of its summary that states one.
    pub fn verdict(&self) -> OpinionVerdict {
        let summary = self.summary.as_deref().unwrap_or_default();
        for line in summary.lines().rev() {
            // Only the letters are compared, because agents add emphasis and punctuation.
            let mut letters = line.to_lowercase();
            letters.retain(|character| character.is_ascii_alphabetic());
            match letters.strip_prefix("verdict") {
                Some("approve" | "approved") => return OpinionVerdict::Approve,
                Some("revise") => return OpinionVerdict::Revise,
                _ => {}
            }
        }
        OpinionVerdict::NotStated
    }
}
