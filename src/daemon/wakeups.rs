//! What ends the loop's sleep from outside. It never says what changed: the loop reads that itself.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::app::control_repo::ControlRepo;
use crate::app::watch::BoardWatcher;

#[derive(PartialEq, Eq)]
pub enum Wakeup {
    /// The repo or the state folder may have changed, or the time is up.
    PossibleChange,
    StopSignal,
}

pub struct Wakeups {
    board: BoardWatcher,
    interrupt: Signal,
    terminate: Signal,
}

impl Wakeups {
    pub fn new(control: &ControlRepo) -> Result<Self> {
        // The file that commands touch to wake the daemon can be watched only once it exists.
        control.state_dir.wake_daemon()?;
        Ok(Self {
            board: BoardWatcher::new(control)?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self, timeout: Duration) -> Wakeup {
        tokio::select! {
            _ = self.interrupt.recv() => Wakeup::StopSignal,
            _ = self.terminate.recv() => Wakeup::StopSignal,
            () = self.board.changed_within(timeout) => Wakeup::PossibleChange,
        }
    }

    pub async fn stop_signal(&mut self) {
        while self.next(Duration::from_secs(3600)).await != Wakeup::StopSignal {}
    }

    /// Forgets the changes so far. Call this just before a pass, which covers them.
    pub fn mark_seen(&mut self) {
        self.board.mark_seen();
    }
}
