//! Keeps up with the remote: fetches on a poll or a webhook, and pushes the agents' branches and the ledger.
//!
//! What to push is worked out from the refs each time, so a remote that was down misses nothing.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use tracing::{info, warn};

use super::Event;
use crate::board::{Board, Control, State};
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
    /// Agents' branches that the remote would not take. They wait for the next poll, and hold up no other.
    refused: BTreeSet<String>,
    /// Heads with findings that the ledger does not show.
    withheld: HashSet<Sha>,
    pub synced_at: Timestamp,
}

pub struct Synced {
    /// By branch.
    pushed: Vec<(String, Result<()>)>,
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
            refused: BTreeSet::new(),
            withheld: HashSet::new(),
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
            self.done(Synced { pushed: Vec::new(), fetched }, now);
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

    /// Why the last exchange with the remote failed, if it did.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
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
        let mut pushes = if may_push { self.pushes(control, board, is_due)? } else { Vec::new() };
        pushes
            .extend(relayed.filter(|_| may_push).map(|commit| (board.trunk.name.clone(), Push::To(commit))));
        if pushes.is_empty() && !is_due {
            return Ok(Err(polls.then_some(self.fetch_at)));
        }
        // One at a time, since a hook refuses a push as a whole.
        let commands = pushes
            .into_iter()
            .map(|push| Ok((push.0.clone(), repo.push_command(&[push])?, repo.fetch_command()?)));
        let (commands, fetch) = (commands.collect::<Result<Vec<_>>>()?, repo.fetch_command()?);
        self.is_busy = true;
        if self.is_due(now) {
            self.fetch_at = now.saturating_add(board.trunk.approved.config.remote.poll.0)?;
        }
        Ok(Ok(async move {
            let mut pushed = Vec::new();
            for (branch, push, probe) in commands {
                let effect = crate::crash::around("push");
                let result = bounded(push).await;
                drop(effect);
                if result.is_err()
                    && let fetched @ Err(_) = bounded(probe).await
                {
                    return Event::Synced(Synced { pushed, fetched });
                }
                pushed.push((branch, result));
            }
            Event::Synced(Synced { pushed, fetched: bounded(fetch).await })
        }))
    }

    pub fn done(&mut self, Synced { pushed, fetched }: Synced, now: Timestamp) {
        self.is_busy = false;
        let mut trouble = fetched.err().map(|error| format!("the remote cannot be reached: {error}"));
        for (branch, result) in pushed {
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

    /// The branches first: the ledger must not tell of work that nobody can fetch yet.
    fn pushes(&mut self, control: &Control, board: &Board, is_poll: bool) -> Result<Vec<(String, Push)>> {
        let (repo, mut pushes) = (&control.repo, Vec::new());
        for card in &board.cards {
            let source = &card.source;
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
                || self.withheld.contains(tip)
                || self.refused.contains(branch) && (!is_poll || card.state == State::Cancelled)
            {
                continue;
            }
            let landed = source.landing.as_ref().map(|landing| landing.head);
            pushes.extend(match repo.remote_branch(branch) {
                Some(theirs) if repo.contains(theirs, *tip)? => None,
                // After a squash, new work does not descend from the old.
                Some(theirs) if Some(theirs) == landed && !repo.contains(*tip, theirs)? => {
                    Some((branch.clone(), Push::Delete(theirs)))
                }
                // Whoever can push to the ledger can empty its list.
                _ if !control.contribution(board, card).is_ok_and(|work| work.findings.is_empty()) => {
                    warn!("{branch} has policy findings, so it is not pushed");
                    self.withheld.insert(*tip);
                    None
                }
                _ => Some((branch.clone(), Push::To(*tip))),
            });
        }
        let ours = repo
            .local_branch(ledger::BRANCH)
            .filter(|ours| Some(*ours) != repo.remote_branch(ledger::BRANCH))
            .filter(|_| pushes.iter().all(|(_, push)| matches!(push, Push::To(_))));
        pushes.extend(ours.map(|ours| (ledger::BRANCH.into(), Push::To(ours))));
        Ok(pushes)
    }
}

async fn bounded(command: std::process::Command) -> Result<()> {
    tokio::time::timeout(PATIENCE, unattended(command))
        .await
        .map_err(|_| anyhow!("it did not answer within {}s", PATIENCE.as_secs()))?
}
