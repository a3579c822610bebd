//! What the broker learns of a run, for the daemon to act on.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Refusal;
use crate::base::text;
use crate::model::egress::Grant;
use crate::model::records::{Proposed, Reach, Way};
use crate::model::spend::Spent;
use crate::store::log::{Kind, Log};

/// How long an agent that has asked a question has to wind up by itself.
const AFTER_ASKING: Duration = Duration::from_secs(60);

/// Of each way, allowed or not. Further ones are counted together, and the log has each.
const MAX_LISTED: usize = 25;

pub struct RunMonitor {
    pub log: Log,
    taken: Mutex<RunObservations>,
    /// When the run must stop.
    deadline: watch::Sender<Option<Instant>>,
    last_sign_of_life: Mutex<Instant>,
}

#[derive(Default)]
pub struct RunObservations {
    pub cutoff: Option<Cutoff>,
    pub question: Option<String>,
    pub proposals: Vec<Proposed>,
    pub reach: Vec<Reach>,
    /// What would have allowed the hosts that were denied.
    pub wanted_egress: Vec<Grant>,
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

impl RunMonitor {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            taken: Mutex::default(),
            deadline: watch::Sender::new(None),
            last_sign_of_life: Instant::now().into(),
        }
    }

    pub fn taken(&self) -> MutexGuard<'_, RunObservations> {
        self.taken.lock()
    }

    /// Left to itself, a CLI would retry for minutes.
    pub fn cut_off(&self, cutoff: Cutoff) {
        self.taken().cutoff.get_or_insert(cutoff);
        self.deadline.send_replace(Some(Instant::now()));
    }

    pub fn ask(&self, question: String) {
        self.taken().question = Some(question);
        self.deadline
            .send_modify(|deadline| _ = deadline.get_or_insert(Instant::now() + AFTER_ASKING));
    }

    pub fn trouble(&self, trouble: Option<String>, is_lasting: bool) {
        let mut taken = self.taken();
        (taken.trouble, taken.is_trouble_lasting) = (trouble, is_lasting);
    }

    /// Records something that the run asked for, with why it was denied if it was.
    pub fn reached(&self, way: Way, what: &str, denial: Option<&str>) {
        let (what, is_allowed) = (
            text::short(&self.log.mask.apply(what), 160),
            denial.is_none(),
        );
        let reach = &mut self.taken().reach;
        let is_alike = |known: &Reach| (known.way, known.is_allowed) == (way, is_allowed);
        let is_new = !reach
            .iter()
            .any(|known| is_alike(known) && known.what == what);
        match denial {
            Some(why) if is_new || way == Way::Guard => self
                .log
                .write(Kind::Error, format!("{way}: denied {what}: {why}")),
            None if is_new => self.log.write(Kind::Tool, format!("{way}: {what}")),
            _ => {}
        }
        let is_full = reach.iter().filter(|known| is_alike(known)).count() >= MAX_LISTED;
        let what = if is_new && is_full {
            "others".into()
        } else {
            what
        };
        match reach
            .iter_mut()
            .find(|known| is_alike(known) && known.what == what)
        {
            Some(known) => known.times += 1,
            None => reach.push(Reach {
                way,
                what,
                is_allowed,
                times: 1,
            }),
        }
    }

    pub fn want(&self, grant: Grant) {
        let wanted = &mut self.taken().wanted_egress;
        if !wanted.contains(&grant) && wanted.len() < 5 {
            wanted.push(grant);
        }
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
