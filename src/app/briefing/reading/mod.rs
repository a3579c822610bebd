//! The documents that the read order names and those that they import, as trunk has them.

mod expand;
mod reader;
pub mod unread;

use std::fmt;

use anyhow::Result;

use self::reader::Reader;
use crate::git::Repo;
use crate::model::config::Config;
use crate::model::decode;
use crate::model::names::{Name, RepoPath, Sha};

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
    Unreadable(String),
    OutsideReadOrder,
    OnlyMentioned,
}

/// As [`gather_all`], without what is left out.
pub fn gather(
    repo: &Repo,
    source: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Vec<Document>, String>> {
    let gathered = gather_all(repo, source, agent)?;
    Ok(gathered.map(|gathered| gathered.documents))
}

/// Reads an agent's required reading. The inner error says why its tasks must wait.
pub fn gather_all(
    repo: &Repo,
    source: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Gathered, String>> {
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

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match &self.why {
            Omission::Missing => "no such file is committed",
            Omission::NotInRepo => "it is outside the repo",
            Omission::Folder => {
                "it is a folder, which is read only if an item of the read order names it"
            }
            Omission::InTaskFolder => "a task folder changes without approval",
            Omission::Unreadable(cause) => cause,
            Omission::OutsideReadOrder => "its list is not under the read order",
            Omission::OnlyMentioned => {
                "it is only mentioned, and no item of the read order names it"
            }
        };
        write!(formatter, "{} is left out of the reading: {why}", self.name)
    }
}
