//! The branch `agentlab/lease`, by which the ledger's owner shows a standby that it is alive.
//!
//! Each of its commits replaces the last, so it has no history. It says only when a standby may try
//! to take over. The ledger itself decides who may start work.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::format::{self, DAEMON_FILE};
use crate::git::remote::Push;
use crate::git::write::DAEMON_ADDRESS;
use crate::git::{NewCommit, Repo, TreeEdits};
use crate::model::names::Sha;
use crate::model::records::DaemonRecord;

pub const BRANCH: &str = "agentlab/lease";

/// Renewals repeat after this many, so that they leave only so many objects behind.
const DISTINCT_RENEWALS: u64 = 64;
const LENGTH_TRAILER: &str = "Milliseconds";

pub enum Lease<'a> {
    /// A standby has asked the owner to begin renewing.
    Requested,
    Held {
        holder: &'a str,
        renewal: u64,
        /// The config may have another by now, which the holder has yet to see.
        length: Duration,
    },
    /// The owner has stopped, and the remote has its whole ledger.
    Released,
}

/// How long the lease of this commit is, if it is held.
pub fn length(repo: &Repo, commit: Sha) -> Result<Option<Duration>> {
    let value = repo.commit(commit)?.trailers(LENGTH_TRAILER).pop();
    Ok(value
        .and_then(|value| value.parse().ok())
        .map(Duration::from_millis))
}

impl Lease<'_> {
    /// The commit is the same on every machine.
    pub fn commit(&self, repo: &Repo) -> Result<Sha> {
        let message = match self {
            Self::Requested => "Ask the daemon to renew its lease\n".to_owned(),
            Self::Held {
                holder,
                renewal,
                length,
            } => {
                let number = renewal % DISTINCT_RENEWALS;
                let milliseconds = length.as_millis();
                format!(
                    "Renew the lease of {holder} ({number})\n\n{LENGTH_TRAILER}: {milliseconds}\n"
                )
            }
            Self::Released => "Release the lease\n".to_owned(),
        };
        repo.commit_exactly(&NewCommit {
            tree: repo.edit_tree(None, &TreeEdits::new())?,
            parents: &[],
            author: &format!("agentlab <{DAEMON_ADDRESS}>"),
            at: Timestamp::UNIX_EPOCH,
            message: &message,
        })
    }

    /// The remote refuses this push if its lease has changed since the last fetch.
    pub fn push_command(&self, repo: &Repo) -> Result<Command> {
        repo.push_command(&[self.push(repo)?])
    }

    /// One push that takes both the lease and the ledger. The remote refuses all of it if either
    /// has changed since the last fetch.
    pub fn takeover_command(
        &self,
        repo: &Repo,
        owner: &DaemonRecord,
        message: &str,
    ) -> Result<Command> {
        let mut pushes = vec![self.push(repo)?];
        if let Some(head) = repo.remote_branch(super::BRANCH) {
            let edits = TreeEdits::from([(DAEMON_FILE.into(), Some(format::to_json(owner)?))]);
            let tree = repo.edit_tree(Some(repo.tree_of(head)?), &edits)?;
            let commit = repo.commit_as_daemon(tree, &[head], &format!("{message}\n"))?;
            pushes.push((super::BRANCH.into(), Push::To(commit)));
        }
        repo.atomic_push_command(&pushes)
    }

    fn push(&self, repo: &Repo) -> Result<(String, Push)> {
        let to = self.commit(repo)?;
        let push = match repo.remote_branch(BRANCH) {
            Some(from) => Push::Replace { from, to },
            None => Push::To(to),
        };
        Ok((BRANCH.into(), push))
    }
}
