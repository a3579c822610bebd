//! Fetches and pushes through the git program, and so with the operator's own credentials.
//!
//! A ref on the remote is only ever added, fast-forwarded, or replaced or deleted by naming its
//! present value.

mod agent_branches;
mod publish;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

pub use self::publish::Moved;
pub use super::program::unattended;
use super::program::{git, run_within};
use super::tags::REMOTE_TAGS;
use super::{Repo, ledger};
use crate::base::problem::refuse;
use crate::model::names::Sha;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT_SECONDS: i64 = 86_400;

#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    pub remote: String,
    pub trunk: String,
    /// The daemon is another machine's, so the ledger and the agents' branches are read from the
    /// remote too.
    pub is_everything: bool,
}

pub enum Push {
    To(Sha),
    /// Replaces the branch only if the remote still has it at `from`.
    Replace {
        from: Sha,
        to: Sha,
    },
    /// Deletes the branch only if the remote still has it at this commit.
    Delete(Sha),
}

impl Repo {
    pub fn has_remote(&self, name: &str) -> bool {
        self.git.find_remote(name).is_ok()
    }

    /// The tip of the remote's branch, as it was last fetched.
    pub fn remote_branch(&self, name: &str) -> Option<Sha> {
        self.reference(&self.tracking_ref(name)?)
    }

    fn tracking_ref(&self, branch: &str) -> Option<String> {
        let remote = &self.upstream.as_ref()?.remote;
        Some(format!("refs/remotes/{remote}/{branch}"))
    }

    fn require_upstream(&self) -> Result<&Upstream> {
        self.upstream.as_ref().context("no remote is pinned")
    }

    /// How long a fetch or a push may take. That depends on this machine's link, so it is a git
    /// setting.
    pub fn remote_timeout(&self) -> Duration {
        let config = self.git.config();
        let Ok(seconds) = config.and_then(|config| config.get_i64("agentlab.remoteTimeout")) else {
            return DEFAULT_TIMEOUT;
        };
        Duration::from_secs(seconds.clamp(1, MAX_TIMEOUT_SECONDS).unsigned_abs())
    }

    pub fn fetch_command(&self) -> Result<Command> {
        let Upstream { remote, trunk, .. } = self.require_upstream()?;
        let mut command = git(&self.folder);
        command.args(["fetch", "--quiet", "--prune", "--no-tags"]);
        command.args(["--no-write-fetch-head", "--no-recurse-submodules"]);
        command.args(["--no-auto-gc", "--refmap=", "--", remote]);
        for name in [trunk, "agent/*", "agentlab/*"] {
            command.arg(format!("+refs/heads/{name}:refs/remotes/{remote}/{name}"));
        }
        command.arg(format!("+refs/tags/*:{REMOTE_TAGS}*"));
        Ok(command)
    }

    pub fn push_command(&self, pushes: &[(String, Push)]) -> Result<Command> {
        self.push_command_with(&[], pushes)
    }

    /// The remote takes all of these pushes or none.
    pub fn atomic_push_command(&self, pushes: &[(String, Push)]) -> Result<Command> {
        self.push_command_with(&["--atomic"], pushes)
    }

    fn push_command_with(&self, flags: &[&str], pushes: &[(String, Push)]) -> Result<Command> {
        let remote = &self.require_upstream()?.remote;
        let mut command = git(&self.folder);
        // A mirror's own setting would force every ref.
        command.args(["-c", &format!("remote.{remote}.mirror=false")]);
        command.args(["push", "--no-follow-tags", "--recurse-submodules=no"]);
        command.args(flags);
        for (branch, push) in pushes {
            if let Push::Delete(tip) | Push::Replace { from: tip, .. } = push {
                command.arg(format!("--force-with-lease=refs/heads/{branch}:{tip}"));
            }
        }
        command.args(["--quiet", "--", remote]);
        for (branch, push) in pushes {
            let source = match push {
                Push::To(commit) | Push::Replace { to: commit, .. } => commit.to_string(),
                Push::Delete(_) => String::new(),
            };
            command.arg(format!("{source}:refs/heads/{branch}"));
        }
        Ok(command)
    }

    pub fn fetch(&self) -> Result<()> {
        // The fetch removes the tracking ref if the remote has lost the ledger.
        ledger::keep_remotes_as_spare(self)?;
        let Err(error) = run_within(&mut self.fetch_command()?, self.remote_timeout()) else {
            return Ok(());
        };
        let Upstream { remote, trunk, .. } = self.require_upstream()?;
        // Git has no exit code of its own for a missing branch.
        if error.to_string().contains("couldn't find remote ref") {
            refuse!(
                "{remote} has no branch {trunk} (`git push {remote} {trunk}` gives it one)",
                "push it from a clone that has every approval"
            );
        }
        refuse!(
            "{remote} cannot be reached ({error})",
            "see whether `git fetch {remote}` works"
        );
    }

    pub fn push(&self, branch: &str, push: Push) -> Result<()> {
        let mut command = self.push_command(&[(branch.into(), push)])?;
        run_within(&mut command, self.remote_timeout())
    }
}
