//! When to try something outside again, and how to say only once that it is failing.

use jiff::{SignedDuration, Timestamp};
use tracing::{info, warn};

use crate::base::http::DeliveryError;
use crate::base::retry::RetryPolicy;

#[derive(Default)]
pub struct Backoff {
    pub is_busy: bool,
    /// Set from a failure until the next success.
    pub retry_at: Option<Timestamp>,
    failures: u32,
    trouble: Option<String>,
}

impl Backoff {
    pub fn may_try(&self, now: Timestamp) -> bool {
        !self.is_busy && self.retry_at.is_none_or(|at| at <= now)
    }

    pub fn wakes_at(&self) -> Option<Timestamp> {
        self.retry_at.filter(|_| !self.is_busy)
    }

    pub fn done(&mut self, what: &str, result: Result<(), DeliveryError>, now: Timestamp) {
        let Err(DeliveryError { cause, wait, .. }) = result else {
            std::mem::take(self)
                .trouble
                .inspect(|_| info!("{what} works again"));
            return;
        };
        if self.trouble.as_ref() != Some(&cause) {
            warn!("{what}: {cause}; it is tried again");
        }
        let asked = wait
            .and_then(|wait| SignedDuration::try_from(wait).ok())
            .unwrap_or_default();
        let next_try = RetryPolicy::NETWORK.next_try(self.failures + 1, now);
        *self = Self {
            is_busy: false,
            retry_at: Some(next_try.max(now + asked)),
            failures: self.failures + 1,
            trouble: Some(cause),
        };
    }
}
