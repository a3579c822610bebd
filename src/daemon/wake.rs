//! What ends the loop's sleep. None of it says what changed: the loop reads that for itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

use crate::app::control_repo::ControlRepo;

pub enum Wake {
    Look,
    Stop,
}

pub struct Waker {
    _watcher: RecommendedWatcher,
    changed: Arc<Notify>,
    interrupt: Signal,
    terminate: Signal,
}

impl Waker {
    pub fn new(control: &ControlRepo) -> Result<Self> {
        let changed = Arc::new(Notify::new());
        let ring = changed.clone();
        // Reads are dropped, or the loop's own would wake it for ever. Names are not filtered on, because
        // git can move a ref with no event that names it.
        let mut watcher =
            notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
                if !event.is_ok_and(|event| event.kind.is_access()) {
                    ring.notify_one();
                }
            })
            .context("cannot watch for commits")?;
        control.home.ring()?;
        let git_dir = control.repo.git_dir();
        watcher.watch(git_dir, RecursiveMode::NonRecursive)?;
        watcher.watch(&git_dir.join("refs"), RecursiveMode::Recursive)?;
        watcher.watch(&control.home.bell(), RecursiveMode::NonRecursive)?;
        Ok(Self {
            _watcher: watcher,
            changed,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self, at_most: Duration) -> Wake {
        tokio::select! {
            _ = self.interrupt.recv() => Wake::Stop,
            _ = self.terminate.recv() => Wake::Stop,
            _ = tokio::time::timeout(at_most, self.changed.notified()) => Wake::Look,
        }
    }
}
