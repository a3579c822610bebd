//! Values that only the config has, each checked as it is read.

use super::grants::Url;
use super::layout;
use super::names::{RepoPath, Variable};
use super::values::{Span, from_text};

const VERSION: u32 = 1;

from_text!(Version, TaskFolder, BaseUrl, Mount, User);

/// How the daemon keeps up with a remote. The remote itself is named in the machine's own pin, not
/// here.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Remote {
    /// How often it fetches. Default: `30s`.
    pub poll: Span,
    /// How long a daemon may be silent before a standby takes over. Default: `2m`.
    pub lease: Span,
    /// The name of the secret that signs the forge's webhook.
    pub webhook_secret: Option<Variable>,
}

impl Default for Remote {
    fn default() -> Self {
        Self {
            poll: Span(std::time::Duration::from_secs(30)),
            lease: Span(std::time::Duration::from_secs(120)),
            webhook_secret: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Version;

impl std::str::FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<f64>() {
            Ok(version) if version == f64::from(VERSION) => Ok(Self),
            _ => Err(format!(
                "this agentlab reads config version {VERSION}, not {text}; \
                 a later one needs a later agentlab"
            )),
        }
    }
}

#[derive(Debug, Clone)]
pub struct TaskFolder(pub RepoPath);

impl std::str::FromStr for TaskFolder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path: RepoPath = text.parse()?;
        let reserved = [
            layout::PLANS,
            layout::HANDOFFS,
            layout::RULES,
            layout::SKILLS,
        ];
        let folded = layout::fold(&path);
        let is_reserved = reserved
            .iter()
            .any(|folder| layout::is_within(&folded, folder));
        if path.is_empty() || layout::is_protected(&path) || is_reserved {
            return Err(format!(
                "`{text}` cannot be a task folder, whose files change without approval; \
                 give tasks their own"
            ));
        }
        if path.contains(['*', ',']) {
            return Err(format!(
                "`{text}` is not one folder; write a list such as [tasks, backlog/tasks]"
            ));
        }
        Ok(Self(path))
    }
}

/// A server's address, without the `/v1` that some vendors' documents include and others leave out.
#[derive(Debug, Clone)]
pub struct BaseUrl(pub String);

impl std::str::FromStr for BaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Url(url) = text.parse()?;
        Ok(Self(
            url.trim_end_matches('/')
                .trim_end_matches("/v1beta")
                .trim_end_matches("/v1")
                .into(),
        ))
    }
}

/// `HOST:CONTAINER`, with `:ro` to make it read-only.
#[derive(Debug, Clone)]
pub struct Mount {
    pub host: String,
    pub container: String,
    pub read_only: bool,
}

impl std::str::FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "`{text}` is not a mount; write two absolute paths, as /on/host:/in/container[:ro]"
            )
        };
        let (host, rest) = text.split_once(':').ok_or_else(invalid)?;
        let (container, mode) = rest.split_once(':').unwrap_or((rest, "rw"));
        let are_absolute = host.starts_with('/') && container.starts_with('/');
        if !are_absolute || !matches!(mode, "ro" | "rw") {
            return Err(invalid());
        }
        Ok(Self {
            host: host.into(),
            container: container.into(),
            read_only: mode == "ro",
        })
    }
}

/// `UID` or `UID:GID`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl std::str::FromStr for User {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        match (uid.parse(), gid.parse()) {
            (Ok(uid), Ok(gid)) => Ok(Self { uid, gid }),
            _ => Err(format!(
                "`{text}` is not a user; write numbers, as \"1000:1000\""
            )),
        }
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.uid, self.gid)
    }
}
