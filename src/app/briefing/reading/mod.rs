//! The documents that the read order names and those that they import, as trunk has them.

mod expand;
mod project;
mod reader;
pub mod unread;

use std::fmt;

use anyhow::Result;

pub use self::project::{ProjectReading, gather_for_project};
use self::reader::Reader;
use crate::git::Repo;
use crate::model::config::Config;
use crate::model::layout::ENTRYPOINT;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::{Fault, decode};

/// Where the documents are read from.
#[derive(Clone, Copy)]
pub struct ReadingSource<'a> {
    /// What messages call it, such as the name of the branch.
    pub name: &'a str,
    pub tree: Sha,
    pub config: &'a Config,
}

pub struct Document {
    pub path: RepoPath,
    pub blob: Sha,
    pub text: String,
}

#[derive(Default)]
pub struct Gathered {
    /// The entrypoint and then each document, once and in order, each followed by what it imports.
    pub documents: Vec<Document>,
    pub left_out: Vec<LeftOut>,
    /// How many documents were passed over, as belonging to other work.
    pub withheld: usize,
}

/// Something that a document names and that is not read. Tasks run without it.
pub struct LeftOut {
    pub named_in: RepoPath,
    pub line: usize,
    pub name: String,
    pub why: Omission,
}

pub enum Omission {
    Missing,
    NotInRepo,
    Folder,
    InTaskFolder,
    Unreadable(RepoPath, Fault),
    OutsideReadOrder,
    OnlyMentioned,
    TooLong,
}

/// Why an agent's tasks must wait for its reading to be mended.
#[derive(Debug)]
pub enum UnusableReading {
    NoEntrypoint {
        source: String,
    },
    UnreadableEntrypoint(Fault),
    /// `problem` completes a sentence that begins with the entrypoint and its line.
    BadReadOrder {
        line: Option<usize>,
        problem: String,
    },
}

impl fmt::Display for UnusableReading {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEntrypoint { source } => write!(
                formatter,
                "there is no {ENTRYPOINT} on {source}; add one, with a numbered list of what \
                 every agent must read"
            ),
            Self::UnreadableEntrypoint(fault) => formatter.write_str(&fault.at(ENTRYPOINT)),
            Self::BadReadOrder { line, problem } => match line {
                Some(line) => write!(formatter, "{ENTRYPOINT}:{line} {problem}"),
                None => write!(formatter, "{ENTRYPOINT} {problem}"),
            },
        }
    }
}

/// As [`gather_all`], without what is left out.
pub fn gather(
    repo: &Repo,
    source: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Vec<Document>, String>> {
    match gather_all(repo, source, agent)? {
        Ok(gathered) => Ok(Ok(gathered.documents)),
        Err(cause) => Ok(Err(cause.to_string())),
    }
}

/// Reads an agent's required reading. The inner error says why its tasks must wait.
pub fn gather_all(
    repo: &Repo,
    source: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Gathered, UnusableReading>> {
    Reader::new(repo, source).read(agent)
}

/// Reads one document, or says why it cannot be read. Returns `None` if there is no such file.
pub fn load(repo: &Repo, tree: Sha, path: RepoPath) -> Result<Option<Result<Document, String>>> {
    let Some((_, blob)) = repo.route(tree, &path)?.file() else {
        return Ok(None);
    };
    let text = repo.parse(blob, decode)?.map_err(|fault| fault.at(&path));
    Ok(Some(text.map(|text| Document { path, blob, text })))
}

impl fmt::Display for Omission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::Missing => "no such file is committed",
            Self::NotInRepo => "it is outside the repo",
            Self::Folder => {
                "it is a folder, which is read only if an item of the read order names it"
            }
            Self::InTaskFolder => "a task folder changes without approval",
            Self::Unreadable(path, fault) => &fault.at(path),
            Self::OutsideReadOrder => "its list is not under the read order",
            Self::OnlyMentioned => "it is only mentioned, and no item of the read order names it",
            Self::TooLong => "the reading is too long already",
        };
        formatter.write_str(why)
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, why, .. } = self;
        write!(formatter, "{name} is left out of the reading: {why}")
    }
}
