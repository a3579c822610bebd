//! What the broker learns of a run, for the daemon to act on.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Refusal;
use crate::repo::records::Proposed;
use crate::store::log::Log;
use crate::store::meter::Spent;

/// How long an agent that has asked a question has to wind up by itself.
const AFTER_ASKING: Duration = Duration::from_secs(60);

pub struct Notes {
    pub log: Log,
    taken: Mutex<Taken>,
    /// When the run must stop.
    deadline: watch::Sender<Option<Instant>>,
    last_sign_of_life: Mutex<Instant>,
}

#[derive(Default)]
pub struct Taken {
    pub cutoff: Option<Cutoff>,
    pub question: Option<String>,
    pub proposals: Vec<Proposed>,
    /// Why the last model call failed, if it did. It explains a failure better than a CLI's own words.
    pub trouble: Option<String>,
    /// The provider has refused a request as wrong, which asking again will not change.
    pub is_trouble_lasting: bool,
}

/// Why a run can have no more model calls.
#[derive(Debug, Clone)]
pub enum Cutoff {
    Budget(Spent),
    Provider(Refusal, String),
}

impl Notes {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            taken: Mutex::default(),
            deadline: watch::Sender::new(None),
            last_sign_of_life: Instant::now().into(),
        }
    }

    pub fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock()
    }

    /// Left to itself, a CLI would retry for minutes.
    pub fn cut_off(&self, cutoff: Cutoff) {
        self.taken().cutoff.get_or_insert(cutoff);
        self.deadline.send_replace(Some(Instant::now()));
    }

    pub fn ask(&self, question: String) {
        self.taken().question = Some(question);
        self.deadline.send_modify(|deadline| _ = deadline.get_or_insert(Instant::now() + AFTER_ASKING));
    }

    pub fn trouble(&self, trouble: Option<String>, is_lasting: bool) {
        let mut taken = self.taken();
        (taken.trouble, taken.is_trouble_lasting) = (trouble, is_lasting);
    }

    pub fn alive(&self) {
        *self.last_sign_of_life.lock() = Instant::now();
    }

    /// Returns once the run has been cut off, or has had its time to wind up.
    pub async fn over(&self) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let due = *deadline.borrow_and_update();
            tokio::select! {
                _ = deadline.changed() => {}
                Some(()) = futures_util::future::OptionFuture::from(due.map(tokio::time::sleep_until)) => return,
            }
        }
    }

    /// Returns once the run has printed nothing, and its model has sent nothing, for this long.
    pub async fn silent_for(&self, limit: Duration) {
        loop {
            let due = *self.last_sign_of_life.lock() + limit;
            if due <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(due).await;
        }
    }
}

impl std::fmt::Display for Cutoff {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Budget(spent) => spent.fmt(formatter),
            Self::Provider(_, cause) => cause.fmt(formatter),
        }
    }
}
