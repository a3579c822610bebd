//! What a provider's error means, and whose fault it is. No I/O.

mod resets;
#[cfg(test)]
mod tests;

use hyper::StatusCode;
use hyper::header::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

pub use self::resets::FURTHEST_RESET;

/// Why a provider will not serve an agent, whatever its task is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// A rate limit or a usage window of the whole account, and its end if the reply gives one.
    Limit(Option<Timestamp>),
    /// Likewise, for one model.
    ModelLimit(Option<Timestamp>),
    /// The provider has no capacity for the model, and may say when to ask again.
    Overload(Option<Timestamp>),
    /// The provider cannot be reached, or drops the connection.
    Unreachable,
    /// The provider's server fails for this model, which has not answered in the run.
    ServerError,
    /// Only paying, raising a cap or a new month ends it.
    NoCredit,
    /// The key is missing or wrong.
    Key,
    /// The account, or the provider's entry in the config, has something else wrong with it.
    Account,
    /// The account cannot use the model at all, or there is no such model.
    Model,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Refused(Refusal),
    /// It is this refusal, unless one odd request has brought it on.
    Suspected(Refusal),
    /// The request is at fault, and would fail in the same way again.
    BadRequest,
    /// The provider's own server has failed, in an outage or over one odd request.
    ServerError,
    /// It may not happen again.
    Other,
}

/// An error as a provider has sent it.
pub struct ProviderError<'a> {
    /// It is 200 for an error that arrives inside a stream.
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The object under the reply's `error` key.
    pub body: &'a Value,
    /// The model that the request named.
    pub model: &'a str,
}

const KEY_CODES: [&str; 3] = ["authentication_error", "invalid_api_key", "API_KEY_INVALID"];
const CREDIT_CODES: [&str; 9] = [
    "billing_error",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
];
const LIMIT_CODES: [&str; 6] = [
    "rate_limit_error",
    "rate_limit_exceeded",
    "too_many_requests",
    "slow_down",
    "usage_limit_reached",
    "RESOURCE_EXHAUSTED",
];
const OVERLOAD_CODES: [&str; 4] = [
    "overloaded_error",
    "server_is_overloaded",
    "service_unavailable_error",
    "UNAVAILABLE",
];
const REQUEST_CODES: [&str; 7] = [
    "context_length_exceeded",
    "invalid_prompt",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
];

// The vendors mark the following errors with nothing but their wording.
const CREDIT_PHRASES: [&str; 6] = [
    "credit balance",
    "api usage limits",
    "spending cap",
    "spend cap",
    "credits are depleted",
    "key limit exceeded",
];
const ACCOUNT_PHRASES: [&str; 2] = ["anthropic-workspace-id", "organization has been disabled"];
const MODEL_PHRASES: [&str; 2] = ["not a valid model", "organization must be verified"];
const MODERATION_PHRASES: [&str; 2] = ["was flagged", "request blocked"];

impl Refusal {
    /// Whether it is a limit or an overload, which may be over within minutes.
    pub fn may_pass_soon(self) -> bool {
        matches!(
            self,
            Self::Limit(_) | Self::ModelLimit(_) | Self::Overload(_)
        )
    }

    pub fn is_of_one_model(self) -> bool {
        matches!(
            self,
            Self::ModelLimit(_) | Self::Overload(_) | Self::ServerError | Self::Model
        )
    }

    /// Whether it should end by itself, and nobody has said when.
    pub fn is_open_ended(self) -> bool {
        self.is_outage() || (self.may_pass_soon() && self.reset().is_none())
    }

    pub fn is_outage(self) -> bool {
        matches!(self, Self::Unreachable | Self::ServerError)
    }

    /// When the provider has said to ask again.
    pub fn reset(self) -> Option<Timestamp> {
        match self {
            Self::Limit(reset) | Self::ModelLimit(reset) | Self::Overload(reset) => reset,
            _ => None,
        }
    }

    pub fn without_reset(self) -> Self {
        match self {
            Self::Limit(_) => Self::Limit(None),
            Self::ModelLimit(_) => Self::ModelLimit(None),
            Self::Overload(_) => Self::Overload(None),
            _ => self,
        }
    }
}

