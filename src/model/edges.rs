//! The config's sections for the world outside: a forge, alerts, channels and other machines' engines.

use std::str::FromStr;

use lettre::message::Mailbox;
use serde::Deserialize;

use super::grants::{Folder, Url};
use super::names::Variable;
use super::values::{List, from_text, keywords};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forge {
    /// `forgejo`, `gitea` or `github`. Required.
    pub kind: ForgeKind,
    /// The forge's front page. Default: github.com, for that kind.
    url: Option<Url>,
    /// `OWNER/NAME`. Required.
    pub repo: Slug,
    /// The name of the variable that holds the token. Required.
    pub secret: Variable,
    /// The logins whose requests for changes start a run. Default: nobody.
    #[serde(default)]
    reviewers: List<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alerts {
    /// The name of the secret that Alertmanager sends as its token. Required.
    pub secret: Variable,
    /// How many tasks alerts may open. Default: `6`.
    #[serde(default = "six")]
    pub per_hour: u32,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    /// `email`, `ntfy`, `slack`, `telegram` or `webhook`. Required.
    pub kind: ChannelKind,
    /// Of the server. Slack's is itself the `secret`.
    pub url: Option<String>,
    /// The name of its credential.
    pub secret: Option<Variable>,
    /// What it is told. Default: everything.
    events: Option<List<Topic>>,
    /// For email.
    pub username: Option<String>,
    /// For email.
    pub from: Option<Address>,
    /// For email.
    #[serde(default)]
    pub to: List<Address>,
    /// For Telegram: the numeric id to write to.
    pub chat: Option<TelegramId>,
    /// For Telegram: the numeric ids whose messages are obeyed.
    #[serde(default)]
    pub users: List<TelegramId>,
}

/// Where an agent's or a target's containers run, if not on this machine's own engine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub address: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub certs: Option<String>,
}

#[derive(Debug, Clone)]
pub struct EngineUrl(String);

/// `OWNER/NAME`.
#[derive(Debug, Clone)]
pub struct Slug(pub String);

#[derive(Debug, Clone)]
pub struct Address(pub Mailbox);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TelegramId(pub i64);

keywords!(ForgeKind { Forgejo = "forgejo", Gitea = "gitea", GitHub = "github" });
keywords!(ChannelKind { Email = "email", Ntfy = "ntfy", Slack = "slack", Telegram = "telegram", Webhook = "webhook" });
keywords!(Topic {
    Review = "review",
    Asking = "asking",
    Answered = "answered",
    Failed = "failed",
    Limit = "limit",
    Held = "held",
    Execution = "execution",
});
from_text!(EngineUrl, Slug, Address, TelegramId);

impl Forge {
    pub fn check(&self) -> Result<(), String> {
        match (self.kind, &self.url) {
            (ForgeKind::GitHub, _) | (_, Some(_)) => Ok(()),
            _ => Err("add `url`, the address of its front page".into()),
        }
    }

    /// Of the repo.
    pub fn api(&self) -> String {
        let root = match (
            self.kind,
            self.url.as_ref().map(|Url(url)| url.trim_end_matches('/')),
        ) {
            (_, None | Some("https://github.com" | "https://api.github.com")) => {
                "https://api.github.com".into()
            }
            (ForgeKind::GitHub, Some(url)) => format!("{}/api/v3", url.trim_end_matches("/api/v3")),
            (_, Some(url)) => format!("{}/api/v1", url.trim_end_matches("/api/v1")),
        };
        format!("{root}/repos/{}", self.repo.0)
    }

    pub fn heeds(&self, login: &str) -> bool {
        let mut names = self.reviewers.iter().flat_map(|names| names.split(','));
        names.any(|name| {
            name.trim()
                .trim_start_matches('@')
                .eq_ignore_ascii_case(login)
        })
    }
}

