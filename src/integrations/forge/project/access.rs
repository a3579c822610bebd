//! Finds out, by reading only, whether a token could open a pull request.

use serde_json::Value;

use super::{ProjectPulls, Result};
use crate::base::http::DeliveryError;

/// GitLab's number for the role Developer, which is the lowest that may open a merge request.
const GITLAB_DEVELOPER: u64 = 30;

impl ProjectPulls<'_> {
    pub async fn check_access(&mut self) -> Result<()> {
        let details = self.api.get("").await?;
        let repo = &self.api.config.repo.0;
        let fault = if details["archived"] == true {
            format!("{repo} is archived; ask its owner to restore it")
        } else if details["has_pull_requests"] == false
            || details["merge_requests_enabled"] == false
        {
            format!("{repo} has pull requests turned off; turn them on in its settings")
        } else if details["permissions"]["push"] == false {
            format!("the token's account cannot write to {repo}; make it a collaborator")
        } else if gitlab_role(&details).is_some_and(|role| role < GITLAB_DEVELOPER) {
            format!("the token's account cannot write to {repo}; give it the role Developer")
        } else {
            return self.read_first_page().await;
        };
        Err(DeliveryError::new(fault))
    }
}

/// `None` if GitLab names no role, as for an administrator.
fn gitlab_role(details: &Value) -> Option<u64> {
    let role_by = |source: &str| details["permissions"][source]["access_level"].as_u64();
    role_by("project_access").max(role_by("group_access"))
}
