//! Keeps up with the remote: fetches on a poll or a webhook, and pushes the agents' branches and
//! the ledger.
//!
//! What to push is worked out from the refs each time, so a remote that was down misses nothing.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Event;
use super::integrations::PassContext;
use super::ledger_lease::LedgerLease;
use super::pushes::{BranchPush, PushPlanner, is_work_branch};
use super::remote_exchange::{Exchange, ExchangeResult, PushResult};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{one_line, refuse};
use crate::base::retry::RetryPolicy;
use crate::git::remote::{Push, unattended};
use crate::git::{Repo, ledger};
use crate::model::names::{Sha, TaskId};
use crate::model::task_status::State;

pub struct RemoteSync {
    /// An exchange is in progress.
    is_busy: bool,
    poll_at: Timestamp,
    /// Why the last exchange failed.
    error: Option<String>,
    /// How many exchanges in a row have failed.
    failures: u32,
    /// The ledger's last push failed, or the remote cannot be reached. Pushes then wait for a poll.
    is_ledger_stuck: bool,
    /// Agents' branches whose commits here conflict with the remote's.
    conflicting: BTreeSet<String>,
    /// Agents' branches that could not be pushed. They wait for a poll, and hold up no other.
    refused: BTreeSet<String>,
    /// Branches whose push has outlasted its exchange.
    slow: BTreeSet<String>,
    planner: PushPlanner,
    pub lease: LedgerLease,
    /// When the remote last took every fetch and push.
    pub synced_at: Timestamp,
}

impl RemoteSync {
    pub fn new(now: Timestamp) -> Result<Self> {
        Ok(Self {
            lease: LedgerLease::new()?,
            is_busy: false,
            poll_at: now,
            error: None,
            failures: 0,
            is_ledger_stuck: false,
            conflicting: BTreeSet::new(),
            refused: BTreeSet::new(),
            slow: BTreeSet::new(),
            planner: PushPlanner::default(),
            synced_at: now,
        })
    }

    /// A new machine must see whose ledger it is, and all that has been done, before it decides.
    pub async fn fetch_at_start(&mut self, control: &ControlRepo, now: Timestamp) -> Result<()> {
        let repo = &control.repo;
        if repo.upstream.is_none() {
            return Ok(());
        }
        let fetch = unattended(repo.fetch_command()?, repo.remote_timeout()).await;
        if let Err(error) = &fetch
            && repo.local_branch(ledger::BRANCH).is_none()
        {
            let cause = one_line(error);
            refuse!(
                "the remote cannot be reached ({cause}), and only it can say what has been done",
                "see whether `git fetch` works"
            );
        }
        self.note_results(Vec::new(), fetch, now);
        self.take_in_ledger(control)
    }

    /// Brings the ledger that was last fetched into this repo's own.
    pub fn take_in_ledger(&mut self, control: &ControlRepo) -> Result<()> {
        let repo = &control.repo;
        if repo.upstream.is_none() {
            self.is_ledger_stuck = false;
            return Ok(());
        }
        ledger::take_in(repo)?;
        if ledger::is_pushed(repo) && self.error.is_none() {
            self.is_ledger_stuck = false;
        }
        Ok(())
    }

    /// Brings the agents' branches that were last fetched into this repo's own. Returns the tasks
    /// whose branches could not be updated, each with the cause.
    pub fn take_in_branches(&mut self, control: &ControlRepo) -> Result<Vec<(TaskId, Error)>> {
        if control.repo.upstream.is_none() {
            return Ok(Vec::new());
        }
        let untaken = control.repo.take_in_branches()?;
        for branch in untaken.conflicting.difference(&self.conflicting) {
            warn!(
                "{branch} was pushed to during a run, and the two conflict; merge them on this \
                 machine"
            );
        }
        self.conflicting = untaken.conflicting;

        let mut failures = Vec::new();
        for (branch, error) in untaken.failed {
            let last_part = branch.rsplit('/').next().unwrap_or_default();
            match last_part.parse() {
                Ok(task) => failures.push((task, error)),
                Err(_) => return Err(error),
            }
        }
        Ok(failures)
    }

    pub fn fetch_now(&mut self) {
        self.poll_at = Timestamp::MIN;
    }

    pub fn is_poll_due(&self, now: Timestamp) -> bool {
        self.poll_at <= now
    }

    /// Why the last exchange failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Whether the remote's ledger has this commit, or there is no remote.
    pub fn has_accepted(&self, repo: &Repo, commit: Sha) -> Result<bool> {
        if repo.upstream.is_none() {
            return Ok(true);
        }
        // The fetch that follows the push may bring a takeover, or an approval that skips a plan.
        if self.is_busy {
            return Ok(false);
        }
        match repo.remote_branch(ledger::BRANCH) {
            Some(theirs) => repo.contains(theirs, commit),
            None => Ok(false),
        }
    }

    /// Whether a claim that was written now could not be expected to reach the remote.
    pub fn is_ledger_stuck(&self) -> bool {
        self.is_ledger_stuck
    }

