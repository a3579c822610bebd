//! Another machine's Docker engine, as the config names it.

use std::str::FromStr;

use super::grants::Folder;
use super::values::from_text;

/// Where an agent's or a target's containers run, if not on this machine's own engine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub certs: Option<String>,
}

#[derive(Debug, Clone)]
pub struct EngineUrl(String);

from_text!(EngineUrl);

impl Machine {
    /// `None` is this machine's own engine.
    pub fn of(engine: Option<&EngineUrl>, certs: Option<&Folder>) -> Result<Option<Self>, String> {
        let is_tcp = engine.is_some_and(|EngineUrl(url)| url.starts_with("tcp:"));
        if is_tcp && certs.is_none() {
            return Err(
                "a tcp:// engine needs `certs`, the folder of its ca.pem, cert.pem and key.pem"
                    .into(),
            );
        }
        if !is_tcp && certs.is_some() {
            return Err("`certs` is for an `engine` at tcp://".into());
        }
        Ok(engine.map(|EngineUrl(url)| Self {
            address: url.clone(),
            certs: certs.map(|folder| folder.0.clone()),
        }))
    }
}

impl FromStr for EngineUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match reqwest::Url::parse(text.trim()) {
            Ok(url) if is_engine(&url) => Ok(Self(url.as_str().trim_end_matches('/').into())),
            _ => Err(
                "this is not an engine's address; write ssh://USER@HOST or tcp://HOST:2376".into(),
            ),
        }
    }
}

fn is_engine(url: &reqwest::Url) -> bool {
    let is_bare =
        url.password().is_none() && matches!(url.path(), "" | "/") && url.query().is_none();
    let has_transport = match url.scheme() {
        "ssh" => true,
        "tcp" => url.port().is_some(),
        _ => false,
    };
    is_bare && url.has_host() && has_transport
}
