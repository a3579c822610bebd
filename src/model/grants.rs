//! What the config can open to an agent besides hosts: services, MCP servers and folders. And its
//! guards.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use globset::GlobMatcher;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::names::Variable;
use super::values::{List, Pattern, Span, from_text, impl_keyword};

/// An upstream that the host calls for an agent.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// The agent's path is added to it. Required.
    pub url: Url,
    /// Those that are allowed. Default: `[GET]`.
    #[serde(default = "only_get")]
    pub methods: List<Method>,
    /// Patterns. A path with `..`, `;`, `\` or double encoding is always refused. Default: all.
    pub paths: Option<List<Pattern>>,
    /// The name of a [secret](../guides/secrets.md), which is sent as a bearer token.
    pub secret: Option<Variable>,
    /// Sends it in another header: `X-Api-Key`, or `"Authorization: token"`.
    pub header: Option<Header>,
    /// Sends it as the password of basic authentication.
    pub username: Option<String>,
    /// How long it may be silent. Default: `60s`.
    #[serde(default = "a_minute")]
    pub timeout: Span,
}

/// It has a `command` or a `url`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// A server that runs on the host. It has this or a `url`.
    #[serde(default)]
    pub command: List<String>,
    /// Variables for that command, with their values.
    #[serde(default)]
    pub env: BTreeMap<Variable, String>,
    /// The names of secrets to give that command.
    #[serde(default)]
    pub secrets: List<Variable>,
    /// A server over HTTP.
    pub url: Option<Url>,
    /// As for a service.
    pub secret: Option<Variable>,
    /// As for a service.
    pub header: Option<Header>,
    /// For one call. Default: `60s`.
    #[serde(default = "a_minute")]
    pub timeout: Span,
}

/// Folders of the host.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mounts {
    /// Writable, at `/mnt/scratch`.
    pub scratch: Option<Folder>,
    /// Read-only, at `/mnt/intake`.
    pub intake: Option<Folder>,
    /// Never mounted: the host copies each run's output there. Default: agentlab's own state.
    pub output: Option<Folder>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Guards {
    /// Commands: a program, then words that its arguments have in that order.
    pub deny: List<Denied>,
    /// More protected paths.
    pub protect: List<Pattern>,
}

#[derive(Debug, Clone)]
pub struct Url(pub String);

#[derive(Debug, Clone, PartialEq)]
pub struct Folder(pub String);

/// `Name` or `Name: Prefix`: where a secret goes.
#[derive(Debug, Clone)]
pub struct Header {
    pub name: reqwest::header::HeaderName,
    pub prefix: String,
}

/// A name, in which `*` stands for anything.
#[derive(Debug, Clone)]
pub struct Wildcard(GlobMatcher);

/// A program, and words that its arguments have in this order.
#[derive(Debug, Clone)]
pub struct Denied {
    pub text: String,
    words: Vec<Wildcard>,
}

/// The methods that a service may allow. TRACE, which echoes a request, and CONNECT are left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
    Options,
}

impl_keyword!(Method);
from_text!(Url, Folder, Header, Wildcard, Denied);

impl Service {
    pub fn check(&self) -> Result<(), String> {
        if self.header.is_some() && self.username.is_some() {
            return Err("give `header` or `username`, not both".into());
        }
        if self.secret.is_none() && (self.header.is_some() || self.username.is_some()) {
            return Err("add `secret`, the name of the credential's variable".into());
        }
        Ok(())
    }

    /// What it allows, as in "GET, POST on /api/**".
    pub fn describe(&self) -> String {
        let methods: Vec<String> = self
            .methods
            .iter()
            .map(|method| method.word().to_uppercase())
            .collect();
        let methods = methods.join(", ");
        let Some(patterns) = &self.paths else {
            return format!("{methods} on any path");
        };
        let paths: Vec<String> = patterns
            .iter()
            .map(|pattern| format!("/{}", pattern.as_str()))
            .collect();
        format!("{methods} on {}", paths.join(", "))
    }
}

impl McpServer {
    pub fn check(&self) -> Result<(), String> {
        let has_command = !self.command.is_empty();
        let has_url = self.url.is_some();
        if has_command == has_url {
            return Err("give it either `command` or `url`".into());
        }
        if has_url && (!self.env.is_empty() || !self.secrets.is_empty()) {
            return Err(
                "`env` and `secrets` are for a `command`; a `url` takes one `secret`".into(),
            );
        }
        if has_command && (self.secret.is_some() || self.header.is_some()) {
            return Err(
                "`secret` and `header` are for a `url`; a `command` takes `secrets`".into(),
            );
        }
        Ok(())
    }
}

impl Wildcard {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }
}

impl Denied {
    pub fn matches(&self, program: &str, arguments: &[String]) -> bool {
        let mut arguments = arguments.iter();
        self.words[0].matches(program)
            && self.words[1..]
                .iter()
                .all(|word| arguments.any(|argument| word.matches(argument)))
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = match reqwest::Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => {
                return Err(format!(
                    "`{text}` is not a URL; start it with https:// or http://"
                ));
            }
        };
        if url.password().is_some()
            || !url.username().is_empty()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err("a URL here cannot hold a password or a query; \
                 name the credential's variable beside it"
                .into());
        }
        Ok(Self(url.into()))
    }
}

impl FromStr for Folder {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches('/') {
            "" => Err(
                "the host's root cannot be given to a workspace; name a folder of its own".into(),
            ),
            path if path.ends_with(".sock") => Err(format!(
                "`{text}` is a socket, and a workspace takes only folders"
            )),
            path if path.starts_with('/') && !path.contains(':') => Ok(Self(path.into())),
            _ => Err(format!(
                "`{text}` is not a folder of the host; write one absolute path, \
                 such as /srv/intake"
            )),
        }
    }
}

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, prefix) = text.split_once(':').unwrap_or((text, ""));
        let name = name.trim().parse().map_err(|_| {
            format!("`{name}` is not a header; write X-Api-Key, or \"Authorization: token\"")
        })?;
        Ok(Self {
            name,
            prefix: prefix.trim().into(),
        })
    }
}

impl FromStr for Wildcard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        super::values::glob(text.trim(), false).map(Self)
    }
}

impl FromStr for Denied {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = shlex::split(text).unwrap_or_default();
        let is_operator = |word: &String| matches!(word.as_str(), "|" | "&&" | "||" | ";" | ">");
        if words.is_empty() || words.iter().any(is_operator) {
            return Err(format!(
                "`{text}` is not one command; \
                 write a program and some of its arguments, such as `git push`"
            ));
        }
        words[0] = words[0].rsplit('/').next().unwrap_or_default().into();
        Ok(Self {
            text: text.trim().into(),
            words: words
                .iter()
                .map(|word| word.parse())
                .collect::<Result<_, _>>()?,
        })
    }
}

fn only_get() -> List<Method> {
    List(vec![Method::Get])
}

fn a_minute() -> Span {
    Span(Duration::from_secs(60))
}
