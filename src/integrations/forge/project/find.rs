//! Finds a pull request that the ledger does not know of, so that a crash or a lost reply makes no
//! second one.

use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{ProjectPull, ProjectPulls, PullState, Result};
use crate::integrations::forge::api::string;
use crate::model::integrations::ForgeKind;
use crate::model::records::Pushed;

/// How far a forge's clock may be behind the daemon's.
const CLOCK_ALLOWANCE: SignedDuration = SignedDuration::from_hours(24);

impl ProjectPulls<'_> {
    /// The pull request for what was pushed, even if somebody has closed or merged it already.
    pub async fn find(&mut self, pushed: &Pushed) -> Result<Option<ProjectPull>> {
        let mut pulls = Vec::new();
        for listed in self.candidates(pushed).await? {
            let pull = ProjectPull::read(self.api.config.kind, &listed)?;
            if !pull.is_from(&pushed.branch) {
                continue;
            }
            if pull.state == PullState::Open {
                return Ok(Some(pull));
            }
            pulls.push(pull);
        }
        // An earlier branch may have had the same name.
        for pull in pulls {
            let commits = self.commits(pull.address.number).await?;
            if commits.contains(&pushed.commit) {
                return Ok(Some(pull));
            }
        }
        Ok(None)
    }

    /// It may list those of other branches too.
    async fn candidates(&mut self, pushed: &Pushed) -> Result<Vec<Value>> {
        let branch = utf8_percent_encode(&pushed.branch, NON_ALPHANUMERIC).to_string();
        let forge = &self.api.config;
        let path = match forge.kind {
            ForgeKind::GitLab => format!("/merge_requests?state=all&source_branch={branch}"),
            ForgeKind::GitHub => {
                let owner = forge.repo.0.split('/').next().unwrap_or_default();
                format!("/pulls?state=all&head={owner}:{branch}")
            }
            ForgeKind::Gitea | ForgeKind::Forgejo => {
                return self.open_or_closed_since(pushed.at).await;
            }
        };
        self.api.list(&path).await
    }

    /// Gitea cannot list by branch, and a repo may have thousands of closed pull requests.
    async fn open_or_closed_since(&mut self, time: Timestamp) -> Result<Vec<Value>> {
        let is_recent = |pull: &Value| match string(&pull["updated_at"]).parse::<Timestamp>() {
            Ok(updated_at) => updated_at.duration_until(time) < CLOCK_ALLOWANCE,
            Err(_) => true,
        };
        // In this order, one that is closed meanwhile is in the second list.
        let mut pulls = self.api.list("/pulls?state=open").await?;
        let closed = "/pulls?state=closed&sort=recentupdate";
        pulls.extend(self.api.list_while(closed, is_recent).await?);
        Ok(pulls)
    }
}
