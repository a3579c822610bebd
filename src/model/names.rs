//! Names that end up in refs, container names, paths and trailers, and are valid there by
//! construction.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::text;

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

name_type! {
    /// Lower-case ASCII that is valid as part of a ref and as a file name.
    TaskId
}
name_type! {
    /// The name of an agent, a provider, a target or a check.
    Name
}
name_type! {
    /// The name of an environment variable.
    Variable
}
name_type! {
    /// A path inside the repo, from its root, with no `.` or `..`.
    RepoPath
}

/// The id of a git object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
#[schemars(with = "String")]
pub struct Sha(pub [u8; 20]);

impl Sha {
    pub fn short(self) -> String {
        hex::encode(&self.0[..5])
    }
}

impl std::str::FromStr for Sha {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 20];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| format!("`{text}` is not a full object id"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // This allocates nothing, since a large board writes tens of thousands of ids.
        let mut digits = [0; 40];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        formatter.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Sha {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.short())
    }
}

impl Serialize for Sha {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

super::values::from_text!(Sha);

const MAX_ID: usize = 80;

impl TaskId {
    /// This id, and then this id with `-2`, `-3` and so on.
    pub fn numbered(&self) -> impl Iterator<Item = Self> {
        let with_numbers = (2..).filter_map(move |number| format!("{self}-{number}").parse().ok());
        std::iter::once(self.clone()).chain(with_numbers)
    }
}

impl std::str::FromStr for TaskId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut id = slug(text).replace(".lock", "-lock");
        if id.is_empty() {
            return Err(format!(
                "`{text}` has no letter or digit to make an id from"
            ));
        }
        if id.len() > MAX_ID {
            let start = id[..MAX_ID - 7].trim_end_matches(['-', '.']);
            id = format!("{start}-{}", &text::digest([&id])[..6]);
        }
        Ok(Self(id.into()))
    }
}

/// Lower-case letters, digits and `_`, joined by single dashes or by the single dots of "v1.2".
pub fn slug(text: &str) -> String {
    let mut slug = String::new();
    let mut gap = String::new();
    for character in deunicode::deunicode(text).to_ascii_lowercase().chars() {
        if character.is_ascii_alphanumeric() || character == '_' {
            if !gap.is_empty() && !slug.is_empty() {
                slug.push(if gap == "." { '.' } else { '-' });
            }
            gap.clear();
            slug.push(character);
        } else {
            gap.push(character);
        }
    }
    slug
}

impl std::str::FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().trim_start_matches('@').to_lowercase();
        let allowed =
            |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
        if name.len() <= 40
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(allowed)
        {
            return Ok(Self(name.into()));
        }
        Err(format!(
            "`{text}` cannot be a name; use up to 40 letters, digits, `-` and `_`"
        ))
    }
}

impl Name {
    /// The variable that holds the address of the service of this name.
    pub fn service_variable(&self) -> String {
        format!("AGENTLAB_SERVICE_{}", self.to_uppercase().replace('-', "_"))
    }
}

impl std::str::FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |character: char| character.is_ascii_alphanumeric() || character == '_';
        if text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(allowed) {
            return Ok(Self(text.into()));
        }
        // The text is not repeated: it may be a real key, pasted by mistake.
        Err("this takes the name of a variable, such as DEPLOY_KEY, and never its value".into())
    }
}

impl std::str::FromStr for RepoPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        for part in text.split('/') {
            match part {
                "" | "." => {}
                ".." => {
                    if parts.pop().is_none() {
                        return Err(format!("`{text}` leads out of the repo"));
                    }
                }
                _ => parts.push(part),
            }
        }
        Ok(Self(parts.join("/").into()))
    }
}

impl RepoPath {
    pub fn root() -> Self {
        Self(Arc::default())
    }

    /// The path of an entry that git found in this folder.
    pub fn child(&self, name: &str) -> Self {
        if self.is_empty() {
            return Self(name.into());
        }
        Self(format!("{self}/{name}").into())
    }

    pub fn parent(&self) -> &str {
        self.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    pub fn file_name(&self) -> &str {
        self.rsplit('/').next().unwrap_or_default()
    }

    pub fn stem(&self) -> &str {
        self.file_name()
            .rsplit_once('.')
            .map_or(self.file_name(), |(stem, _)| stem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_always_valid_in_a_ref_and_is_its_own_id() {
        let long = "word ".repeat(40);
        for (text, expected) in [
            ("Add a disk alert!", "add-a-disk-alert"),
            ("BACK-4.11", "back-4.11"),
            ("../x..y.lock", "x-y-lock"),
            ("Résumé Диск", "resume-disk"),
            (
                &long,
                "word-word-word-word-word-word-word-word-word-word-word-word-word-word-wor-",
            ),
        ] {
            let id: TaskId = text.parse().unwrap();
            assert_eq!(&id[..expected.len()], expected);
            assert!(git2::Reference::is_valid_name(&format!(
                "refs/heads/agent/a/{id}"
            )));
            assert_eq!(id.parse::<TaskId>().unwrap(), id);
        }
        assert!("?!".parse::<TaskId>().is_err());
    }

    #[test]
    fn a_path_cannot_leave_the_repo() {
        assert_eq!(&*"./a/../b/".parse::<RepoPath>().unwrap(), "b");
        assert!("a/../../b".parse::<RepoPath>().is_err());
    }
}