impl ProviderError<'_> {
    pub fn kind(&self, now: Timestamp) -> ErrorKind {
        if self.is_the_requests_fault() {
            return ErrorKind::BadRequest;
        }
        if let Some(refusal) = self.clear_refusal(now) {
            return ErrorKind::Refused(refusal);
        }
        if let Some(refusal) = self.likely_refusal() {
            return ErrorKind::Suspected(refusal);
        }
        match self.code() {
            408 | 409 => ErrorKind::Other,
            400..500 => ErrorKind::BadRequest,
            500..600 => ErrorKind::ServerError,
            _ => ErrorKind::Other,
        }
    }

    /// The vendor's own words. They may hold a secret.
    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// These come with a status that would otherwise put the blame on the account.
    fn is_the_requests_fault(&self) -> bool {
        let is_over_any_minutes_limit = self.starts_with("request too large");
        let is_moderated = self.code() == 403 && self.mentions(&MODERATION_PHRASES);
        is_over_any_minutes_limit || is_moderated || self.has_code(&REQUEST_CODES)
    }

    fn clear_refusal(&self, now: Timestamp) -> Option<Refusal> {
        let code = self.code();
        // OpenRouter answers so while the calls in flight have reserved the credit.
        let is_credit_reserved = code == 402 && self.headers.contains_key("retry-after");
        if code == 401 || self.has_code(&KEY_CODES) {
            Some(Refusal::Key)
        } else if is_credit_reserved {
            Some(Refusal::Limit(resets::reset(self, now)))
        } else if self.is_out_of_credit() {
            Some(Refusal::NoCredit)
        } else if code == 429 || self.has_code(&LIMIT_CODES) {
            Some(self.limit(now))
        } else if matches!(code, 502 | 503 | 529) || self.has_code(&OVERLOAD_CODES) {
            Some(Refusal::Overload(resets::asked_for(self, now)))
        } else {
            None
        }
    }

    fn is_out_of_credit(&self) -> bool {
        if self.code() == 402 || self.has_code(&CREDIT_CODES) {
            return true;
        }
        // A 400 may quote the request. One about the account begins with "You" or "Your".
        let is_about_the_account = match self.code() {
            400 => self.starts_with("you"),
            403 | 429 => true,
            _ => false,
        };
        is_about_the_account && self.mentions(&CREDIT_PHRASES)
    }

    fn limit(&self, now: Timestamp) -> Refusal {
        // This is how Gemini says that a free key does not cover a model.
        if self.mentions(&["limit: 0,", "limit: 0\n"]) || self.message().ends_with("limit: 0") {
            return Refusal::Model;
        }
        let reset = resets::reset(self, now);
        if self.is_about_the_model() {
            Refusal::ModelLimit(reset)
        } else {
            Refusal::Limit(reset)
        }
    }

    fn likely_refusal(&self) -> Option<Refusal> {
        match self.code() {
            400 if self.mentions(&CREDIT_PHRASES) => Some(Refusal::NoCredit),
            400 if self.mentions(&ACCOUNT_PHRASES) => Some(Refusal::Account),
            // Gemini does not serve the account's country, or not without billing.
            400 if self.has_code(&["FAILED_PRECONDITION"]) => Some(Refusal::Account),
            400 if self.mentions(&MODEL_PHRASES) => Some(Refusal::Model),
            400 if self.has_code(&["model_not_found"]) => Some(Refusal::Model),
            403 | 404 if self.is_about_the_model() => Some(Refusal::Model),
            // Azure does not say which deployment it lacks.
            404 if self.has_code(&["DeploymentNotFound"]) => Some(Refusal::Model),
            403..=405 => Some(Refusal::Account),
            _ => None,
        }
    }

    fn is_about_the_model(&self) -> bool {
        let is_named = !self.model.is_empty() && self.message().contains(self.model);
        is_named || self.quota_ids().any(|id| id.contains("PerModel"))
    }

    /// The HTTP status. Inside a stream, Gemini and OpenRouter give it as the error's `code`.
    fn code(&self) -> u64 {
        let status = u64::from(self.status.as_u16());
        if self.status.is_success() {
            return self.body["code"].as_u64().unwrap_or(status);
        }
        status
    }

    /// Each vendor has its own key for the name of an error.
    fn has_code(&self, codes: &[&str]) -> bool {
        let body = self.body;
        let places = [
            &body["type"],
            &body["code"],
            &body["status"],
            &body["details"]["error_code"],
        ];
        let reasons = self.details().map(|detail| &detail["reason"]);
        let mut found = places.into_iter().chain(reasons).filter_map(Value::as_str);
        found.any(|code| codes.contains(&code))
    }

    /// `phrases` are in lower case.
    fn mentions(&self, phrases: &[&str]) -> bool {
        let message = self.message().to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }

    /// `start` is in lower case.
    fn starts_with(&self, start: &str) -> bool {
        self.message().to_lowercase().starts_with(start)
    }

    /// The list that Google's errors have.
    fn details(&self) -> impl Iterator<Item = &Value> {
        self.body["details"].as_array().into_iter().flatten()
    }

    /// The names of the quotas that Gemini says are used up.
    fn quota_ids(&self) -> impl Iterator<Item = &str> {
        self.details()
            .filter_map(|detail| detail["violations"].as_array())
            .flatten()
            .filter_map(|violation| violation["quotaId"].as_str())
    }
}
