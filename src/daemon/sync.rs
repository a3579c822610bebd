//! Keeps up with the remote: fetches on a poll or a webhook, and pushes the agents' branches and the ledger.
//!
//! What to push is worked out from the refs each time, so a remote that was down misses nothing.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use tracing::{info, warn};

use super::Event;
use crate::board::{Board, Control};
use crate::documents::names::Sha;
use crate::problem::{one_line, refuse};
use crate::repo::ledger;
use crate::repo::remote::{Push, unattended};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Sync {
    is_busy: bool,
    fetch_at: Timestamp,
    /// After a failure, pushes wait for the next fetch too.
    trouble: Option<String>,
    failures: u32,
    conflicting: Vec<String>,
    pub synced_at: Timestamp,
}

pub struct Synced {
    pushed: Result<()>,
    fetched: Result<()>,
}

impl Sync {
    pub fn new(now: Timestamp) -> Self {
        Self {
            is_busy: false,
            fetch_at: now,
            trouble: None,
            failures: 0,
            conflicting: Vec::new(),
            synced_at: now,
        }
    }

    /// Before anything is decided, so that a new machine sees whose ledger it is, and all that has been done.
    pub async fn catch_up(
        &mut self,
        control: &Control,
        host: &str,
        take_over: bool,
        now: Timestamp,
    ) -> Result<()> {
        if control.repo.upstream.is_some() {
            let fetched = bounded(control.repo.fetch_command()?).await;
            if fetched.is_err() && control.repo.local_branch(ledger::BRANCH).is_none() {
                let cause = fetched.err().map(|error| one_line(&error)).unwrap_or_default();
                refuse!(
                    "the remote cannot be reached ({cause}), and only it can say what has been done",
                    "see whether `git fetch` works"
                );
            }
            self.done(Synced { pushed: Ok(()), fetched }, now);
            self.take_in(control, host, take_over)?;
        }
        Ok(())
    }

    /// Brings what was last fetched into this repo's own branches.
    pub fn take_in(&mut self, control: &Control, host: &str, take_over: bool) -> Result<()> {
        let repo = &control.repo;
        let (ours, Some(_)) = (repo.local_branch(ledger::BRANCH), &repo.upstream) else { return Ok(()) };
        if let Some(theirs) = repo.remote_branch(ledger::BRANCH).filter(|theirs| Some(*theirs) != ours)
            && !ours.map_or(Ok(false), |ours| repo.contains(ours, theirs))?
        {
            let is_foreign = ledger::owner(repo, theirs)?.is_some_and(|owner| owner.host != host);
            // If both have moved and it is still ours, somebody has pushed to it, and our pushes will say so.
            if is_foreign || take_over || ours.map_or(Ok(true), |ours| repo.contains(theirs, ours))? {
                repo.take_in_ledger()?;
            }
        }
        let conflicting = repo.take_in_branches()?;
        for branch in conflicting.iter().filter(|branch| !self.conflicting.contains(branch)) {
            warn!("{branch} was pushed to during a run, and the two conflict; merge them on this machine");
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

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// The exchange that is due, if one is; and otherwise when one will be.
    pub fn next(
        &mut self,
        control: &Control,
        board: &Board,
        relayed: Option<Sha>,
        polls: bool,
        now: Timestamp,
    ) -> Result<Result<impl Future<Output = Event> + use<>, Option<Timestamp>>> {
        let repo = &control.repo;
        if self.is_busy || repo.upstream.is_none() {
            return Ok(Err(None));
        }
        let is_due = polls && self.is_due(now);
        let may_push = is_due || self.trouble.is_none();
        let pushes = if may_push { self.pushes(control, board)? } else { Vec::new() };
        let trunk: Vec<_> = relayed
            .filter(|_| may_push)
            .map(|commit| (board.trunk.name.clone(), Push::To(commit)))
            .into_iter()
            .collect();
        if pushes.is_empty() && trunk.is_empty() && !is_due {
            return Ok(Err(polls.then_some(self.fetch_at)));
        }
        // The branches first: the ledger must not tell of work that nobody can fetch yet.
        let (branches, rest): (Vec<_>, Vec<_>) =
            pushes.into_iter().partition(|(name, _)| name != ledger::BRANCH);
        let commands = [branches, rest, trunk]
            .into_iter()
            .filter(|pushes| !pushes.is_empty())
            .map(|pushes| repo.push_command(&pushes));
        let (commands, fetch) = (commands.collect::<Result<Vec<_>>>()?, repo.fetch_command()?);
        self.is_busy = true;
        if self.is_due(now) {
            self.fetch_at = now.saturating_add(board.trunk.approved.config.remote.poll.0)?;
        }
        Ok(Ok(async move {
            let mut pushed = Ok(());
            for command in commands {
                pushed = pushed.and(bounded(command).await);
            }
            Event::Synced(Synced { pushed, fetched: bounded(fetch).await })
        }))
    }

    pub fn done(&mut self, Synced { pushed, fetched }: Synced, now: Timestamp) {
        self.is_busy = false;
        let trouble = fetched.map_err(|error| format!("the remote cannot be reached: {error}"));
        let trouble =
            trouble.and(pushed.map_err(|error| format!("the remote refused a push: {error}"))).err();
        match (&trouble, &self.trouble) {
            (Some(trouble), before) if before.as_ref() != Some(trouble) => {
                warn!("{trouble}; nothing is lost, and it is tried again")
            }
            (None, Some(_)) => info!("the remote is up to date again"),
            _ => {}
        }
        match trouble {
            Some(_) => {
                self.fetch_at = self.fetch_at.min(now + SignedDuration::from_secs(1 << self.failures.min(8)));
                self.failures += 1;
            }
            None => (self.failures, self.synced_at) = (0, now),
        }
        self.trouble = trouble;
    }

    fn pushes(&self, control: &Control, board: &Board) -> Result<Vec<(String, Push)>> {
        let (repo, mut pushes) = (&control.repo, Vec::new());
        for source in board.cards.iter().map(|card| &card.source) {
            // Work with findings may hold a secret, or a workflow that the forge would run.
            let Some((branch, tip)) = source
                .work
                .as_ref()
                .filter(|_| source.work_so_far().is_some_and(|(_, end)| end.findings.is_empty()))
            else {
                continue;
            };
            // In mid-run the branch may already have commits that have not been judged.
            if source.open_run().is_some()
                || !branch.starts_with("agent/")
                || self.conflicting.contains(branch)
            {
                continue;
            }
            let landed = source.landing.as_ref().map(|landing| landing.head);
            pushes.extend(match repo.remote_branch(branch) {
                Some(theirs) if repo.contains(theirs, *tip)? => None,
                // After a squash, new work does not descend from the old.
                Some(theirs) if Some(theirs) == landed && !repo.contains(*tip, theirs)? => {
                    return Ok(vec![(branch.clone(), Push::Delete(theirs))]);
                }
                _ => Some((branch.clone(), Push::To(*tip))),
            });
        }
        let ours = repo
            .local_branch(ledger::BRANCH)
            .filter(|ours| Some(*ours) != repo.remote_branch(ledger::BRANCH));
        pushes.extend(ours.map(|ours| (ledger::BRANCH.into(), Push::To(ours))));
        Ok(pushes)
    }
}

async fn bounded(command: std::process::Command) -> Result<()> {
    tokio::time::timeout(PATIENCE, unattended(command))
        .await
        .map_err(|_| anyhow!("it did not answer within {}s", PATIENCE.as_secs()))?
}
