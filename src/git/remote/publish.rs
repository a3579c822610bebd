//! Moves trunk to a new commit, and finds out what happened when a push is in doubt.

use std::fmt;

use anyhow::{Context, Result, anyhow};

use super::Push;
use crate::base::problem::refuse;
use crate::git::branches::REFLOG_MESSAGE;
use crate::git::program::TimedOut;
use crate::git::{Repo, oid};
use crate::model::names::Sha;

const PUSH_URL_SETTINGS: &str = r"^(remote\..*\.pushurl|url\..*\.pushinsteadof)$";

/// Trunk moved on the remote, so a commit that was made for it was not taken.
#[derive(Debug)]
pub struct Moved;

impl fmt::Display for Moved {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(
            "trunk keeps moving on the remote, so nothing was committed; run the command again",
        )
    }
}

impl Repo {
    /// Moves trunk to a commit that was made on `from`. If there is a remote, it moves there first.
    pub fn publish(&self, trunk: &str, from: Sha, to: Sha) -> Result<()> {
        let Some(tracking_ref) = self.tracking_ref(trunk) else {
            return self.fast_forward(trunk, Some(from), to);
        };
        let push_error = self.push(trunk, Push::To(to)).err();
        if push_error.is_some() || self.may_push_elsewhere() {
            self.confirm_arrival(trunk, from, to, push_error)?;
        }
        // This fails if a fetch has already moved the ref.
        let git = &self.git;
        let _ = git.reference_matching(&tracking_ref, oid(to), true, oid(from), REFLOG_MESSAGE);
        if let Some(local) = self.local_branch(trunk)
            && self.contains(to, local).unwrap_or(false)
        {
            // The commit is on the remote, so it is no error if the working tree cannot follow.
            let _ = self.fast_forward(trunk, Some(local), to);
        }
        Ok(())
    }

    /// Fetches, and fails unless the remote's trunk has `to`.
    fn confirm_arrival(
        &self,
        trunk: &str,
        from: Sha,
        to: Sha,
        push_error: Option<anyhow::Error>,
    ) -> Result<()> {
        let consequence = match &push_error {
            Some(error) if !error.is::<TimedOut>() => "nothing was committed",
            _ => "the commit may have arrived, so look before you try again",
        };
        self.fetch().context(consequence)?;
        let remote_head = self.remote_branch(trunk);
        if let Some(head) = remote_head
            && self.contains(head, to)?
        {
            return Ok(());
        }
        let Some(error) = push_error else {
            refuse!(
                "the commit was pushed, but the {trunk} that is fetched does not have it",
                "`git remote -v` must show one repo for both fetch and push"
            );
        };
        if remote_head != Some(from) {
            return Err(anyhow!(Moved));
        }
        if error.is::<TimedOut>() {
            refuse!(
                "the remote has not taken the commit: {error}",
                "it may still do so, so look at `agentlab status` before you try again"
            );
        }
        refuse!(
            "the remote refused the commit: {error}",
            "you need the right to push to {trunk} itself"
        );
    }

    /// Whether a push may go to another repo than the one that is fetched.
    fn may_push_elsewhere(&self) -> bool {
        let Ok(config) = self.git.config() else {
            return true;
        };
        let Ok(mut settings) = config.entries(Some(PUSH_URL_SETTINGS)) else {
            return true;
        };
        settings.next().is_some()
    }
}
