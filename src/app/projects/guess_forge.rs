//! Works out a new project's `forge` from its URL.

use std::time::Duration;

use reqwest::header::USER_AGENT;
use reqwest::{Response, Url};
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
    reviewers: Vec<String>,
}

/// What a person has said of the project and its forge. The rest is worked out.
pub struct ForgeChoices {
    pub project: Name,
    pub client: Option<Name>,
    pub kind: Option<ForgeKind>,
    pub secret: Option<Variable>,
    pub reviewers: Vec<String>,
}

/// A git URL, as the address of a page on its forge.
struct RepoPage {
    /// The scheme, the host and the port. An SSH host is taken to serve HTTPS.
    origin: Url,
    folders: Vec<String>,
    is_from_ssh: bool,
}

impl ForgeEntry {
    pub(super) fn yaml(&self) -> String {
        let mut keys = format!(
            "kind: {}, url: {}, repo: {}, secret: {}",
            self.kind,
            json!(self.front_page),
            json!(self.repo.0),
            self.secret
        );
        if !self.reviewers.is_empty() {
            keys += &format!(", reviewers: {}", json!(self.reviewers));
        }
        format!("{{{keys}}}")
    }

    /// Goes by a forge on the same host in the config, then by the host's name, and last asks the
    /// host. `None` if it seems to be no forge.
    pub async fn guess(config: &Config, url: &GitUrl, choices: ForgeChoices) -> Option<Self> {
        let page = RepoPage::of(url)?;
        let known = config.forges().find(|forge| page.is_on(forge));
        let kind = choices.kind.or(known.map(|forge| forge.kind));
        let kind = match kind.or(page.well_known_kind()) {
            Some(kind) => kind,
            None => probe(&page).await?,
        };
        let front_page = match known {
            Some(forge) => forge.front_page().to_owned(),
            None => page.front_page(kind),
        };
        let secret = match &choices.secret {
            Some(secret) => secret.clone(),
            None => choose_secret(config, &page, &choices)?,
        };
        Some(Self {
            kind,
            repo: page.repo(&front_page)?,
            front_page,
            secret,
            reviewers: choices.reviewers,
        })
    }
}

impl RepoPage {
    fn of(url: &GitUrl) -> Option<Self> {
        let address = if url.0.contains("://") {
            Url::parse(&url.0).ok()?
        } else {
            let (host, path) = url.0.split_once(':')?;
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
        };
        let origin = match (address.scheme(), address.host_str()?) {
            ("http" | "https", _) => address.origin().ascii_serialization(),
            ("ssh", "ssh.github.com") => "https://github.com".into(),
            ("ssh", "altssh.gitlab.com") => "https://gitlab.com".into(),
            ("ssh", host) => format!("https://{host}"),
            _ => return None,
        };
        let folders = address.path().trim_matches('/').split('/');
        let page = Self {
            origin: Url::parse(&origin).ok()?,
            folders: folders.map(str::to_owned).collect(),
            is_from_ssh: address.scheme() == "ssh",
        };
        (page.folders.len() >= 2).then_some(page)
    }

    fn is_on(&self, forge: &Forge) -> bool {
        let Ok(known) = Url::parse(forge.front_page()) else {
            return false;
        };
        if self.is_from_ssh {
            return known.host() == self.origin.host();
        }
        known.origin() == self.origin.origin() && self.repo(forge.front_page()).is_some()
    }

    fn well_known_kind(&self) -> Option<ForgeKind> {
        match self.origin.host_str()? {
            "github.com" => Some(ForgeKind::GitHub),
            "gitlab.com" => Some(ForgeKind::GitLab),
            "codeberg.org" => Some(ForgeKind::Forgejo),
            host if host.ends_with(".ghe.com") => Some(ForgeKind::GitHub),
            _ => None,
        }
    }

    /// Folders before `OWNER/NAME` are subgroups on GitLab, and elsewhere the forge's own path.
    fn front_page(&self, kind: ForgeKind) -> String {
        let mut front_page = self.origin.clone();
        if kind != ForgeKind::GitLab {
            front_page.set_path(&self.folders[..self.folders.len() - 2].join("/"));
        }
        front_page.as_str().trim_end_matches('/').into()
    }

