//! When to call a channel or the forge again after a failure. The same error is logged only once.

use jiff::{SignedDuration, Timestamp};
use tracing::{info, warn};

use crate::base::http::DeliveryError;
use crate::base::retry::RetryPolicy;

#[derive(Default)]
pub struct DeliveryBackoff {
    /// A call is in progress.
    pub is_busy: bool,
    /// It is set from a failure until the next success.
    pub retry_at: Option<Timestamp>,
    /// How many calls in a row have failed.
    failures: u32,
    last_error: Option<String>,
}

impl DeliveryBackoff {
    pub fn may_try(&self, now: Timestamp) -> bool {
        !self.is_busy && self.retry_at.is_none_or(|time| time <= now)
    }

    /// The last failure, until it is time to try again.
    pub fn cause_of_wait(&self, now: Timestamp) -> Option<&str> {
        if self.may_try(now) {
            return None;
        }
        self.last_error.as_deref()
    }

    /// A call that is in progress needs no timer, since its end wakes the loop.
    pub fn wakes_at(&self) -> Option<Timestamp> {
        if self.is_busy { None } else { self.retry_at }
    }

    /// `subject` names what was called, for the log.
    pub fn finish(&mut self, subject: &str, result: Result<(), DeliveryError>, now: Timestamp) {
        let Err(error) = result else {
            if self.last_error.is_some() {
                info!("{subject} works again");
            }
            *self = Self::default();
            return;
        };
        if self.last_error.as_ref() != Some(&error.cause) {
            warn!("{subject}: {}; it is tried again", error.cause);
        }
        self.is_busy = false;
        self.failures += 1;
        let requested_wait = SignedDuration::try_from(error.wait.unwrap_or_default());
        let requested_time = now + requested_wait.unwrap_or_default();
        let next_try = RetryPolicy::NETWORK.next_try(self.failures, now);
        self.retry_at = Some(next_try.max(requested_time));
        self.last_error = Some(error.cause);
    }
}
