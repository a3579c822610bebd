//! A build that failed, with the last lines that it printed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::{problem, text};

/// The innermost error of a build that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastLines(pub Vec<String>);

impl fmt::Display for LastLines {
    /// They are joined, since a reason has only one line.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(" | "))
    }
}

impl std::error::Error for LastLines {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedBuild {
    /// Such as "the project's image does not build".
    pub fact: String,
    pub last_lines: LastLines,
    pub hint: String,
}

impl FailedBuild {
    /// Returns `None` if the error is not a build's.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        let last_lines = error.downcast_ref::<LastLines>()?.clone();
        let mut facts: Vec<String> = error.chain().map(ToString::to_string).collect();
        facts.pop();
        Some(Self {
            fact: text::line(&facts.join(": ")),
            last_lines,
            hint: problem::hint(error)?.into(),
        })
    }

    /// For a page that shows the lines apart.
    pub fn without_lines(&self) -> String {
        format!("{}; {}", self.fact, self.hint)
    }
}

impl fmt::Display for FailedBuild {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}: {}; {}",
            self.fact, self.last_lines, self.hint
        )
    }
}
