//! What a running daemon shares with the web server and the chat channels in its process.
//!
//! The loop publishes each board that it has settled. Readers render what they need from the latest
//! one when they are asked, so no request makes the loop wait, and the loop renders nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::app::board::Board;
use crate::app::control_repo::RepoSnapshot;

/// Each approved alert template by its name, with what is wrong with it, if anything is.
pub type TemplateErrors = BTreeMap<String, Option<String>>;

/// A settled board, and what goes with it.
pub struct Published {
    pub board: Arc<Board>,
    pub repo: RepoSnapshot,
    pub at: Instant,
    /// When the remote last took every fetch and push. `None` if there is no remote.
    pub synced_at: Option<Timestamp>,
    pub templates: Arc<TemplateErrors>,
}

#[derive(Default)]
pub struct DaemonFeed {
    latest: watch::Sender<Option<Arc<Published>>>,
    /// Why the loop has not managed to settle a board since the latest.
    error: Mutex<Option<String>>,
    /// A sentence for each task, execution or integration that the loop keeps failing at.
    failures: Mutex<Vec<String>>,
    fetch_request: Notify,
    /// When the loop last began a turn, whatever came of it.
    active_at: Mutex<Option<Instant>>,
}

impl DaemonFeed {
    pub fn publish(&self, published: Published) {
        *self.error.lock() = None;
        self.latest.send_replace(Some(Arc::new(published)));
    }

    /// Tells readers that the latest board may be out of date, and why.
    pub fn publish_error(&self, error: String) {
        *self.error.lock() = Some(error);
        self.latest.send_modify(|_| ());
    }

    pub fn publish_failures(&self, failures: Vec<String>) {
        let mut published = self.failures.lock();
        if *published == failures {
            return;
        }
        *published = failures;
        drop(published);
        self.latest.send_modify(|_| ());
    }

    pub fn note_activity(&self) {
        *self.active_at.lock() = Some(Instant::now());
    }

    /// `None` until the loop has begun.
    pub fn active_at(&self) -> Option<Instant> {
        *self.active_at.lock()
    }

    pub fn failures(&self) -> Vec<String> {
        self.failures.lock().clone()
    }

    /// `None` until the daemon has settled its first board.
    pub fn latest(&self) -> Option<Arc<Published>> {
        self.latest.borrow().clone()
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// The receiver sees a change whenever a board or an error is published.
    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Published>>> {
        self.latest.subscribe()
    }

    /// Asks the daemon to fetch now, because a forge has said that something was pushed.
    pub fn request_fetch(&self) {
        self.fetch_request.notify_one();
    }

    pub async fn fetch_requested(&self) {
        self.fetch_request.notified().await;
    }
}
