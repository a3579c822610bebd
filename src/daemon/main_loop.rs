//! When the daemon makes a pass, and when it exits.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::Daemon;
use super::schedule::Item;
use super::wakeups::Wakeup;
use crate::base::clock;
use crate::base::problem::one_line;
use crate::store::mask::DAEMON_LOG;

/// The longest sleep. File events get lost on network and shared folders.
const POLL_INTERVAL: Duration = Duration::from_secs(20);

/// How long a daemon that is stopping waits for the remote, channels and help desks. The next one
/// sends what is left.
const SENDING_TIMEOUT: Duration = Duration::from_secs(10);
/// How much longer than that it waits for containers to be removed.
const EXTRA_REMOVAL_TIME: Duration = Duration::from_secs(20);

/// While runs are going on, the loop gathers events after a pass for this many times as long as the
/// pass took to read its boards. The larger the board, the more runs then share one reading of it.
const GATHERING_FACTOR: u32 = 2;
const MAX_GATHERING_TIME: Duration = Duration::from_millis(250);

impl Daemon {
    pub(super) async fn run(mut self) -> Result<()> {
        let mut sending_deadline = None;
        loop {
            self.options.feed.note_activity();
            self.follow_drain();
            let result = self.make_pass();
            if result.is_err() && self.ownership.is_lost(&self.control) {
                return result.map(drop);
            }
            let has_read_board = result.is_ok();
            self.schedule.report(Item::Board, result, clock::now());
            self.publish_failures();

            if has_read_board {
                if self.is_stopping && !self.has_work_in_containers() {
                    sending_deadline.get_or_insert(clock::now() + SENDING_TIMEOUT);
                }
                if self.is_finished(sending_deadline) {
                    return self.exit().await;
                }
            } else if !self.is_resident() && self.schedule.lasting_error(&Item::Board).is_some() {
                return self.schedule.into_result();
            }

            if !self.background.is_empty() {
                self.memory.note_work();
            }
            self.memory.release_if_idle(&mut self.control.repo);

            let gathering_time = (self.reading_time * GATHERING_FACTOR).min(MAX_GATHERING_TIME);
            let gather_until = Instant::now() + gathering_time;
            if self.sleep(sending_deadline).await?.is_break() {
                return Ok(());
            }
            self.gather_events(gather_until).await?;
        }
    }

    /// Only a resident daemon starts what time alone, or somebody outside, would bring to an end.
    pub(super) fn is_resident(&self) -> bool {
        !self.options.once && !self.is_stopping
    }

    fn follow_drain(&mut self) {
        if !self.is_draining && self.control.state_dir.is_draining() {
            info!("draining: nothing new starts, and I stop once the work in progress has ended");
            self.is_draining = true;
        }
        if self.is_draining && !self.has_work_in_containers() && !self.executions.any_unfollowed() {
            self.is_stopping = true;
        }
    }

    fn has_work_in_containers(&self) -> bool {
        self.runs.any_active() || self.executions.any_running()
    }

    fn is_finished(&self, sending_deadline: Option<Timestamp>) -> bool {
        if self.is_resident() || self.has_work_in_containers() || self.schedule.awaits_retry() {
            return false;
        }
        let now = clock::now();
        if self.is_stopping {
            let Some(deadline) = sending_deadline else {
                return false;
            };
            let is_sending = self.integrations.remote.is_busy()
                || self.integrations.notifications.is_busy()
                || self.tickets.is_busy();
            let is_removing = self.workspaces.is_any_closing() || self.executions.is_any_removing();
            let waits_to_send = is_sending && now < deadline;
            let waits_to_remove = is_removing && now < deadline + EXTRA_REMOVAL_TIME;
            return !waits_to_send && !waits_to_remove;
        }
        let is_timer_due = self.schedule.next_wake().is_some_and(|time| time <= now);
        self.background.is_empty() && !is_timer_due && !self.schedule.was_cut_short
    }

    async fn exit(mut self) -> Result<()> {
        if self.is_stopping {
            info!("stopped");
        } else {
            info!("nothing more can be done now");
        }
        self.background.shutdown().await;
        let lease = &self.integrations.remote.lease;
        if let Err(error) = lease.release(&self.control.repo, SENDING_TIMEOUT).await {
            let cause = one_line(&error);
            warn!("the lease was not released ({cause}), so a standby waits until it runs out");
        }
        self.schedule.into_result()
    }

    /// Tells the console what keeps failing.
    fn publish_failures(&self) {
        let feed = &self.options.feed;
        let redact = |text: &str| DAEMON_LOG.lock().apply(text);
        for item in [Item::Console, Item::Board] {
            if let Some(error) = self.schedule.lasting_error(&item) {
                feed.publish_error(redact(&error));
            }
        }
        let failures = self.schedule.lasting_failures();
        feed.publish_failures(failures.iter().map(|failure| redact(failure)).collect());
    }

    /// Waits until something may have changed. Breaks if the daemon must exit at once.
    async fn sleep(&mut self, sending_deadline: Option<Timestamp>) -> Result<ControlFlow<()>> {
        let now = clock::now();
        let removal_deadline = sending_deadline.map(|time| time + EXTRA_REMOVAL_TIME);
        let mut deadlines = sending_deadline.into_iter().chain(removal_deadline);
        let deadline = deadlines.find(|deadline| *deadline > now);
        let wake_at = self.schedule.next_wake().into_iter().chain(deadline).min();
        let timeout = match wake_at {
            Some(time) => now.duration_until(time).try_into().unwrap_or_default(),
            None => POLL_INTERVAL,
        };
        tokio::select! {
            Some(event) = self.background.join_next() => self.receive(event?),
            () = self.options.feed.fetch_requested() => self.integrations.remote.fetch_now(),
            wakeup = self.wakeups.next(timeout.min(POLL_INTERVAL)) => {
                if wakeup == Wakeup::StopSignal {
                    return Ok(self.stop());
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The first signal winds the daemon down, and the second ends it.
    fn stop(&mut self) -> ControlFlow<()> {
        if self.is_stopping {
            warn!("stopped at once; the next `agentlab up` picks up what was in progress");
            return ControlFlow::Break(());
        }
        self.is_stopping = true;
        // What still has to be written before the exit is tried afresh.
        self.schedule.forget_all_failures();
        if self.executions.any_running() {
            info!("stopping once production is done; stop again to leave it running without me");
        }
        ControlFlow::Continue(())
    }

    /// Takes in all that has ended, so that one pass serves it all.
    async fn gather_events(&mut self, until: Instant) -> Result<()> {
        while self.runs.any_active()
            && Instant::now() < until
            && let Ok(Some(event)) = timeout_at(until, self.background.join_next()).await
        {
            self.receive(event?);
        }
        while let Some(event) = self.background.try_join_next() {
            self.receive(event?);
        }
        self.wakeups.mark_seen();
        Ok(())
    }
}
