//! What the broker does about a provider's error: it waits, stops the run, or keeps the cause.

use std::time::Duration;

use tokio::time::Instant;

use super::Models;
use super::waits::WaitRequest;
use crate::base::{clock, text};
use crate::broker::monitor::{Cutoff, RunMonitor};
use crate::broker::refusals::{ErrorKind, ProviderError, Refusal};
use crate::model::values::Span;

/// Gemini says which quota it means only after 250 characters that are always the same.
const MAX_QUOTED_CHARS: usize = 450;

/// A provider's error in a run.
pub struct FailedCall<'a> {
    pub models: &'a Models,
    pub monitor: &'a RunMonitor,
    pub error: ProviderError<'a>,
}

impl FailedCall<'_> {
    /// Whether it is a limit or an overload.
    pub fn may_pass_soon(&self) -> bool {
        match self.error.kind(clock::now()) {
            ErrorKind::Refused(refusal) => refusal.may_pass_soon(),
            _ => false,
        }
    }

    /// Whether the call was for another model than the agent's own, and that one is answering.
    fn is_for_a_side_job(&self) -> bool {
        let Some(own_model) = &self.models.own_model else {
            return false;
        };
        // A CLI may add a date to the name.
        !self.error.model.contains(own_model) && self.models.waits.any_has_answered(own_model)
    }

    /// If the error is worth waiting out, makes the model's next call wait and returns the refusal.
    pub fn schedule_retry(&self) -> Option<Refusal> {
        let ErrorKind::Refused(refusal) = self.error.kind(clock::now()) else {
            return None;
        };
        if !refusal.may_pass_soon() {
            return None;
        }
        let request = WaitRequest {
            asked: time_to_reset(refusal),
            max_wait: self.models.provider.max_wait,
            is_in_stream: self.error.status.is_success(),
        };
        let now = Instant::now();
        let waits = &self.models.waits;
        let resume_at = waits.schedule(self.error.model, &request, now)?;

        let seconds = (resume_at - now).as_secs_f64().ceil();
        let wait = Span(Duration::from_secs_f64(seconds));
        let cause = self.describe_refusal(refusal);
        self.monitor.log.note(format!("waiting {wait}: {cause}"));
        self.monitor.wait_until(resume_at);
        self.monitor.set_refusal(self.cutoff(refusal));
        Some(refusal)
    }

    /// For an error that is not waited out. A clear refusal stops the run. Any other error is kept,
    /// to explain the run if it fails.
    pub fn report(&self) {
        let monitor = self.monitor;
        let has_answered = self.models.waits.has_answered(self.error.model);
        match self.error.kind(clock::now()) {
            // A CLI may do without a model that it wanted only for a side job.
            ErrorKind::Refused(refusal)
                if refusal.is_of_one_model() && self.is_for_a_side_job() =>
            {
                monitor.set_failure(self.describe_refusal(refusal));
            }
            ErrorKind::Refused(Refusal::Model) => monitor.set_refusal(self.cutoff(Refusal::Model)),
            ErrorKind::Refused(refusal) => monitor.cut_off(self.cutoff(refusal)),
            ErrorKind::Suspected(refusal) if !has_answered => {
                monitor.set_refusal(self.cutoff(refusal));
            }
            ErrorKind::ServerError if !has_answered && !self.is_for_a_side_job() => {
                monitor.set_refusal(Cutoff::Provider(Refusal::ServerError, self.describe()));
            }
            // If a suspected refusal is real, then the task's retry meets it with its first call.
            ErrorKind::Suspected(_) | ErrorKind::ServerError | ErrorKind::Other => {
                monitor.set_failure(self.describe());
            }
            ErrorKind::BadRequest => monitor.set_lasting_failure(self.describe()),
        }
    }

    /// A short limit ends a run only if waiting has not helped, so its reset is not believed.
    fn cutoff(&self, refusal: Refusal) -> Cutoff {
        let cause = self.describe_refusal(refusal);
        if time_to_reset(refusal) <= self.models.provider.max_wait {
            return Cutoff::Provider(refusal.without_reset(), cause);
        }
        Cutoff::Provider(refusal, cause)
    }

    fn describe_refusal(&self, refusal: Refusal) -> String {
        let provider = &self.models.provider;
        let name = &provider.name;
        let model = self.quote(self.error.model);
        let words = match self.error.message() {
            "" if refusal.may_pass_soon() => String::new(),
            "" => format!(" ({})", self.error.status),
            message => format!(" ({})", self.quote(message)),
        };
        let fix = "mend the config, or mend the account and run `agentlab resume`";
        match (refusal, &provider.key) {
            (Refusal::Limit(_), _) => format!("{name}'s usage limit is reached{words}"),
            (Refusal::ModelLimit(_), _) => {
                format!("{name}'s usage limit for {model} is reached{words}")
            }
            (Refusal::Overload(_), _) => format!("{name} is overloaded{words}"),
            (Refusal::Unreachable | Refusal::ServerError, _) => self.describe(),
            (Refusal::NoCredit, _) => {
                format!("the {name} account is out of credit or over its quota{words}")
            }
            (Refusal::Key, Some(key)) => format!(
                "{name} refused the key in {key}{words}; `agentlab secret set {key}` replaces it"
            ),
            (Refusal::Key, None) if provider.secrets().next().is_none() => {
                format!("{name} wants a key, and its config names none{words}")
            }
            (Refusal::Key | Refusal::Account, _) => {
                format!("{name} refuses this account's calls{words}; {fix}")
            }
            (Refusal::Model, _) => {
                format!("{name} does not serve {model} to this account{words}; {fix}")
            }
        }
    }

    pub fn describe(&self) -> String {
        let name = &self.models.provider.name;
        let words = match self.error.message() {
            "" => "no reason given".into(),
            message => self.quote(message),
        };
        if self.error.status.is_success() {
            format!("{name} answered with an error ({words})")
        } else {
            format!("{name} answered {} ({words})", self.error.status.as_u16())
        }
    }

    fn quote(&self, words: &str) -> String {
        text::short(&self.monitor.log.mask.apply(words), MAX_QUOTED_CHARS)
    }
}

/// It is zero if the refusal names no reset, or one that has passed.
fn time_to_reset(refusal: Refusal) -> Duration {
    let Some(reset) = refusal.reset() else {
        return Duration::ZERO;
    };
    Duration::try_from(clock::now().duration_until(reset)).unwrap_or_default()
}
