//! Which version of each vendor's CLI the agents run.

use std::fmt;
use std::str::FromStr;

use regex::Regex;
use serde::Deserialize;

use super::Kind;
use crate::model::values::from_text;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Clis {
    /// Claude Code's version, or `image`. Default: the one that agentlab is tested with.
    claude: Option<CliVersion>,
    /// Codex's. Default: likewise.
    codex: Option<CliVersion>,
    /// Gemini CLI's. Default: likewise.
    gemini: Option<CliVersion>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CliVersion {
    /// agentlab installs this one.
    Exact(String),
    /// The agent runs the copy that its image has.
    Image,
}

from_text!(CliVersion);

impl Clis {
    /// What the config says of the CLI of a kind of agent, if it says anything.
    pub fn of(&self, kind: Kind) -> Option<&CliVersion> {
        match kind {
            Kind::Claude => self.claude.as_ref(),
            Kind::Codex => self.codex.as_ref(),
            Kind::Gemini => self.gemini.as_ref(),
            _ => None,
        }
    }
}

impl FromStr for CliVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let exact = Regex::new(r"^\d+\.\d+\.\d+[0-9A-Za-z.+-]*$").expect("the pattern is valid");
        if text == "image" {
            Ok(Self::Image)
        } else if exact.is_match(text) {
            Ok(Self::Exact(text.into()))
        } else {
            Err("this is not an exact version; write one such as 1.2.3, or `image`")
        }
    }
}

impl fmt::Display for CliVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(version) => formatter.write_str(version),
            Self::Image => formatter.write_str("the image's own"),
        }
    }
}
