//! The config's sections for integrations: a forge, alerts and notification channels.

use std::str::FromStr;

use lettre::message::Mailbox;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::grants::Url;
use super::names::Variable;
use super::values::{List, from_text, impl_keyword};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forge {
    /// `forgejo`, `gitea`, `github` or, for a project, `gitlab`. Required.
    pub kind: ForgeKind,
    /// The forge's front page. Default: github.com or gitlab.com, for those kinds.
    url: Option<Url>,
    /// `OWNER/NAME`, or on GitLab `GROUP/SUBGROUP/NAME`. Required.
    pub repo: Slug,
    /// The name of the variable that holds the token. Required.
    pub secret: Variable,
    /// The logins whose requests for changes start a run. Default: nobody.
    #[serde(default)]
    reviewers: List<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alerts {
    /// The name of the secret that Alertmanager sends as its token. Required.
    pub secret: Variable,
    /// How many tasks alerts may open. Default: `6`.
    #[serde(default = "default_alerts_per_hour")]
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
    /// An approver, as `allowed_signers` names them. It is then told only when their signature is
    /// needed.
    pub approver: Option<String>,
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

/// `OWNER/NAME`. On GitLab the owner may be a subgroup, with slashes of its own.
#[derive(Debug, Clone)]
pub struct Slug(pub String);

#[derive(Debug, Clone)]
pub struct Address(pub Mailbox);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TelegramId(pub i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ForgeKind {
    Forgejo,
    Gitea,
    GitHub,
    GitLab,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum ChannelKind {
    Email,
    Ntfy,
    Slack,
    Telegram,
    Webhook,
}

/// What a notification is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Topic {
    Review,
    Asking,
    Answered,
    Failed,
    Limit,
    Held,
    Execution,
}

impl_keyword!(ForgeKind, ChannelKind, Topic);
from_text!(Slug, Address, TelegramId);

impl Forge {
    pub fn check(&self) -> Result<(), String> {
        let has_default_url = matches!(self.kind, ForgeKind::GitHub | ForgeKind::GitLab);
        if self.url.is_none() && !has_default_url {
            return Err("add `url`, the address of its front page".into());
        }
        let repo = &self.repo.0;
        if self.kind != ForgeKind::GitLab && repo.split('/').count() > 2 {
            return Err(format!(
                "`{repo}` is not a repo's name; write it as OWNER/NAME, since only GitLab has \
                 subgroups"
            ));
        }
        Ok(())
    }

    pub fn check_for_control_repo(&self) -> Result<(), String> {
        if self.kind == ForgeKind::GitLab {
            let cause = "only a project's forge can be `gitlab`; remove `forge`, and review with \
                 `agentlab review` or the console. The control repo's remote can stay on GitLab";
            return Err(cause.into());
        }
        self.check()
    }

    pub fn front_page(&self) -> &str {
        match &self.url {
            Some(Url(url)) => url.trim_end_matches('/'),
            None if self.kind == ForgeKind::GitLab => "https://gitlab.com",
            None => "https://github.com",
        }
    }

    /// The address of the repo in the forge's API.
    pub fn api(&self) -> String {
        let root = self.api_root();
        let repo = &self.repo.0;
        if self.kind == ForgeKind::GitLab {
            format!("{root}/projects/{}", repo.replace('/', "%2F"))
        } else {
            format!("{root}/repos/{repo}")
        }
    }

    pub fn api_root(&self) -> String {
        let url = self.front_page();
        match self.kind {
            ForgeKind::GitHub => match url {
                "https://github.com" | "https://api.github.com" => "https://api.github.com".into(),
                _ => enterprise_api(url.trim_end_matches("/api/v3")),
            },
            ForgeKind::GitLab => format!("{}/api/v4", url.trim_end_matches("/api/v4")),
            ForgeKind::Forgejo | ForgeKind::Gitea => {
                format!("{}/api/v1", url.trim_end_matches("/api/v1"))
            }
        }
    }

    /// Whether this login is one of the `reviewers`.
    pub fn is_reviewer(&self, login: &str) -> bool {
        let mut names = self.reviewers.iter().flat_map(|names| names.split(','));
        names.any(|name| {
            name.trim()
                .trim_start_matches('@')
                .eq_ignore_ascii_case(login)
        })
    }
}

/// GitHub Enterprise Cloud at `NAME.ghe.com` has its API on a host of its own. A server has a path.
fn enterprise_api(front_page: &str) -> String {
    match front_page.strip_prefix("https://") {
        Some(host) if host.ends_with(".ghe.com") && host.starts_with("api.") => front_page.into(),
        Some(host) if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        _ => format!("{front_page}/api/v3"),
    }
}

impl Channel {
    pub fn check(&self) -> Result<(), String> {
        self.check_keys()?;
        match &self.url {
            Some(url) => self.check_url(url),
            None => Ok(()),
        }
    }

    fn check_keys(&self) -> Result<(), String> {
        let given = [
            ("url", self.url.is_some()),
            ("secret", self.secret.is_some()),
            ("username", self.username.is_some()),
            ("from", self.from.is_some()),
            ("to", !self.to.is_empty()),
            ("chat", self.chat.is_some()),
            ("users", !self.users.is_empty()),
        ];
        let (required, optional): (&[&str], &[&str]) = match self.kind {
            ChannelKind::Email if self.username.is_some() || self.secret.is_some() => {
                (&["url", "from", "to", "username", "secret"], &[])
            }
            ChannelKind::Email => (&["url", "from", "to"], &[]),
            ChannelKind::Ntfy => (&["url"], &["secret"]),
            ChannelKind::Slack if self.url.is_some() => {
                return Err("Slack's URL is itself the credential; \
                     put it in a variable, and name that in `secret`"
                    .into());
            }
            ChannelKind::Slack => (&["secret"], &[]),
            ChannelKind::Telegram => (&["secret", "chat"], &["url", "users"]),
            ChannelKind::Webhook => (&["url", "secret"], &[]),
        };
        for (key, is_given) in given {
            let is_required = required.contains(&key);
            if is_required && !is_given {
                return Err(format!("add `{key}`"));
            }
            if is_given && !is_required && !optional.contains(&key) {
                return Err(format!("{} takes no `{key}`", self.kind));
            }
        }
        Ok(())
    }

    fn check_url(&self, text: &str) -> Result<(), String> {
        let url = reqwest::Url::parse(text);
        if self.kind == ChannelKind::Email {
            if url.is_ok_and(|url| is_mail_server(&url)) {
                return Ok(());
            }
            return Err("write `url` as smtps://HOST, or as smtp://HOST:587 for STARTTLS".into());
        }
        if self.kind == ChannelKind::Ntfy && url.is_ok_and(|url| url.path() == "/") {
            return Err("end `url` with the topic".into());
        }
        text.parse::<Url>()?;
        Ok(())
    }

    pub fn wants(&self, topic: Topic) -> bool {
        self.events
            .as_ref()
            .is_none_or(|events| events.contains(&topic))
    }
}

fn is_mail_server(url: &reqwest::Url) -> bool {
    matches!(url.scheme(), "smtp" | "smtps") && url.has_host() && !url.authority().contains('@')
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
        if !slug.contains('/') || !slug.split('/').all(is_name) {
            return Err(format!(
                "`{text}` is not a repo's name; write it as OWNER/NAME"
            ));
        }
        Ok(Self(slug.into()))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "`{text}` is not one email address; \
                 write several as [a@example.com, b@example.com]"
            )
        })
    }
}

impl FromStr for TelegramId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!(
                "`{text}` is not a numeric id; a Telegram name can change hands, \
                 so write the number"
            )
        })
    }
}

fn default_alerts_per_hour() -> u32 {
    6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_enterprise_has_its_api_on_a_host_in_the_cloud_and_under_a_path_on_a_server() {
        for (front_page, api) in [
            ("https://acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://api.acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://git.example.com", "https://git.example.com/api/v3"),
        ] {
            assert_eq!(enterprise_api(front_page), api);
        }
    }
}
