//! What ends the loop's sleep. None of it says what changed: the loop reads that for itself.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::app::control_repo::ControlRepo;
use crate::app::watch::BoardWatcher;

pub enum Wake {
    Look,
    Stop,
}

pub struct Waker {
    board: BoardWatcher,
    interrupt: Signal,
    terminate: Signal,
}

impl Waker {
    pub fn new(control: &ControlRepo) -> Result<Self> {
        // The bell can be watched only once it exists.
        control.home.ring()?;
        Ok(Self {
            board: BoardWatcher::new(control)?,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self, at_most: Duration) -> Wake {
        tokio::select! {
            _ = self.interrupt.recv() => Wake::Stop,
            _ = self.terminate.recv() => Wake::Stop,
            () = self.board.changed_within(at_most) => Wake::Look,
        }
    }
}
