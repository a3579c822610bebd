//! The pull request that offers a signed commit to a project. It holds the words that were signed,
//! and nothing of agentlab's.

use reqwest::Method;
use serde_json::json;

use super::{Api, Cache, PullRequestSync};
use crate::base::fail_points;
use crate::base::http::DeliveryError;
use crate::model::delivery::{DeliveryFile, SignedCommit};
use crate::model::integrations::Forge;
use crate::model::names::Sha;
use crate::model::records::PullRequest;
use crate::model::task::Task;
use crate::store::StateDir;
use crate::store::secrets::Secret;

pub struct ProjectPulls(PullRequestSync);

pub enum PullState {
    Open,
    /// `head` is the last commit that it had, if the forge says.
    Merged {
        head: Option<Sha>,
    },
    Closed,
}

impl ProjectPulls {
    pub fn new(forge: &Forge, token: Secret, cache: Cache, state_dir: &StateDir) -> Self {
        Self(PullRequestSync {
            api: Api::new(forge.clone(), token, cache),
            state_dir: state_dir.clone(),
            trunk: String::new(),
            is_current: true,
        })
    }

    pub fn into_cache(self) -> Cache {
        self.0.api.cache
    }

    /// One that is there already is taken over, so that a lost reply or a crash makes no second.
    pub async fn open(
        &mut self,
        file: &DeliveryFile,
        commit: &SignedCommit,
    ) -> Result<PullRequest, DeliveryError> {
        self.0.trunk = commit.into.to_string();
        let found = match self.0.open_pulls().await?.by_branch.remove(&*commit.branch) {
            Some(found) => found,
            None => {
                let request = json!({
                    "head": &*commit.branch,
                    "base": &*commit.into,
                    "title": file.title,
                    "body": file.description,
                });
                let _fail_point = fail_points::around("project pull request");
                self.0.api.write(Method::POST, "/pulls", request).await?
            }
        };
        let Some(number) = found["number"].as_u64() else {
            return Err(DeliveryError::new("it gave a pull request no number"));
        };
        let url = found["html_url"].as_str().unwrap_or_default().into();
        Ok(PullRequest { number, url })
    }

    /// Reads its state. While it is open, a reviewer's request for changes goes to the inbox.
    pub async fn follow(
        &mut self,
        number: u64,
        task: Option<&Task>,
    ) -> Result<PullState, DeliveryError> {
        let pull = self.0.api.get(&format!("/pulls/{number}")).await?;
        if pull["merged"] == true {
            let head = pull["head"]["sha"].as_str().and_then(|id| id.parse().ok());
            return Ok(PullState::Merged { head });
        }
        if pull["state"] == "closed" {
            return Ok(PullState::Closed);
        }
        self.0.relay_reviews(task, number).await?;
        Ok(PullState::Open)
    }
}
