//! The one HTTP client, and what every API that agentlab calls has in common.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// Why a call to somebody's API came to nothing.
#[derive(Debug)]
pub struct DeliveryError {
    pub cause: String,
    /// How long the other side asks to be left alone.
    pub wait: Option<Duration>,
    /// It is about this call, so that others may still succeed.
    pub is_particular: bool,
}

impl DeliveryError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            wait: None,
            is_particular: false,
        }
    }

    pub fn of(status: StatusCode, headers: &HeaderMap, words: &str) -> Self {
        let wait = number(headers, RETRY_AFTER.as_str())
            .map(|seconds| Duration::from_secs(seconds.min(86_400)));
        let cause = format!(
            "it answers {status}: {}",
            crate::base::text::short(words, 200)
        )
        .trim_end_matches([':', ' '])
        .into();
        Self {
            cause,
            wait,
            is_particular: matches!(status.as_u16(), 400 | 404 | 405 | 409 | 412 | 413 | 422),
        }
    }
}

impl From<reqwest::Error> for DeliveryError {
    /// Without the URL, which may hold a token.
    fn from(error: reqwest::Error) -> Self {
        Self::new(
            anyhow::Error::from(error.without_url())
                .root_cause()
                .to_string(),
        )
    }
}

impl From<anyhow::Error> for DeliveryError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(crate::base::problem::one_line(&error))
    }
}

pub fn client() -> Result<&'static reqwest::Client> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        // A redirect would take a credential to another host.
        reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(20))
            .build()
    });
    CLIENT.as_ref().map_err(|error| anyhow::anyhow!("{error}"))
}

pub fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

/// To be finalized for a signature, or verified against one in constant time.
pub fn mac(secret: &str, message: &[u8]) -> Hmac<sha2::Sha256> {
    Hmac::new_from_slice(secret.trim().as_bytes())
        .expect("any length will do")
        .chain_update(message)
}
