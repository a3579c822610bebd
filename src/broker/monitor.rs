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

/// How long an agent that has asked a question has to stop by itself.
const STOP_AFTER_QUESTION: Duration = Duration::from_secs(60);

/// How many different things are listed for each way, allowed or denied. Further ones are counted
/// together, and the log has each.
const MAX_LISTED: usize = 25;
const MAX_WANTED_GRANTS: usize = 5;

pub struct RunMonitor {
    pub log: Log,
    observations: Mutex<RunObservations>,
    /// When the run must stop.
    deadline: watch::Sender<Option<Instant>>,
    last_sign_of_life: Mutex<Instant>,
    waiting: Mutex<Waiting>,
}

/// The run's waits for its provider.
struct Waiting {
    /// The end of the latest one.
    until: Instant,
    /// Time in which several calls wait counts once.
    total: Duration,
}

#[derive(Default)]
pub struct RunObservations {
    pub cutoff: Option<Cutoff>,
    /// The provider's refusal of the last model call, if that has not stopped the run by itself.
    pub last_refusal: Option<Cutoff>,
    /// Some model has sent a whole reply.
    pub has_an_answer: bool,
    pub question: Option<String>,
    pub proposals: Vec<Proposed>,
    pub reach: Vec<Reach>,
    /// What would have allowed the hosts that were denied.
    pub wanted_egress: Vec<Grant>,
    /// Why the last model call failed, if it did. It explains a failure better than a CLI's own
    /// words.
    pub trouble: Option<String>,
    /// The provider has refused a request as wrong, which asking again will not change.
    pub is_trouble_lasting: bool,
}

/// Why a run can have no more model calls.
#[derive(Debug, Clone)]
pub enum Cutoff {
    Budget(Spent),
    Provider(Refusal, String),
    /// The agent's own program cannot work as it is set up. Its provider is not to blame.
    Agent(String),
}

impl RunMonitor {
    pub fn new(log: Log) -> Self {
        Self {
            log,
            observations: Mutex::default(),
            deadline: watch::Sender::new(None),
            last_sign_of_life: Instant::now().into(),
            waiting: Mutex::new(Waiting {
                until: Instant::now(),
                total: Duration::ZERO,
            }),
        }
    }

