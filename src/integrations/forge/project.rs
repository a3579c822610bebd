//! The pull request that offers a signed commit to a project. It holds the words that were signed,
//! and nothing of agentlab's.

mod access;
mod find;
mod pull;

use reqwest::Method;
use serde_json::json;

pub use self::pull::{ProjectPull, PullState};
use super::api::string;
use super::reviews::{PullOwner, ReviewRelay};
use super::{Api, words};
use crate::base::http::DeliveryError;
use crate::base::{fail_points, text};
use crate::model::delivery::{DeliveryFile, SignedCommit};
use crate::model::names::Sha;
use crate::model::task::Task;
use crate::store::StateDir;

/// No forge takes fewer than these.
const MAX_TITLE_CHARS: usize = 255;
const MAX_BODY_CHARS: usize = 60_000;

type Result<T> = std::result::Result<T, DeliveryError>;

/// One project's pull requests, which GitLab calls merge requests.
pub struct ProjectPulls<'a> {
    pub api: &'a mut Api,
}

impl ProjectPulls<'_> {
    /// Call [`Self::find`] first, since an earlier try may have lost only its reply.
    pub async fn create(
        &mut self,
        file: &DeliveryFile,
        commit: &SignedCommit,
    ) -> Result<ProjectPull> {
        let title = text::short(&file.title, MAX_TITLE_CHARS);
        let body = text::clipped(&file.description, MAX_BODY_CHARS);
        let request = if self.api.is_gitlab() {
            json!({
                "source_branch": &*commit.branch,
                "target_branch": &*commit.into,
                "title": title,
                "description": words::without_quick_actions(&body),
            })
        } else {
            json!({
                "head": &*commit.branch,
                "base": &*commit.into,
                "title": title,
                "body": body,
            })
        };
        let _fail_point = fail_points::around("project pull request");
        let created = self.api.write(Method::POST, self.path(), request).await?;
        ProjectPull::read(self.api.config.kind, &created)
    }

    /// `None` if it has been deleted.
    pub async fn get(&mut self, number: u64) -> Result<Option<ProjectPull>> {
        match self.api.get(&format!("{}/{number}", self.path())).await {
            Ok(found) => ProjectPull::read(self.api.config.kind, &found).map(Some),
            // A token that can no longer see the repo gets the same answer, and so fails here.
            Err(error) if error.is_particular => {
                self.read_first_page().await?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The commits that it has, or that it had when it was merged or closed.
    pub async fn commits(&mut self, number: u64) -> Result<Vec<Sha>> {
        let key = if self.api.is_gitlab() { "id" } else { "sha" };
        let path = format!("{}/{number}/commits", self.path());
        let commits = self.api.list(&path).await?;
        let ids = commits.iter().map(|commit| string(&commit[key]));
        Ok(ids.filter_map(|id| id.parse().ok()).collect())
    }

    /// Puts each new request for changes by one of the `reviewers` in the inbox, as a revision.
    pub async fn relay_reviews(
        &mut self,
        state_dir: &StateDir,
        task: &Task,
        number: u64,
    ) -> Result<()> {
        let relay = ReviewRelay {
            api: self.api,
            state_dir,
            owner: PullOwner::Project,
            number,
        };
        relay.relay(task).await
    }

    async fn read_first_page(&mut self) -> Result<()> {
        self.api.list_while(self.path(), |_| false).await?;
        Ok(())
    }

    fn path(&self) -> &'static str {
        if self.api.is_gitlab() {
            "/merge_requests"
        } else {
            "/pulls"
        }
    }
}