impl Channel {
    pub fn check(&self) -> Result<(), String> {
        let given = [
            ("url", self.url.is_some()),
            ("secret", self.secret.is_some()),
            ("username", self.username.is_some()),
            ("from", self.from.is_some()),
            ("to", !self.to.is_empty()),
            ("chat", self.chat.is_some()),
            ("users", !self.users.is_empty()),
        ];
        let (needs, takes): (&[&str], &[&str]) = match self.kind {
            ChannelKind::Email if self.username.is_some() || self.secret.is_some() => {
                (&["url", "from", "to", "username", "secret"], &[])
            }
            ChannelKind::Email => (&["url", "from", "to"], &[]),
            ChannelKind::Ntfy => (&["url"], &["secret"]),
            ChannelKind::Slack if self.url.is_some() => {
                return Err(
                    "Slack's URL is itself the credential; put it in a variable, and name that in `secret`"
                        .into(),
                );
            }
            ChannelKind::Slack => (&["secret"], &[]),
            ChannelKind::Telegram => (&["secret", "chat"], &["url", "users"]),
            ChannelKind::Webhook => (&["url", "secret"], &[]),
        };
        for (key, is_given) in given {
            match (is_given, needs.contains(&key)) {
                (false, true) => return Err(format!("add `{key}`")),
                (true, false) if !takes.contains(&key) => {
                    return Err(format!("{} takes no `{key}`", self.kind));
                }
                _ => {}
            }
        }
        let Some(url) = &self.url else { return Ok(()) };
        let parsed = reqwest::Url::parse(url).ok();
        match self.kind {
            ChannelKind::Email => parsed
                .filter(|url| {
                    matches!(url.scheme(), "smtp" | "smtps")
                        && url.has_host()
                        && !url.authority().contains('@')
                })
                .map(drop)
                .ok_or("write `url` as smtps://HOST, or as smtp://HOST:587 for STARTTLS".into()),
            ChannelKind::Ntfy if parsed.is_some_and(|url| url.path() == "/") => {
                Err("end `url` with the topic".into())
            }
            _ => url.parse::<Url>().map(drop),
        }
    }

    pub fn wants(&self, topic: Topic) -> bool {
        self.events
            .as_ref()
            .is_none_or(|events| events.contains(&topic))
    }
}

impl Machine {
    pub fn of(engine: Option<&EngineUrl>, certs: Option<&Folder>) -> Result<Option<Self>, String> {
        match (
            engine.is_some_and(|EngineUrl(url)| url.starts_with("tcp:")),
            certs,
        ) {
            (true, None) => Err(
                "a tcp:// engine needs `certs`, the folder of its ca.pem, cert.pem and key.pem"
                    .into(),
            ),
            (false, Some(_)) => Err("`certs` is for an `engine` at tcp://".into()),
            _ => Ok(engine.map(|EngineUrl(url)| Self {
                address: url.clone(),
                certs: certs.map(|folder| folder.0.clone()),
            })),
        }
    }
}

impl FromStr for EngineUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = reqwest::Url::parse(text.trim()).ok().filter(|url| {
            let is_bare =
                url.password().is_none() && matches!(url.path(), "" | "/") && url.query().is_none();
            is_bare
                && url.has_host()
                && (url.scheme() == "ssh" || url.scheme() == "tcp" && url.port().is_some())
        });
        url.map(|url| Self(url.as_str().trim_end_matches('/').into()))
            .ok_or_else(|| {
                "this is not an engine's address; write ssh://USER@HOST or tcp://HOST:2376".into()
            })
    }
}

impl FromStr for Slug {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let slug = text.trim().trim_matches('/').trim_end_matches(".git");
        let is_name = |name: &str| {
            name.contains(char::is_alphanumeric)
                && name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        match slug.split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) => Ok(Self(slug.into())),
            _ => Err(format!(
                "`{text}` is not a repo's name; write it as OWNER/NAME"
            )),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "`{text}` is not one email address; write several as [a@example.com, b@example.com]"
            )
        })
    }
}

impl FromStr for TelegramId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!("`{text}` is not a numeric id; a Telegram name can change hands, so write the number")
        })
    }
}

fn six() -> u32 {
    6
}
