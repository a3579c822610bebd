//! Keeps up with the remote: fetches on a poll or a webhook, and pushes the agents' branches and the ledger.
//!
//! What to push is worked out from the refs each time, so a remote that was down misses nothing.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Event;
use super::outgoing::Outgoing;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{one_line, refuse};
use crate::base::retry::RetryPolicy;
use crate::git::ledger;
use crate::git::remote::{Push, unattended};
use crate::model::names::Sha;
use crate::model::task_status::State;

/// An agent's branch can be large, so its push has this many times the remote's timeout.
const BRANCH_TIMEOUT_FACTOR: u32 = 10;
/// An exchange waits for a push for the remote's timeout divided by this, and then goes on without it.
const WAIT_DIVISOR: u32 = 6;

pub struct RemoteSync {
    is_busy: bool,
    fetch_at: Timestamp,
    /// Why the last exchange failed.
    trouble: Option<String>,
    /// The ledger's last push failed, or the remote cannot be reached. Pushes then wait for the next fetch.
    is_ledger_stuck: bool,
    failures: u32,
    conflicting: Vec<String>,
    /// Agents' branches that the remote would not take. They wait for the next poll, and hold up no other.
    refused: BTreeSet<String>,
    /// Branches whose push is still going on by itself.
    slow: BTreeSet<String>,
    outgoing: Outgoing,
    pub synced_at: Timestamp,
}

pub struct Synced {
    pushed: Vec<Pushed>,
    slow: Option<SlowPush>,
    fetched: Result<()>,
}

pub struct Pushed {
    branch: String,
    result: Result<()>,
}

struct SlowPush {
    branch: String,
    rest: Pin<Box<dyn Future<Output = Result<()>> + Send>>,
}

struct PlannedPush {
    branch: String,
    command: Command,
    /// Tells a remote that refuses from one that is down.
    probe: Command,
}

impl RemoteSync {
    pub fn new(now: Timestamp) -> Self {
        Self {
            is_busy: false,
            fetch_at: now,
            trouble: None,
            is_ledger_stuck: false,
            failures: 0,
            conflicting: Vec::new(),
            refused: BTreeSet::new(),
            slow: BTreeSet::new(),
            outgoing: Outgoing::default(),
            synced_at: now,
        }
    }

    /// Before anything is decided, so that a new machine sees whose ledger it is, and all that has been done.
    pub async fn catch_up(&mut self, control: &ControlRepo, now: Timestamp) -> Result<()> {
        let repo = &control.repo;
        if repo.upstream.is_none() {
            return Ok(());
        }
        let fetched = unattended(repo.fetch_command()?, repo.remote_timeout()).await;
        if let Err(error) = &fetched
            && repo.local_branch(ledger::BRANCH).is_none()
        {
            let cause = one_line(error);
            refuse!(
                "the remote cannot be reached ({cause}), and only it can say what has been done",
                "see whether `git fetch` works"
            );
        }
        self.note_results(Vec::new(), fetched, now);
        self.take_in(control)
    }

    /// Brings what was last fetched into this repo's own branches.
    pub fn take_in(&mut self, control: &ControlRepo) -> Result<()> {
        let repo = &control.repo;
        if repo.upstream.is_none() {
            self.is_ledger_stuck = false;
            return Ok(());
        }
        ledger::take_in(repo)?;
        if self.trouble.is_none()
            && repo.local_branch(ledger::BRANCH) == repo.remote_branch(ledger::BRANCH)
        {
            self.is_ledger_stuck = false;
        }
        let conflicting = repo.take_in_branches()?;
        for branch in conflicting
            .iter()
            .filter(|branch| !self.conflicting.contains(branch))
        {
            warn!(
                "{branch} was pushed to during a run, and the two conflict; merge them on this machine"
            );
        }
        self.conflicting = conflicting;
        Ok(())
    }

    pub fn fetch_now(&mut self) {
        self.fetch_at = Timestamp::MIN;
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.fetch_at <= now
    }

    /// Why the last exchange with the remote failed, if it did.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether a claim that was written now could not be expected to reach the remote.
    pub fn is_ledger_stuck(&self) -> bool {
        self.is_ledger_stuck
    }

    /// When the next poll is due.
    pub fn poll_at(&self) -> Timestamp {
        self.fetch_at
    }