    /// Starts an exchange if one is due, and otherwise returns when the next one is.
    ///
    /// `request_commit` is a commit from the inbox, to be pushed as the head of trunk.
    pub fn start_exchange(
        &mut self,
        context: &PassContext<'_>,
        request_commit: Option<Sha>,
        background: &mut JoinSet<Event>,
    ) -> Result<Option<Timestamp>> {
        let repo = &context.control.repo;
        let trunk = &context.board.trunk;
        if repo.upstream.is_none() {
            return Ok(None);
        }
        let is_poll = context.is_resident && self.is_poll_due(context.now);
        let mut pushes = self.branch_pushes(context, is_poll);
        if let Some(commit) = request_commit
            && (is_poll || self.error.is_none())
        {
            pushes.push(BranchPush {
                branch: trunk.name.clone(),
                push: Push::To(commit),
            });
        }
        pushes.retain(|push| !self.slow.contains(&push.branch));
        let settings = &trunk.approved.config.remote;
        let renewal = self
            .lease
            .start_renewal(repo, settings.lease.0, context.now)?;
        if renewal.is_none() && self.lease.has_run_out(repo) {
            pushes.clear();
        }
        if pushes.is_empty() && !is_poll && renewal.is_none() {
            let poll_at = context.is_resident.then_some(self.poll_at);
            return Ok(poll_at.into_iter().chain(self.lease.renew_at(repo)).min());
        }

        let deadline = self.lease.exchange_deadline(repo, context.now);
        let exchange = Exchange::new(repo, pushes, renewal, deadline)?;
        if self.is_poll_due(context.now) {
            self.poll_at = context.now.saturating_add(settings.poll.0)?;
        }
        self.is_busy = true;
        background.spawn(async move { Event::Exchange(exchange.perform().await) });
        Ok(None)
    }

    /// The pushes of the agents' branches and of the ledger that are due.
    fn branch_pushes(&mut self, context: &PassContext<'_>, is_poll: bool) -> Vec<BranchPush> {
        if self.is_ledger_stuck && !is_poll {
            return Vec::new();
        }
        let must_wait = |branch: &str, state: State| {
            let may_retry = is_poll && state != State::Cancelled;
            (self.refused.contains(branch) && !may_retry)
                || self.slow.contains(branch)
                || self.conflicting.contains(branch)
        };
        let plan = self.planner.plan(context.control, context.board, must_wait);
        for (branch, error) in plan.failures {
            if self.refused.insert(branch.clone()) {
                let cause = one_line(&error);
                warn!("{branch} cannot be pushed: {cause}; it is tried again at each poll");
            }
        }
        let mut pushes = plan.pushes;
        // The work that takes a deleted branch's place follows at once, and the ledger waits for it.
        let has_new_deletion = pushes.iter().any(|BranchPush { branch, push }| {
            matches!(push, Push::Delete(_)) && !self.refused.contains(branch)
        });
        if has_new_deletion {
            pushes.retain(|push| push.branch != ledger::BRANCH);
        }
        pushes
    }

    pub fn finish_exchange(
        &mut self,
        exchange: ExchangeResult,
        background: &mut JoinSet<Event>,
        now: Timestamp,
    ) {
        self.is_busy = false;
        if let Some(push) = exchange.slow_push {
            info!("the push of {} is slow, and goes on by itself", push.branch);
            self.slow.insert(push.branch.clone());
            background.spawn(async move { Event::SlowPush(push.finish().await) });
        }
        let mut pushes = exchange.pushes;
        if let Some(renewal) = exchange.renewal {
            pushes.push(PushResult {
                branch: ledger::lease::BRANCH.into(),
                result: self.lease.finish_renewal(renewal, now),
            });
        }
        self.note_results(pushes, exchange.fetch, now);
    }

    pub fn finish_slow_push(&mut self, push: PushResult, now: Timestamp) {
        self.slow.remove(&push.branch);
        self.fetch_now();
        self.note_results(vec![push], Ok(()), now);
    }

    fn note_results(&mut self, pushes: Vec<PushResult>, fetch: Result<()>, now: Timestamp) {
        let mut first_error = None;
        for push in pushes {
            let error = self.note_push(push);
            first_error = first_error.or(error);
        }
        if let Err(error) = fetch {
            first_error = Some(format!("the remote cannot be reached: {error}"));
            self.is_ledger_stuck = true;
        }
        match first_error {
            Some(error) => self.note_failure(error, now),
            None => self.note_success(now),
        }
    }

    /// Returns the error, if it counts against the whole exchange. That of an agent's branch does not.
    fn note_push(&mut self, PushResult { branch, result }: PushResult) -> Option<String> {
        if branch == ledger::BRANCH {
            self.is_ledger_stuck = result.is_err();
        }
        let Err(error) = result else {
            self.refused.remove(&branch);
            return None;
        };
        if !is_work_branch(&branch) {
            return Some(format!("the remote refused a push: {error}"));
        }
        if self.refused.insert(branch.clone()) {
            warn!("the remote refused {branch}: {error}; it is tried again at each poll");
        }
        None
    }

    fn note_failure(&mut self, error: String, now: Timestamp) {
        if self.error.as_ref() != Some(&error) {
            warn!("{error}; nothing is lost, and it is tried again");
        }
        self.error = Some(error);
        self.failures += 1;
        let next_try = RetryPolicy::NETWORK.next_try(self.failures, now);
        self.poll_at = self.poll_at.min(next_try);
    }

    fn note_success(&mut self, now: Timestamp) {
        if self.error.is_some() {
            info!("the remote is up to date again");
        }
        self.error = None;
        self.failures = 0;
        self.synced_at = now;
    }
}
