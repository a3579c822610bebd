//! A daemon that waits for the owner's lease to run out, and then takes the ledger.
//!
//! It times the lease by its own clock, from the moment at which it sees a renewal. A wrong clock
//! only makes it take over early or late: the old daemon starts a run or a plan only once the remote
//! has accepted the record of it, and after the takeover the remote accepts none.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{info, warn};

use super::ownership::record_of_this_machine;
use super::startup::check_machine;
use super::tampering::TamperingWatch;
use super::wakeups::{Wakeup, Wakeups};
use super::{Options, database_of};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{one_line, refuse};
use crate::base::{clock, text};
use crate::git::ledger::lease::{self, Lease};
use crate::git::ledger::{self, Ledger};
use crate::git::remote::unattended;
use crate::model::config::{Remote, Target};
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::records::{ExecutionRecord, Holds};
use crate::runtime::Engines;

const LOOKS_IN_A_LEASE: u32 = 4;
const MAX_INTERVAL: Duration = Duration::from_secs(30);

pub struct Standby<'a> {
    control: &'a mut ControlRepo,
    engines: &'a Engines,
    options: &'a Options,
    tampering: TamperingWatch,
    /// The remote's ledger. This repo's own stays as it is until the takeover.
    ledger: Ledger,
    settings: Remote,
    /// `None` until the remote has answered, and whenever it has just failed to.
    sighting: Option<Sighting>,
    /// The last thing that was logged, which is not logged again.
    last_news: String,
}

struct Sighting {
    lease: Sha,
    first_seen_at: Instant,
}

enum Progress {
    HasTakenOver,
    LooksAgainIn(Duration),
}

impl<'a> Standby<'a> {
    pub fn new(
        control: &'a mut ControlRepo,
        engines: &'a Engines,
        options: &'a Options,
    ) -> Result<Self> {
        if control.repo.upstream.is_none() {
            refuse!(
                "a standby learns of the other daemon through the remote, and none is pinned",
                "run `agentlab trust --remote origin`"
            );
        }
        control.repo.break_stale_locks()?;
        let settings = control.trunk()?.approved.config.remote.clone();
        warn_of_plans_before_journal(control)?;
        Ok(Self {
            tampering: TamperingWatch::load(control)?,
            control,
            engines,
            options,
            ledger: Ledger::default(),
            settings,
            sighting: None,
            last_news: String::new(),
        })
    }

    /// Continues once the ledger is this machine's. Breaks if the daemon is told to stop first.
    pub async fn wait(mut self, wakeups: &mut Wakeups) -> ControlFlow<()> {
        loop {
            self.options.feed.note_activity();
            let result = tokio::select! {
                result = self.look() => result,
                () = wakeups.stop_signal() => return ControlFlow::Break(()),
            };
            let delay = match result {
                Ok(Progress::HasTakenOver) => return ControlFlow::Continue(()),
                Ok(Progress::LooksAgainIn(delay)) => delay,
                Err(error) => {
                    self.report(format!("standing by, but {}", one_line(&error)));
                    // The owner could not have renewed while the remote was down.
                    self.sighting = None;
                    self.interval()
                }
            };
            let look_at = Instant::now() + delay;
            while let Some(time_left) = look_at.checked_duration_since(Instant::now()) {
                let wakeup = wakeups.next(time_left).await;
                if wakeup == Wakeup::StopSignal || self.control.state_dir.is_draining() {
                    return ControlFlow::Break(());
                }
            }
        }
    }

    fn interval(&self) -> Duration {
        (self.settings.lease.0 / LOOKS_IN_A_LEASE).min(MAX_INTERVAL)
    }

    async fn look(&mut self) -> Result<Progress> {
        let timeout = self.control.repo.remote_timeout();
        unattended(self.control.repo.fetch_command()?, timeout).await?;
        self.settings = self.control.trunk()?.approved.config.remote.clone();
        self.follow_ledger()?;
        self.tampering
            .check_remote(self.control, None, clock::now())?;

        let repo = &self.control.repo;
        let time_left = match repo.remote_branch(lease::BRANCH) {
            Some(lease) => self.time_left(lease)?,
            None if self.is_ledger_another_machines()? => {
                unattended(Lease::Requested.push_command(repo)?, timeout).await?;
                self.interval()
            }
            None => Duration::ZERO,
        };
        if time_left.is_zero() {
            // A daemon that cannot start must leave the ledger to one that can.
            check_machine(self.engines, self.control, self.options).await?;
            self.take_over().await?;
            return Ok(Progress::HasTakenOver);
        }
        let owner = text::line(&self.ledger.daemon.host_name);
        self.report(format!("standing by for the daemon on {owner}"));
        Ok(Progress::LooksAgainIn(time_left.min(self.interval())))
    }

