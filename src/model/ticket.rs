//! Where a ticket came from. Task files, delivery files and the ledger store it as one line.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::names::{Name, TaskId};
use super::values::from_text;
use crate::base::text;

const MAX_WORD_BYTES: usize = 250;

/// A place that tickets come from, under its name in the config.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The issues on a project's forge.
    Issues(Name),
    Desk(Name),
    Mailbox(Name),
}

/// What tells one ticket from every other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Issue {
        project: Name,
        number: u64,
        /// In Unix seconds. A repo that is made afresh uses the same numbers again.
        opened_at: i64,
    },
    Desk {
        desk: Name,
        id: Word,
    },
    Mail {
        mailbox: Name,
        sender: Word,
        message_id: Word,
    },
}

/// Visible ASCII, with no space.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Word(String);

from_text!(Source, Origin);

impl Source {
    /// A noun phrase, for a person.
    pub fn describe(&self) -> String {
        match self {
            Self::Issues(project) => format!("the issues of {project}"),
            Self::Desk(desk) => format!("the desk {desk}"),
            Self::Mailbox(mailbox) => format!("the mailbox {mailbox}"),
        }
    }
}

impl Origin {
    pub fn source(&self) -> Source {
        match self {
            Self::Issue { project, .. } => Source::Issues(project.clone()),
            Self::Desk { desk, .. } => Source::Desk(desk.clone()),
            Self::Mail { mailbox, .. } => Source::Mailbox(mailbox.clone()),
        }
    }

    /// Its name in the ledger and in the database.
    pub fn key(&self) -> String {
        text::digest([self.to_string()])[..32].into()
    }

    /// The id for its task. It is always the same, so the task is found even without the ledger.
    pub fn task_id(&self) -> Result<TaskId, String> {
        match self {
            Self::Issue {
                project, number, ..
            } => format!("{project}-issue-{number}").parse(),
            Self::Desk { desk, id } => format!("{desk}-{id}").parse(),
            Self::Mail { mailbox, .. } => format!("{mailbox}-{}", &self.key()[..8]).parse(),
        }
    }

    /// A noun phrase, for a person.
    pub fn describe(&self) -> String {
        match self {
            Self::Issue {
                project, number, ..
            } => format!("issue {number} of {project}"),
            Self::Desk { desk, id } => format!("ticket {id} of {desk}"),
            Self::Mail {
                mailbox, sender, ..
            } => format!("mail to {mailbox} from {sender}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issues(project) => write!(formatter, "issue {project}"),
            Self::Desk(desk) => write!(formatter, "desk {desk}"),
            Self::Mailbox(mailbox) => write!(formatter, "mail {mailbox}"),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.source();
        match self {
            Self::Issue {
                number, opened_at, ..
            } => write!(formatter, "{source} {number} {opened_at}"),
            Self::Desk { id, .. } => write!(formatter, "{source} {id}"),
            Self::Mail {
                sender, message_id, ..
            } => write!(formatter, "{source} {sender} {message_id}"),
        }
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        match line.split_once(' ') {
            Some(("issue", project)) => Ok(Self::Issues(project.parse()?)),
            Some(("desk", desk)) => Ok(Self::Desk(desk.parse()?)),
            Some(("mail", mailbox)) => Ok(Self::Mailbox(mailbox.parse()?)),
            _ => Err(format!("`{line}` is no source of tickets")),
        }
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let invalid = || format!("`{line}` names no ticket; restore the line, or remove it");
        let words: Vec<&str> = line.split(' ').collect();
        match words[..] {
            ["issue", project, number, opened_at] => Ok(Self::Issue {
                project: project.parse()?,
                number: number.parse().map_err(|_| invalid())?,
                opened_at: opened_at.parse().map_err(|_| invalid())?,
            }),
            ["desk", desk, id] => Ok(Self::Desk {
                desk: desk.parse()?,
                id: Word::new(id).ok_or_else(invalid)?,
            }),
            ["mail", mailbox, sender, message_id] => Ok(Self::Mail {
                mailbox: mailbox.parse()?,
                sender: Word::new(sender).ok_or_else(invalid)?,
                message_id: Word::new(message_id).ok_or_else(invalid)?,
            }),
            _ => Err(invalid()),
        }
    }
}

impl Serialize for Source {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Origin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Word {
    pub fn new(word: &str) -> Option<Self> {
        let has_valid_length = (1..=MAX_WORD_BYTES).contains(&word.len());
        let is_visible = word.bytes().all(|byte| byte.is_ascii_graphic());
        (has_valid_length && is_visible).then(|| Self(word.into()))
    }

    /// Stands for something that is no word.
    pub fn digest_of(bytes: &[u8]) -> Self {
        Self(text::digest([bytes])[..32].into())
    }

    pub fn unknown() -> Self {
        Self("unknown".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Word {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
