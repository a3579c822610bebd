//! The values that name a project, its remote and the author of what is delivered to it.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::Name;
use super::values::from_text;
use crate::base::text;

/// A project, with the client that it belongs to. A project that changes hands shares nothing with
/// what it was before.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ProjectId {
    pub name: Name,
    pub client: Option<Name>,
}

impl ProjectId {
    /// Whether the runs of one may be told of the other's. Projects with no client are all apart.
    pub fn is_same_client(&self, other: &Self) -> bool {
        self == other || (self.client.is_some() && self.client == other.client)
    }

    /// A word for the names of its containers, which no other project's can equal.
    pub fn tag(&self) -> String {
        let client = self.client.as_deref().unwrap_or_default();
        let digest = text::digest([&*self.name, client]);
        format!("{}-{}", self.name, &digest[..8])
    }
}

impl fmt::Display for ProjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.client {
            Some(client) => write!(formatter, "{} ({client})", self.name),
            None => write!(formatter, "{}", self.name),
        }
    }
}

/// Where git fetches a project from. It holds no password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GitUrl(pub String);

/// A branch's name, which git accepts and cannot take for an option.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BranchName(String);

/// `Name <address>`, as a commit has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Author(String);

from_text!(GitUrl, BranchName, Author);

impl FromStr for GitUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = text.trim();
        if let Ok(parsed) = reqwest::Url::parse(url) {
            // On some forges a token stands in the place of the user's name.
            let is_http = matches!(parsed.scheme(), "http" | "https");
            let may_be_token = is_http && parsed.username().len() >= MIN_TOKEN_LENGTH;
            if parsed.password().is_some() || may_be_token {
                return Err(
                    "this URL holds a credential, and the config is committed; take it \
                            out, and give it to git's credential helper, or use an SSH key"
                        .into(),
                );
            }
        }
        // Git takes `NAME::ADDRESS` for a program to run.
        let is_word = |word: &str| !word.contains([':', '/', '[']);
        let names_helper = url.split_once("::").is_some_and(|(name, _)| is_word(name));
        let is_absolute = url.starts_with('/') || url.contains(':');
        if names_helper || !is_absolute || url.starts_with('-') || text::line(url) != url {
            return Err(format!(
                "`{}` is not a repo's address; write it as https://HOST/OWNER/NAME.git, \
                 git@HOST:OWNER/NAME.git or an absolute path",
                text::line(url)
            ));
        }
        Ok(Self(url.into()))
    }
}

const MIN_TOKEN_LENGTH: usize = 32;

impl FromStr for BranchName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_start_matches("refs/heads/");
        let is_valid = git2::Branch::name_is_valid(name).unwrap_or(false);
        if !is_valid || text::line(name) != name {
            return Err(format!("`{}` cannot be a branch's name", text::line(text)));
        }
        Ok(Self(name.into()))
    }
}

impl Deref for BranchName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for BranchName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl FromStr for Author {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "`{}` is not an author; write NAME <ADDRESS>",
                text::line(text)
            )
        };
        let inner = text.trim().strip_suffix('>').ok_or_else(invalid)?;
        let (name, address) = inner.split_once('<').ok_or_else(invalid)?;
        let name = name.trim();
        let address = address.trim();
        for part in [name, address] {
            if part.is_empty() || part.contains(['<', '>']) || part.contains(char::is_control) {
                return Err(invalid());
            }
        }
        Ok(Self(format!("{name} <{address}>")))
    }
}

impl fmt::Display for Author {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_plain_address_with_no_credential() {
        for good in [
            "https://git.example.com/acme/api.git",
            "https://deploy@git.example.com/acme/api.git",
            "git@git.example.com:acme/api.git",
            "ssh://git@[::1]:2222/acme/api",
            "/srv/git/api.git",
        ] {
            assert_eq!(good.parse(), Ok(GitUrl(good.into())));
        }
        for bad in ["../api", "ext::sh -c id", "--upload-pack=a:b", "/a\nb", ""] {
            assert!(bad.parse::<GitUrl>().is_err(), "{bad}");
        }
        let error = "https://me:hunter2@example.com/a".parse::<GitUrl>();
        assert!(!error.unwrap_err().contains("hunter2"));
    }

    #[test]
    fn an_author_cannot_add_a_header_to_a_commit() {
        let author: Author = " Op  <op@example.com> ".parse().unwrap();
        assert_eq!(author.to_string(), "Op <op@example.com>");
        for bad in ["Op", "<op@example.com>", "Op\nparent 1 <a@b>", "A <b> <c>"] {
            assert!(bad.parse::<Author>().is_err(), "{bad}");
        }
    }
}
