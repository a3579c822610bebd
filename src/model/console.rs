//! The config's sections for the console and for chat.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::money::Budget;
use super::names::Name;
use super::values::{Span, from_text};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Console {
    /// Where a browser reaches it, with no path. Default: only `localhost`.
    pub url: Option<Origin>,
    /// Each [running app](../guides/open.md) gets a name under this address's host. Default: only
    /// under `localhost`.
    pub apps: Option<Origin>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Chat {
    /// Any provider. Default: the first of `gemini`, `anthropic` and `openai` whose key is set.
    pub provider: Option<Name>,
    /// Other providers need one. Default: `gemini-3.5-flash`, `claude-sonnet-5` or `gpt-5.4`.
    pub model: Option<String>,
    /// `run` is for one session, and `day` and `month` for all chats.
    pub budget: Budget,
    /// For one block. Default: `10m`.
    pub timeout: Span,
}

/// A scheme, a host and a port, as a browser writes them.
#[derive(Debug, Clone, PartialEq)]
pub struct Origin(reqwest::Url);

from_text!(Origin);

impl Origin {
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The address of a host one level below this one, with the same scheme and port.
    pub fn with_subdomain(&self, label: &str) -> String {
        self.to_string().replacen("://", &format!("://{label}."), 1)
    }

    /// The same scheme and port, at the name `localhost`.
    pub fn at_localhost(&self) -> Self {
        let mut url = self.0.clone();
        url.set_host(Some("localhost"))
            .expect("that is a valid host");
        Self(url)
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self.host(), "localhost" | "127.0.0.1" | "[::1]")
    }

    /// A browser makes and uses passkeys only for a name, and only over TLS unless that name is
    /// `localhost`.
    pub fn takes_passkeys(&self) -> bool {
        self.0
            .domain()
            .is_some_and(|name| self.is_https() || name == "localhost")
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(url) = reqwest::Url::parse(text.trim())
            && matches!(url.scheme(), "http" | "https")
            && url.as_str() == url.origin().ascii_serialization() + "/"
        {
            return Ok(Self(url));
        }
        Err("write the console's address with no path, as https://lab.example.com".into())
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl Default for Chat {
    fn default() -> Self {
        Self {
            provider: None,
            model: None,
            budget: Budget::default(),
            timeout: Span(Duration::from_secs(600)),
        }
    }
}

/// `console.url` alone, from a config whose other keys may be a later version's.
pub fn url_in_config(bytes: &[u8]) -> Result<Option<Origin>, super::Fault> {
    #[derive(serde::Deserialize)]
    struct Config {
        console: Option<Section>,
    }
    #[derive(serde::Deserialize)]
    struct Section {
        url: Option<Origin>,
    }
    let config: Config = super::yaml::parse(&super::decode(bytes)?)?;
    Ok(config.console.and_then(|console| console.url))
}
