//! What people have done to a task, as the history of its file on trunk shows it.

use anyhow::Result;
use jiff::Timestamp;

use crate::git::Repo;
use crate::model::names::{RepoPath, Sha};
use crate::model::task::{Status, Task};

pub struct TaskEdit {
    pub at: Timestamp,
    /// As the commit names them, which nobody has verified.
    pub by: String,
    pub what: &'static str,
    /// The text of a revision, an answer or a note.
    pub words: Option<String>,
}

const SECTIONS: [(&str, &str); 3] = [
    ("## Revision", "Changes asked for"),
    ("## Answer", "Answered"),
    ("## Note", "Note to the agent"),
];

/// Oldest first.
pub fn of(repo: &Repo, trunk: Sha, path: &RepoPath) -> Result<Vec<TaskEdit>> {
    let mut edits = Vec::new();
    let mut before = None;
    for id in repo.commits_of_file(trunk, path)? {
        let commit = repo.commit(id)?;
        let file = repo.entry(commit.tree, path)?;
        let Some(file) = file.filter(|entry| entry.is_regular()) else {
            edits.clear();
            continue;
        };
        let after = repo.parse(file.id, |bytes| Task::parse(path, bytes))?.ok();
        let (what, words) = match (&before, &after) {
            _ if edits.is_empty() => ("Committed", None),
            (Some(before), Some(after)) => describe(before, after),
            _ => ("Edited", None),
        };
        let by = match commit.trailers("Requested-By").pop() {
            Some(requester) => requester,
            None => repo.author_name(id)?,
        };
        edits.push(TaskEdit {
            at: commit.committed_at,
            by,
            what,
            words,
        });
        before = after;
    }
    Ok(edits)
}

fn describe(before: &Task, after: &Task) -> (&'static str, Option<String>) {
    let added = after.body.strip_prefix(&before.body).unwrap_or_default();
    for (heading, what) in SECTIONS {
        if let Some(words) = added.trim_start().strip_prefix(heading) {
            return (what, Some(words.trim().to_owned()));
        }
    }
    let has_new_status = after.status != before.status;
    let what = match after.status {
        _ if after.attempt > before.attempt => "Retried",
        Status::Cancelled if has_new_status => "Cancelled",
        Status::Reverted if has_new_status => "Undone",
        Status::Done if has_new_status => "Marked done",
        _ => "Edited",
    };
    (what, None)
}