    pub fn taken(&self) -> MutexGuard<'_, RunObservations> {
        self.observations.lock()
    }

    /// Stops the run now. Left to itself, a CLI would retry for minutes.
    pub fn cut_off(&self, cutoff: Cutoff) {
        self.taken().cutoff.get_or_insert(cutoff);
        self.deadline.send_replace(Some(Instant::now()));
    }

    /// Whether a budget or the provider has kept the run from its model.
    pub fn is_refused(&self) -> bool {
        let observations = self.taken();
        observations.cutoff.is_some() || observations.last_refusal.is_some()
    }

    pub(super) fn cutoff(&self) -> Option<Cutoff> {
        self.taken().cutoff.clone()
    }

    /// Records the run's question, and gives the run a little time to stop.
    pub(super) fn set_question(&self, question: String) {
        self.taken().question = Some(question);
        self.deadline.send_modify(|deadline| {
            if deadline.is_none() {
                *deadline = Some(Instant::now() + STOP_AFTER_QUESTION);
            }
        });
    }

    /// Records why the latest model call has failed, or would have if the run ended now.
    pub(super) fn set_failure(&self, cause: String) {
        self.replace_failure(Some(cause), false);
    }

    /// As [`Self::set_failure`], for a request that would fail in the same way again.
    pub(super) fn set_lasting_failure(&self, cause: String) {
        self.replace_failure(Some(cause), true);
        self.clear_refusal();
    }

    /// Records a refusal that the run may yet get past.
    pub(super) fn set_refusal(&self, refusal: Cutoff) {
        self.set_failure(refusal.to_string());
        self.taken().last_refusal = Some(refusal);
    }

    fn clear_refusal(&self) {
        self.taken().last_refusal = None;
    }

    pub(super) fn note_answer(&self) {
        self.taken().has_an_answer = true;
        self.clear_refusal();
    }

    pub(super) fn clear_failure(&self) {
        self.replace_failure(None, false);
    }

    fn replace_failure(&self, cause: Option<String>, is_lasting: bool) {
        let mut observations = self.taken();
        observations.trouble = cause;
        observations.is_trouble_lasting = is_lasting;
    }

    /// Records something that the run asked for and got.
    pub(super) fn record_allowed(&self, way: Way, what: &str) {
        let what = text::short(&self.log.mask.apply(what), 160);
        if self.taken().count_reach(way, &what, true) {
            self.log.write(Kind::Tool, format!("{way}: {what}"));
        }
    }

    /// Records something that the run asked for and was denied.
    pub(super) fn record_denied(&self, way: Way, what: &str, why: &str) {
        let what = text::short(&self.log.mask.apply(what), 160);
        let is_new = self.taken().count_reach(way, &what, false);
        if is_new || way == Way::Guard {
            self.log
                .write(Kind::Error, format!("{way}: denied {what}: {why}"));
        }
    }

    /// Records a grant that would have allowed something that was denied.
    pub(super) fn record_wanted(&self, grant: Grant) {
        let wanted = &mut self.taken().wanted_egress;
        if !wanted.contains(&grant) && wanted.len() < MAX_WANTED_GRANTS {
            wanted.push(grant);
        }
    }

    /// Records that the run is not stalled.
    pub fn alive(&self) {
        self.alive_until(Instant::now());
    }

    /// Records that the run has to wait for its provider until then.
    pub(super) fn wait_until(&self, resume_at: Instant) {
        self.alive_until(resume_at);
        let mut waiting = self.waiting.lock();
        let counted_until = waiting.until.max(Instant::now());
        waiting.total += resume_at.saturating_duration_since(counted_until);
        waiting.until = resume_at.max(counted_until);
    }

    fn alive_until(&self, time: Instant) {
        let mut last_sign = self.last_sign_of_life.lock();
        *last_sign = time.max(*last_sign);
    }

    /// Returns once the run has been cut off, or has had its time to stop after a question.
    pub async fn over(&self) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let due = *deadline.borrow_and_update();
            let Some(due) = due else {
                // The sender is in `self`, so this cannot fail.
                let _ = deadline.changed().await;
                continue;
            };
            if tokio::time::timeout_at(due, deadline.changed())
                .await
                .is_err()
            {
                return;
            }
        }
    }

    /// Returns after this long, not counting the waits for the provider. Those can at most double it.
    pub async fn worked_for(&self, limit: Duration) {
        let start = Instant::now();
        loop {
            let waited = self.waiting.lock().total;
            let due = start + limit + waited.min(limit);
            if due <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(due).await;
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

impl RunObservations {
    /// Counts one more time that the run asked for `what`. Returns whether it was not yet listed.
    fn count_reach(&mut self, way: Way, what: &str, is_allowed: bool) -> bool {
        let is_alike = |known: &Reach| known.way == way && known.is_allowed == is_allowed;
        let position_of = |what: &str| {
            let mut listed = self.reach.iter();
            listed.position(|known| is_alike(known) && known.what == what)
        };
        let is_new = position_of(what).is_none();
        let is_full = self.reach.iter().filter(|known| is_alike(known)).count() >= MAX_LISTED;
        let what = if is_new && is_full { "others" } else { what };
        match position_of(what) {
            Some(index) => self.reach[index].times += 1,
            None => self.reach.push(Reach {
                way,
                what: what.into(),
                is_allowed,
                times: 1,
            }),
        }
        is_new
    }
}

impl std::fmt::Display for Cutoff {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Budget(spent) => spent.fmt(formatter),
            Self::Provider(_, cause) | Self::Agent(cause) => cause.fmt(formatter),
        }
    }
}