    /// `None` if the page is not under that front page. An SSH address has no front page's path.
    fn repo(&self, front_page: &str) -> Option<Slug> {
        let path = format!("/{}", self.folders.join("/"));
        let front_page = Url::parse(front_page).ok()?;
        let prefix = format!("{}/", front_page.path().trim_end_matches('/'));
        match path.strip_prefix(&prefix) {
            Some(repo) => repo.parse().ok(),
            None if self.is_from_ssh => path.parse().ok(),
            None => None,
        }
    }
}

/// The secret that the same client, or else the control repo, has on that forge. Otherwise a name
/// that the config does not use, since a secret for anything else must not be sent there.
fn choose_secret(config: &Config, page: &RepoPage, choices: &ForgeChoices) -> Option<Variable> {
    let mut forges = Vec::new();
    for project in config.projects.values() {
        if project.value.client == choices.client {
            forges.extend(&project.value.forge);
        }
    }
    forges.extend(config.forge.iter().map(|forge| &forge.value));
    if let Some(forge) = forges.into_iter().find(|forge| page.is_on(forge)) {
        return Some(forge.secret.clone());
    }

    let owner = choices.client.as_ref().unwrap_or(&choices.project);
    let mut stem = format!("{}_TOKEN", owner.to_uppercase().replace('-', "_"));
    if stem.starts_with(|first: char| first.is_ascii_digit()) {
        stem.insert(0, '_');
    }
    let in_use = config.all_secrets();
    let mut name: Variable = stem.parse().ok()?;
    let mut number = 1;
    while in_use.contains(&name) {
        number += 1;
        name = format!("{stem}_{number}").parse().ok()?;
    }
    Some(name)
}

/// Asks the host what it is, with no credential.
async fn probe(page: &RepoPage) -> Option<ForgeKind> {
    let front_page = page.front_page(ForgeKind::Gitea);
    let reply = body(get(&format!("{front_page}/api/v1/version")).await?).await;
    // Forgejo's version names the Gitea that it is like.
    match reply["version"].as_str() {
        Some(version) if version.contains("+gitea") => return Some(ForgeKind::Forgejo),
        Some(_) => return Some(ForgeKind::Gitea),
        None => {}
    }
    // This is the answer of one that shows nothing to visitors.
    let message = reply["message"].as_str().unwrap_or_default();
    if message.starts_with("Only signed in user") {
        return Some(ForgeKind::Gitea);
    }

    let root = page.front_page(ForgeKind::GitLab);
    let reply = body(get(&format!("{root}/api/v4/version")).await?).await;
    if reply["message"] == "401 Unauthorized" {
        return Some(ForgeKind::GitLab);
    }
    let response = get(&format!("{root}/api/v3/meta")).await?;
    let is_github = response.headers().contains_key("x-github-request-id");
    is_github.then_some(ForgeKind::GitHub)
}

async fn get(url: &str) -> Option<Response> {
    let request = http::client().ok()?.get(url).timeout(PROBE_TIMEOUT);
    // GitHub refuses a request without this.
    let request = request.header(USER_AGENT, "agentlab");
    request.send().await.ok()
}

async fn body(response: Response) -> Value {
    response.json().await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_front_page_and_its_repo() {
        for (url, front_page) in [
            (
                "git@git.example.com:acme/api.git",
                "https://git.example.com",
            ),
            (
                "ssh://git@git.example.com:2222/acme/api",
                "https://git.example.com",
            ),
            (
                "http://me@localhost:3000/acme/api.git",
                "http://localhost:3000",
            ),
            (
                "https://example.com/git/acme/api/",
                "https://example.com/git",
            ),
        ] {
            let page = RepoPage::of(&url.parse().unwrap()).unwrap();
            assert_eq!(page.front_page(ForgeKind::Gitea), front_page);
            assert_eq!(page.repo(front_page).unwrap().0, "acme/api");
        }
        assert!(RepoPage::of(&"/srv/acme/api.git".parse().unwrap()).is_none());
    }
}
