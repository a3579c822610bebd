//! The one HTTP client, and what every API that agentlab calls has in common.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::base::problem::one_line;
use crate::base::text;

/// A service that asks for a longer wait is tried again after this.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(86_400);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a call to another service failed. Unlike a `Problem`, it says when and whether to try again.
#[derive(Debug)]
pub struct DeliveryError {
    pub cause: String,
    /// How long the service asked us to wait.
    pub wait: Option<Duration>,
    /// The service refused only this call, so other calls may still succeed.
    pub is_particular: bool,
    /// No reply came, so the service may have acted on the call all the same.
    pub may_have_arrived: bool,
}

impl DeliveryError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            wait: None,
            is_particular: false,
            may_have_arrived: false,
        }
    }

    /// Describes a response that is not a success. `message` is the service's own explanation.
    pub fn of(status: StatusCode, headers: &HeaderMap, message: &str) -> Self {
        let wait = number(headers, RETRY_AFTER.as_str())
            .map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        let cause = format!("it answers {status}: {}", text::short(message, 200));
        Self {
            cause: cause.trim_end_matches([':', ' ']).to_owned(),
            wait,
            is_particular: matches!(status.as_u16(), 400 | 404 | 405 | 409 | 412 | 413 | 422),
            may_have_arrived: status == StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

impl From<reqwest::Error> for DeliveryError {
    fn from(error: reqwest::Error) -> Self {
        let may_have_arrived = !error.is_connect() && !error.is_builder();
        // The URL may hold a token.
        let error = anyhow::Error::from(error.without_url());
        Self {
            may_have_arrived,
            ..Self::new(error.root_cause().to_string())
        }
    }
}

impl From<anyhow::Error> for DeliveryError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(one_line(&error))
    }
}

pub fn client() -> Result<&'static reqwest::Client> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        // A redirect would take a credential to another host.
        reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
    });
    CLIENT.as_ref().map_err(|error| anyhow::anyhow!("{error}"))
}

/// Reads a header whose value is a whole number.
pub fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

/// Computes a message's HMAC. Finalize it to sign, or verify it to check a signature in constant
/// time.
pub fn mac(secret: &str, message: &[u8]) -> Hmac<sha2::Sha256> {
    Hmac::new_from_slice(secret.trim().as_bytes())
        .expect("HMAC takes a key of any length")
        .chain_update(message)
}