    /// The exchange that is due, if one is.
    pub fn next(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        relayed: Option<Sha>,
        polls: bool,
        now: Timestamp,
    ) -> Result<Option<impl Future<Output = Event> + use<>>> {
        let repo = &control.repo;
        if self.is_busy || repo.upstream.is_none() {
            return Ok(None);
        }
        let is_poll = polls && self.is_due(now);
        let mut pushes = Vec::new();
        if is_poll || !self.is_ledger_stuck {
            pushes = self.outgoing.pushes(control, board, |branch, state| {
                let is_refused =
                    self.refused.contains(branch) && (!is_poll || state == State::Cancelled);
                is_refused
                    || self.slow.contains(branch)
                    || self.conflicting.iter().any(|other| other == branch)
            })?;
        }
        // The work that takes a deleted branch's place follows at once, and the ledger waits for it.
        let is_new_deletion = |(branch, push): &(String, Push)| {
            matches!(push, Push::Delete(_)) && !self.refused.contains(branch)
        };
        if pushes.iter().any(is_new_deletion) {
            pushes.retain(|(branch, _)| branch != ledger::BRANCH);
        }
        if is_poll || self.trouble.is_none() {
            pushes.extend(relayed.map(|commit| (board.trunk.name.clone(), Push::To(commit))));
        }
        pushes.retain(|(branch, _)| !self.slow.contains(branch));
        if pushes.is_empty() && !is_poll {
            return Ok(None);
        }
        // One at a time, since a hook refuses a push as a whole.
        let mut planned = Vec::new();
        for push in pushes {
            let branch = push.0.clone();
            planned.push(PlannedPush {
                branch,
                command: repo.push_command(&[push])?,
                probe: repo.fetch_command()?,
            });
        }
        let exchange = exchange(planned, repo.fetch_command()?, repo.remote_timeout());
        self.is_busy = true;
        if self.is_due(now) {
            self.fetch_at = now.saturating_add(board.trunk.approved.config.remote.poll.0)?;
        }
        Ok(Some(async move { Event::Synced(exchange.await) }))
    }

    pub fn done(
        &mut self,
        Synced {
            pushed,
            slow,
            fetched,
        }: Synced,
        tasks: &mut JoinSet<Event>,
        now: Timestamp,
    ) {
        self.is_busy = false;
        if let Some(SlowPush { branch, rest }) = slow {
            info!("the push of {branch} is slow, and goes on by itself");
            self.slow.insert(branch.clone());
            tasks.spawn(async move {
                Event::Pushed(Pushed {
                    branch,
                    result: rest.await,
                })
            });
        }
        self.note_results(pushed, fetched, now);
    }

    pub fn slow_push_done(&mut self, pushed: Pushed, now: Timestamp) {
        self.slow.remove(&pushed.branch);
        self.fetch_now();
        self.note_results(vec![pushed], Ok(()), now);
    }

    fn note_results(&mut self, pushed: Vec<Pushed>, fetched: Result<()>, now: Timestamp) {
        let mut trouble = None;
        for Pushed { branch, result } in pushed {
            if branch == ledger::BRANCH {
                self.is_ledger_stuck = result.is_err();
            }
            match result {
                Ok(()) => drop(self.refused.remove(&branch)),
                Err(error) if !branch.starts_with("agent/") => {
                    trouble.get_or_insert(format!("the remote refused a push: {error}"));
                }
                Err(error) if self.refused.insert(branch.clone()) => {
                    warn!("the remote refused {branch}: {error}; it is tried again at each poll")
                }
                Err(_) => {}
            }
        }
        if let Err(error) = fetched {
            trouble = Some(format!("the remote cannot be reached: {error}"));
            self.is_ledger_stuck = true;
        }
        match (&trouble, &self.trouble) {
            (Some(trouble), before) if before.as_ref() != Some(trouble) => {
                warn!("{trouble}; nothing is lost, and it is tried again")
            }
            (None, Some(_)) => info!("the remote is up to date again"),
            _ => {}
        }
        if trouble.is_some() {
            self.failures += 1;
            let next_try = RetryPolicy::NETWORK.next_try(self.failures, now);
            self.fetch_at = self.fetch_at.min(next_try);
        } else {
            self.failures = 0;
            self.synced_at = now;
        }
        self.trouble = trouble;
    }
}

/// Pushes in order, and then fetches. The first push that is slow ends the pushing, and is handed back unfinished.
async fn exchange(planned: Vec<PlannedPush>, fetch: Command, timeout: Duration) -> Synced {
    let mut pushed = Vec::new();
    let mut slow = None;
    for PlannedPush {
        branch,
        command,
        probe,
    } in planned
    {
        let limit = if branch.starts_with("agent/") {
            timeout * BRANCH_TIMEOUT_FACTOR
        } else {
            timeout
        };
        let mut push = Box::pin(async move {
            let _effect = crate::base::fail_points::around("push");
            unattended(command, limit).await
        });
        let Ok(result) = tokio::time::timeout(timeout / WAIT_DIVISOR, &mut push).await else {
            slow = Some(SlowPush { branch, rest: push });
            break;
        };
        if result.is_err()
            && let fetched @ Err(_) = unattended(probe, timeout).await
        {
            return Synced {
                pushed,
                slow: None,
                fetched,
            };
        }
        pushed.push(Pushed { branch, result });
    }
    Synced {
        pushed,
        slow,
        fetched: unattended(fetch, timeout).await,
    }
}
