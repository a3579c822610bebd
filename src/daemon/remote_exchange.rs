//! One exchange with the remote, in the background: some pushes, and then a fetch.

use std::pin::Pin;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::ledger_lease::Renewal;
use super::pushes::{BranchPush, is_work_branch};
use crate::base::fail_points;
use crate::git::Repo;
use crate::git::remote::unattended;

/// An agent's branch can be large, so its push has this many times the remote's timeout.
const BRANCH_TIMEOUT_FACTOR: u32 = 10;
/// A push is slow once it has taken the remote's timeout divided by this.
const SLOW_PUSH_DIVISOR: u32 = 6;

pub struct Exchange {
    renewal: Option<Renewal>,
    /// No push but the first begins after this, so that the lease is renewed in time.
    deadline: Option<Instant>,
    pushes: Vec<PushCommand>,
    fetch: Command,
    timeout: Duration,
}

struct PushCommand {
    branch: String,
    push: Command,
    /// A fetch that follows a failed push, to tell a remote that refuses from one that is down.
    probe: Command,
}

pub struct ExchangeResult {
    /// When the lease now runs out, if a renewal was tried.
    pub renewal: Option<Result<Instant>>,
    pub pushes: Vec<PushResult>,
    pub slow_push: Option<SlowPush>,
    pub fetch: Result<()>,
}

pub struct PushResult {
    pub branch: String,
    pub result: Result<()>,
}

/// A push that was still going on when its exchange stopped waiting for it.
pub struct SlowPush {
    pub branch: String,
    pushing: Pin<Box<dyn Future<Output = Result<()>> + Send>>,
}

impl Exchange {
    /// Each branch is pushed by itself, since a hook refuses a push as a whole.
    pub fn new(
        repo: &Repo,
        pushes: Vec<BranchPush>,
        renewal: Option<Renewal>,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let mut commands = Vec::new();
        for BranchPush { branch, push } in pushes {
            commands.push(PushCommand {
                push: repo.push_command(&[(branch.clone(), push)])?,
                probe: repo.fetch_command()?,
                branch,
            });
        }
        Ok(Self {
            renewal,
            deadline,
            pushes: commands,
            fetch: repo.fetch_command()?,
            timeout: repo.remote_timeout(),
        })
    }

    /// The first push that is slow ends the pushing, and is handed back unfinished.
    pub async fn perform(mut self) -> ExchangeResult {
        let timeout = self.timeout;
        let mut renewal = None;
        if let Some(Renewal { push, holds_until }) = self.renewal {
            let result = unattended(push, timeout).await;
            // A standby may have taken over, and the branches are then its to push.
            if result.is_err() {
                self.pushes.clear();
            }
            renewal = Some(result.map(|()| holds_until));
        }
        let mut pushes = Vec::new();
        let mut slow_push = None;
        for command in self.pushes {
            let is_late = self.deadline.is_some_and(|time| time <= Instant::now());
            if is_late && !pushes.is_empty() {
                break;
            }
            let branch = command.branch;
            let push_timeout = if is_work_branch(&branch) {
                timeout * BRANCH_TIMEOUT_FACTOR
            } else {
                timeout
            };
            let mut pushing = Box::pin(push(command.push, push_timeout));
            let waited = tokio::time::timeout(timeout / SLOW_PUSH_DIVISOR, &mut pushing).await;
            let Ok(result) = waited else {
                slow_push = Some(SlowPush { branch, pushing });
                break;
            };
            if result.is_err()
                && let Err(error) = unattended(command.probe, timeout).await
            {
                return ExchangeResult {
                    renewal,
                    pushes,
                    slow_push: None,
                    fetch: Err(error),
                };
            }
            pushes.push(PushResult { branch, result });
        }
        ExchangeResult {
            renewal,
            pushes,
            slow_push,
            fetch: unattended(self.fetch, timeout).await,
        }
    }
}

impl SlowPush {
    pub async fn finish(self) -> PushResult {
        PushResult {
            branch: self.branch,
            result: self.pushing.await,
        }
    }
}

async fn push(command: Command, timeout: Duration) -> Result<()> {
    let _fail_point = fail_points::around("push");
    unattended(command, timeout).await
}