    /// Copies what a daemon here would need from the owner's record: how far each execution has
    /// got, and the pauses.
    fn follow_ledger(&mut self) -> Result<()> {
        let head = self.control.repo.remote_branch(ledger::BRANCH);
        if head == self.ledger.head() {
            return Ok(());
        }
        self.ledger.read_at(&self.control.repo, head)?;
        let database = database_of(self.control)?;
        let copied = database.atomically(|| {
            for record in self.ledger.executions.values().flatten() {
                if record.progress.state != Stage::Running || self.is_on_cluster(record) {
                    database.copy_execution(record.approval, &record.runs, &record.progress)?;
                }
            }
            let own_pauses = database.pauses()?;
            for (agent, pause) in &self.ledger.daemon.holds.pauses {
                if own_pauses.get(agent).is_none_or(|own| own.at < pause.at) {
                    database.set_pause(agent, *pause)?;
                }
            }
            Ok(())
        });
        if copied.is_err() {
            self.ledger = Ledger::default();
        }
        copied
    }

    /// Only there do two daemons share a plan's container. One of that name on a Docker engine would
    /// be this machine's own, and would say nothing of the owner's.
    fn is_on_cluster(&self, record: &ExecutionRecord) -> bool {
        let approval = self.control.chain.approval(record.approval);
        let Some((approval, name)) = approval.zip(record.target.as_ref()) else {
            return false;
        };
        let machine = approval.config.targets.get(name).and_then(Target::machine);
        machine.is_some_and(|machine| machine.is_cluster())
    }

    fn is_ledger_another_machines(&self) -> Result<bool> {
        let host_id = database_of(self.control)?.host_id()?;
        Ok(self.ledger.daemon.is_other_than(&host_id))
    }

    /// How much longer the owner may leave the lease at this commit.
    fn time_left(&mut self, lease: Sha) -> Result<Duration> {
        let repo = &self.control.repo;
        if lease == Lease::Released.commit(repo)? {
            return Ok(Duration::ZERO);
        }
        let mut allowance = lease::length(repo, lease)?.unwrap_or(self.settings.lease.0);
        if lease == Lease::Requested.commit(repo)? {
            // The owner learns of the request at its next poll.
            allowance += self.settings.poll.0;
        }
        self.sighting.take_if(|sighting| sighting.lease != lease);
        let sighting = self.sighting.get_or_insert(Sighting {
            lease,
            first_seen_at: Instant::now(),
        });
        Ok(allowance.saturating_sub(sighting.first_seen_at.elapsed()))
    }

    async fn take_over(&self) -> Result<()> {
        let repo = &self.control.repo;
        let database = database_of(self.control)?;
        let process = text::random_hex(8)?;
        let holds = Holds {
            pauses: database.pauses()?,
            ..Holds::default()
        };
        let owner = record_of_this_machine(self.control, &process, holds)?;
        let lease = Lease::Held {
            holder: &process,
            renewal: 0,
            length: self.settings.lease.0,
        };
        let is_another_machines = self.is_ledger_another_machines()?;
        if is_another_machines {
            repo.give_way_to_remote_branches()?;
        }
        let previous = text::line(&self.ledger.daemon.host_name);
        let message = format!("Take over from {previous}");
        let push = lease.takeover_command(repo, &owner, &message)?;
        unattended(push, repo.remote_timeout()).await?;
        if is_another_machines {
            info!("took over from the daemon on {previous}");
        }
        Ok(())
    }

    fn report(&mut self, news: String) {
        if news != self.last_news {
            info!("{news}");
            self.options.feed.publish_error(news.clone());
            self.last_news = news;
        }
    }
}

/// A machine runs nothing that was approved before it was trusted.
fn warn_of_plans_before_journal(control: &mut ControlRepo) -> Result<()> {
    let Some(journal) = control.journal()? else {
        return Ok(());
    };
    let board = control.board(clock::now())?;
    let in_journal = control.chain.following(journal.start);
    for execution in &board.executions {
        if execution.has_more_to_run() && !in_journal.contains(&execution.approval.commit) {
            let line = text::line(&execution.entry.line);
            warn!(
                "{line} was approved before this machine was trusted, so it never runs here; \
                 `agentlab approve --trunk --rerun {line}` changes that"
            );
        }
    }
    Ok(())
}
