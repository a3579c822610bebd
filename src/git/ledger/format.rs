//! The version of the ledger's layout, and what all of its files have in common.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::BRANCH;
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::{Entry, Repo, TreeEdits};
use crate::model::names::Sha;

pub const FORMAT_FILE: &str = "FORMAT";
pub const DAEMON_FILE: &str = "daemon.json";
pub const EXECUTIONS_FOLDER: &str = "executions";

/// Every file of format 1 is also valid in format 2, so one reader serves both, and a tree may
/// mix them after a join.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// A task's file holds all of its runs.
    One,
    /// A task's file holds its latest runs, and each earlier run has a file of its own.
    Two,
}

impl Format {
    pub const CURRENT: Self = Self::Two;

    /// Fails if the tree is not a ledger, or is from a later version.
    pub fn of(repo: &Repo, tree: Sha) -> Result<Self> {
        let entry = repo.entry(tree, FORMAT_FILE)?;
        let Some(entry) = entry.filter(|entry| entry.is_regular()) else {
            refuse!(
                "the branch {BRANCH} has no FORMAT file, so it is not a ledger",
                "rename that branch, or reset it to the ledger's last commit"
            );
        };
        let found = text::short(&String::from_utf8_lossy(&repo.blob(entry.id)?), 20);
        match found.as_str() {
            "1" => Ok(Self::One),
            "2" => Ok(Self::Two),
            _ => {
                let current = Self::CURRENT.number();
                refuse!(
                    "the ledger is in format {found}, and this agentlab reads format {current}",
                    "upgrade agentlab"
                );
            }
        }
    }

    pub fn number(self) -> u32 {
        match self {
            Self::One => 1,
            Self::Two => 2,
        }
    }

    pub fn write(self, edits: &mut TreeEdits) {
        let text = format!("{}\n", self.number());
        edits.insert(FORMAT_FILE.into(), Some(text.into_bytes()));
    }
}

/// The name of one of 256 folders, which keep each append small however many records there are.
pub fn shard(id: &str) -> String {
    text::digest([id])[..2].to_owned()
}

pub fn to_json(record: &impl Serialize) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec_pretty(record)?;
    json.push(b'\n');
    Ok(json)
}

/// Returns `None` if the entry is no file, and the reason if the file cannot be parsed.
pub fn read_json<T: DeserializeOwned>(
    repo: &Repo,
    path: &str,
    entry: Option<Entry>,
) -> Result<Option<Result<T, String>>> {
    let Some(entry) = entry.filter(|entry| entry.is_regular()) else {
        return Ok(None);
    };
    let parsed = serde_json::from_slice(&repo.blob(entry.id)?);
    Ok(Some(parsed.map_err(|error| unreadable(path, error))))
}

pub fn unreadable(path: &str, cause: impl std::fmt::Display) -> String {
    format!("{BRANCH}:{path} cannot be read ({cause}); restore it from that branch's history")
}

/// Brings records, by the stems of their files, from one tree of the ledger to the next.
pub fn follow_folder<T: DeserializeOwned>(
    records: &mut BTreeMap<String, T>,
    repo: &Repo,
    folder: &str,
    old_tree: Option<Sha>,
    tree: Sha,
) -> Result<()> {
    for change in repo.changes_under(folder, old_tree, tree)? {
        let key = change.path.stem();
        match read_json(repo, &change.path, change.new)? {
            Some(Ok(record)) => records.insert(key.to_owned(), record),
            _ => records.remove(key),
        };
    }
    Ok(())
}
