//! Works out a new project's `forge` from its URL.

use std::time::Duration;

use reqwest::Url;
use serde_json::{Value, json};

use crate::base::http;
use crate::model::config::Config;
use crate::model::integrations::{Forge, ForgeKind, Slug};
use crate::model::names::{Name, Variable};
use crate::model::project::GitUrl;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ForgeEntry {
    pub kind: ForgeKind,
    pub front_page: String,
    pub repo: Slug,
    pub secret: Variable,
}

/// What a person has said of the forge. The rest is worked out.
pub struct ForgeChoices {
    pub kind: Option<ForgeKind>,
    pub secret: Option<Variable>,
    /// The client or the project, after which a new secret is named.
    pub owner: Name,
}

impl ForgeEntry {
    pub(super) fn yaml(&self) -> String {
        format!(
            "{{kind: {}, url: {}, repo: {}, secret: {}}}",
            self.kind,
            json!(self.front_page),
            json!(self.repo.0),
            self.secret
        )
    }

    /// Goes by a forge on the same host in the config, then by the host's name, and last asks the
    /// host. `None` if it seems to be no forge.
    pub async fn guess(config: &Config, url: &GitUrl, choices: ForgeChoices) -> Option<Self> {
        let (front_page, repo) = split(url)?;
        let mut entry = Self {
            kind: ForgeKind::GitHub,
            front_page: front_page.as_str().trim_end_matches('/').into(),
            repo,
            secret: new_secret(&choices.owner)?,
        };
        let is_http = url.0.starts_with("http");
        let is_on_same_host = |forge: &&Forge| {
            Url::parse(forge.front_page()).is_ok_and(|known| {
                known.host() == front_page.host() && (!is_http || known.port() == front_page.port())
            })
        };
        let mut kind = choices.kind;
        if let Some(known) = config.forges().find(is_on_same_host) {
            kind = kind.or(Some(known.kind));
            entry.front_page = known.front_page().into();
            entry.secret = known.secret.clone();
        }
        entry.kind = match (kind, front_page.host_str()?) {
            (Some(kind), _) => kind,
            (None, "github.com") => ForgeKind::GitHub,
            (None, _) => probe(&entry.front_page).await?,
        };
        if let Some(secret) = choices.secret {
            entry.secret = secret;
        }
        Some(entry)
    }
}

/// The front page and the repo's name that a URL suggests. An SSH host is taken to serve HTTPS.
fn split(url: &GitUrl) -> Option<(Url, Slug)> {
    let address = if url.0.contains("://") {
        Url::parse(&url.0).ok()?
    } else {
        let (host, path) = url.0.split_once(':')?;
        Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
    };
    let mut front_page = match address.scheme() {
        "http" | "https" => Url::parse(&address.origin().ascii_serialization()).ok()?,
        "ssh" => Url::parse(&format!("https://{}", address.host_str()?)).ok()?,
        _ => return None,
    };
    let parts: Vec<&str> = address.path().trim_matches('/').split('/').collect();
    let (prefix, name) = parts.split_at(parts.len().checked_sub(2)?);
    front_page.set_path(&prefix.join("/"));
    Some((front_page, name.join("/").parse().ok()?))
}

fn new_secret(owner: &Name) -> Option<Variable> {
    let name = format!("{}_TOKEN", owner.to_uppercase().replace('-', "_"));
    name.parse().or_else(|_| format!("_{name}").parse()).ok()
}

/// Gitea and Forgejo tell anybody their version, and Forgejo's names the Gitea that it is like.
async fn probe(front_page: &str) -> Option<ForgeKind> {
    let request = http::client()
        .ok()?
        .get(format!("{front_page}/api/v1/version"));
    let response = request.timeout(PROBE_TIMEOUT).send().await.ok()?;
    let reply: Value = response.json().await.ok()?;
    if reply["version"].as_str()?.contains("+gitea") {
        Some(ForgeKind::Forgejo)
    } else {
        Some(ForgeKind::Gitea)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_front_page_and_its_repo() {
        for (url, front_page) in [
            (
                "git@git.example.com:acme/api.git",
                "https://git.example.com/",
            ),
            (
                "ssh://git@git.example.com:2222/acme/api",
                "https://git.example.com/",
            ),
            (
                "http://me@localhost:3000/acme/api.git",
                "http://localhost:3000/",
            ),
            (
                "https://example.com/git/acme/api/",
                "https://example.com/git",
            ),
        ] {
            let (found, repo) = split(&url.parse().unwrap()).unwrap();
            assert_eq!(found.as_str(), front_page);
            assert_eq!(repo.0, "acme/api");
        }
        assert!(split(&"/srv/acme/api.git".parse().unwrap()).is_none());
    }
}
