//! The owner's side of the lease that a standby watches. There is one only while the remote has
//! its branch, which the first standby makes.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use crate::base::text;
use crate::git::Repo;
use crate::git::ledger;
use crate::git::ledger::lease::{self, Lease};
use crate::git::remote::unattended;

const RENEWALS_IN_A_LEASE: u32 = 3;
/// Renewals that followed each other at once would keep `up --once` from ever being finished.
const PAUSE_AFTER_RENEWAL: Duration = Duration::from_millis(500);

pub struct LedgerLease {
    holder: String,
    renewals: u64,
    renew_at: Timestamp,
    /// When the lease that was last renewed runs out. A standby begins to count later.
    held_until: Option<Instant>,
}

/// A push that renews the lease.
pub struct Renewal {
    pub push: Command,
    /// When the lease runs out, if the remote takes the push.
    pub holds_until: Instant,
}

impl LedgerLease {
    pub fn new() -> Result<Self> {
        Ok(Self {
            holder: text::random_hex(8)?,
            renewals: 0,
            renew_at: Timestamp::MIN,
            held_until: None,
        })
    }

    pub fn is_in_use(repo: &Repo) -> bool {
        repo.remote_branch(lease::BRANCH).is_some()
    }

    /// Whether a standby may have taken over.
    pub fn has_run_out(&self, repo: &Repo) -> bool {
        let is_held = self.held_until.is_some_and(|until| Instant::now() < until);
        !is_held && Self::is_in_use(repo)
    }

    /// `None` if there is no lease.
    pub fn renew_at(&self, repo: &Repo) -> Option<Timestamp> {
        Self::is_in_use(repo).then_some(self.renew_at)
    }

    /// Returns `None` unless a renewal is due.
    pub fn start_renewal(
        &mut self,
        repo: &Repo,
        length: Duration,
        now: Timestamp,
    ) -> Result<Option<Renewal>> {
        if self.renew_at(repo).is_none_or(|time| time > now) {
            return Ok(None);
        }
        self.renewals += 1;
        let lease = Lease::Held {
            holder: &self.holder,
            renewal: self.renewals,
            length,
        };
        let renewal = Renewal {
            push: lease.push_command(repo)?,
            holds_until: Instant::now() + length,
        };
        self.renew_at = now + length / RENEWALS_IN_A_LEASE;
        Ok(Some(renewal))
    }

    /// When an exchange that begins now should stop pushing. `None` if there is no lease.
    pub fn exchange_deadline(&self, repo: &Repo, now: Timestamp) -> Option<Instant> {
        let time_left = now.duration_until(self.renew_at(repo)?);
        Some(Instant::now() + time_left.try_into().unwrap_or(Duration::ZERO))
    }

    /// `result` has when the lease now runs out.
    pub fn finish_renewal(&mut self, result: Result<Instant>, now: Timestamp) -> Result<()> {
        self.renew_at = self.renew_at.max(now + PAUSE_AFTER_RENEWAL);
        self.held_until = Some(result?);
        Ok(())
    }

    /// Lets a standby take over at once, unless the remote lacks some of this daemon's ledger.
    pub async fn release(&self, repo: &Repo, timeout: Duration) -> Result<()> {
        if !Self::is_in_use(repo) || self.has_run_out(repo) || !ledger::is_pushed(repo) {
            return Ok(());
        }
        unattended(Lease::Released.push_command(repo)?, timeout).await
    }
}
