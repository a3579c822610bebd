//! A pull request, as each kind of forge describes it.

use serde_json::Value;

use super::Result;
use crate::base::http::DeliveryError;
use crate::integrations::forge::api::string;
use crate::model::integrations::ForgeKind;
use crate::model::records::PullRequest;

pub struct ProjectPull {
    pub address: PullRequest,
    pub state: PullState,
    /// The branch that it offers. `None` if that is in a fork.
    branch: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

impl ProjectPull {
    /// Whether it offers this branch of the project's own repo.
    pub fn is_from(&self, branch: &str) -> bool {
        self.branch.as_deref() == Some(branch)
    }

    pub(super) fn read(kind: ForgeKind, pull: &Value) -> Result<Self> {
        let read = match kind {
            ForgeKind::GitLab => Self::of_gitlab(pull),
            ForgeKind::GitHub => Self::of_github_or_gitea(pull, "ref"),
            // Once the branch is deleted, their `ref` no longer names it.
            ForgeKind::Gitea | ForgeKind::Forgejo => Self::of_github_or_gitea(pull, "label"),
        };
        read.ok_or_else(|| {
            DeliveryError::new("its forge gave a pull request no number; check `forge.kind`")
        })
    }

    fn of_github_or_gitea(pull: &Value, branch_key: &str) -> Option<Self> {
        let state = if pull["merged_at"].is_string() {
            PullState::Merged
        } else if pull["state"] == "closed" {
            PullState::Closed
        } else {
            PullState::Open
        };
        let is_own_branch = pull["head"]["repo"]["id"] == pull["base"]["repo"]["id"];
        Some(Self {
            address: PullRequest {
                number: pull["number"].as_u64()?,
                url: string(&pull["html_url"]).into(),
            },
            state,
            branch: is_own_branch.then(|| string(&pull["head"][branch_key]).into()),
        })
    }

    fn of_gitlab(pull: &Value) -> Option<Self> {
        // It is `locked` for the moment in which it is being merged.
        let state = match string(&pull["state"]) {
            "merged" => PullState::Merged,
            "closed" => PullState::Closed,
            _ => PullState::Open,
        };
        let is_own_branch = pull["source_project_id"] == pull["target_project_id"];
        Some(Self {
            address: PullRequest {
                number: pull["iid"].as_u64()?,
                url: string(&pull["web_url"]).into(),
            },
            state,
            branch: is_own_branch.then(|| string(&pull["source_branch"]).into()),
        })
    }
}
