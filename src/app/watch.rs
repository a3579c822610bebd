//! Waits for a board or a log to change, so that nothing has to read them again on a fast timer.
//!
//! File events get lost on network and shared folders, so every wait also ends after a while.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::app::control_repo::ControlRepo;

/// How long a command waits for an event before it looks anyway.
const FALLBACK_POLL: Duration = Duration::from_secs(2);

/// How often to look for a log that cannot be watched, usually because it does not exist yet.
const UNWATCHED_LOG_POLL: Duration = Duration::from_millis(100);

/// Watches all that a board is made from: the repo's refs, and the state folder's wakeup file.
pub struct BoardWatcher {
    /// `None` if the system has no watches to spare, which leaves only the poll.
    _watcher: Option<RecommendedWatcher>,
    changes: watch::Receiver<()>,
    next_poll: Instant,
}

/// Which of the two things that a command follows may have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Changed {
    Board,
    Log,
}

impl BoardWatcher {
    /// Call this before reading the board, or a change in between is seen only at the next poll.
    pub fn new(control: &ControlRepo) -> Result<Self> {
        let (sender, changes) = watch::channel(());
        let mut watcher = watcher(sender).context("cannot watch for commits")?;
        let git_dir = control.repo.git_dir();
        watcher.watch(git_dir, RecursiveMode::NonRecursive)?;
        watcher.watch(&git_dir.join("refs"), RecursiveMode::Recursive)?;
        let wakeup_file = control.state_dir.wakeup_file();
        if wakeup_file.exists() {
            watcher.watch(&wakeup_file, RecursiveMode::NonRecursive)?;
        }
        Ok(Self {
            _watcher: Some(watcher),
            changes,
            next_poll: Instant::now() + FALLBACK_POLL,
        })
    }

    /// For a command, which is better slow than refused.
    pub fn new_or_polling(control: &ControlRepo) -> Self {
        Self::new(control).unwrap_or_else(|_| Self {
            _watcher: None,
            changes: watch::channel(()).1,
            next_poll: Instant::now() + FALLBACK_POLL,
        })
    }

    /// Forgets the changes so far. Call this just before reading the board, which covers them.
    pub fn mark_seen(&mut self) {
        self.changes.mark_unchanged();
    }

    /// Returns when the board may have changed since the last call.
    pub async fn changed(&mut self) {
        let until_poll = self.next_poll.saturating_duration_since(Instant::now());
        self.changed_within(until_poll).await;
        self.next_poll = Instant::now() + FALLBACK_POLL;
    }

    /// Returns when the board or a log may have changed since the last call.
    pub async fn changed_or(&mut self, log: &mut LogWatch) -> Changed {
        tokio::select! {
            () = self.changed() => Changed::Board,
            () = log.changed() => Changed::Log,
        }
    }

    /// Returns when the board may have changed since the last call, and after `limit` at most.
    pub async fn changed_within(&mut self, limit: Duration) {
        wait_for_change(&mut self.changes, limit).await;
    }
}

/// Watches any number of logs with one of the system's watchers, which are scarce.
#[derive(Clone, Default)]
pub struct LogWatcher {
    watched: Arc<Mutex<WatchedLogs>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct WatchedLogs {
    /// It has a thread, so it exists only while some log is followed.
    watcher: Option<RecommendedWatcher>,
    followers: HashMap<PathBuf, usize>,
}

/// One reader's interest in one log.
pub struct LogWatch {
    owner: LogWatcher,
    path: PathBuf,
    is_watched: bool,
    changes: watch::Receiver<()>,
}

impl LogWatcher {
    /// The log need not exist yet.
    pub fn follow(&self, path: &Path) -> LogWatch {
        LogWatch {
            owner: self.clone(),
            path: path.to_owned(),
            is_watched: false,
            changes: self.changes.subscribe(),
        }
    }

    fn add(&self, path: &Path) -> notify::Result<()> {
        let mut watched = self.watched.lock();
        if !watched.followers.contains_key(path) {
            let watcher = match &mut watched.watcher {
                Some(watcher) => watcher,
                none => none.insert(watcher(self.changes.clone())?),
            };
            watcher.watch(path, RecursiveMode::NonRecursive)?;
        }
        *watched.followers.entry(path.to_owned()).or_default() += 1;
        Ok(())
    }

    fn remove(&self, path: &Path) {
        let mut watched = self.watched.lock();
        let Some(followers) = watched.followers.get_mut(path) else {
            return;
        };
        *followers -= 1;
        if *followers > 0 {
            return;
        }
        watched.followers.remove(path);
        if watched.followers.is_empty() {
            watched.watcher = None;
        } else if let Some(watcher) = &mut watched.watcher {
            // This fails only if the log has been deleted, and that has ended the watch already.
            let _ = watcher.unwatch(path);
        }
    }
}

impl LogWatch {
    /// Returns when the log may have grown since the last call.
    pub async fn changed(&mut self) {
        if self.is_watched {
            wait_for_change(&mut self.changes, FALLBACK_POLL).await;
        } else if self.path.exists() && self.owner.add(&self.path).is_ok() {
            // What was written before the watch began has made no event, so this returns at once.
            self.is_watched = true;
        } else {
            sleep(UNWATCHED_LOG_POLL).await;
        }
    }
}

impl Drop for LogWatch {
    fn drop(&mut self) {
        if self.is_watched {
            self.owner.remove(&self.path);
        }
    }
}

/// Reads are ignored, or a reader would wake itself for ever. Events are not filtered by name,
/// because git can move a ref with no event that names it.
fn watcher(changes: watch::Sender<()>) -> notify::Result<RecommendedWatcher> {
    notify::recommended_watcher(move |event: notify::Result<Event>| {
        let is_read = event.is_ok_and(|event| event.kind.is_access());
        if !is_read {
            changes.send_replace(());
        }
    })
}

async fn wait_for_change(changes: &mut watch::Receiver<()>, limit: Duration) {
    let change = async {
        if changes.changed().await.is_err() {
            // There is no watcher, so only the time limit ends the wait.
            std::future::pending::<()>().await;
        }
    };
    let _ = timeout(limit, change).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_to_a_log_is_an_event_for_as_long_as_anyone_follows_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("1.jsonl");
        let watcher = LogWatcher::default();
        let mut first = watcher.follow(&path);
        let mut second = watcher.follow(&path);
        first.changed().await;
        assert!(!first.is_watched, "the log does not exist yet");

        std::fs::write(&path, "one\n").unwrap();
        first.changed().await;
        second.changed().await;
        drop(first);
        second.changes.mark_unchanged();
        std::fs::write(&path, "one\ntwo\n").unwrap();
        let event = timeout(Duration::from_secs(60), second.changes.changed()).await;
        assert!(event.is_ok());

        drop(second);
        assert!(watcher.watched.lock().watcher.is_none());
    }
}
