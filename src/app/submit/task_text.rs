//! Changes to the text of a task's file.

use anyhow::{Context, Result, anyhow};

use crate::git::Repo;
use crate::model::names::Sha;
use crate::model::task::{self, Task};
use crate::model::{Fault, decode};

/// The task's file in `tree`, after a change that must leave it a valid task.
pub fn rewrite(
    repo: &Repo,
    tree: Sha,
    task: &Task,
    change: impl FnOnce(String) -> Result<String>,
) -> Result<String> {
    let file = repo
        .entry(tree, &task.path)?
        .filter(|entry| entry.is_regular())
        .context("the task's file is gone")?;
    let before = repo.blob(file.id)?;
    let after = change(decode(&before).map_err(without_line)?)?;
    Task::parse(&task.path, after.as_bytes()).map_err(without_line)?;
    Ok(with_endings_of(&before, after))
}

/// A file that was saved on Windows keeps its line endings, or the diff would be every line.
pub fn with_endings_of(before: &[u8], after: String) -> String {
    if before.windows(2).any(|pair| pair == b"\r\n") {
        after.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        after
    }
}

/// Sets a key of the front matter. `value` is YAML.
pub fn with_field(text: &str, key: &str, value: &str) -> Result<String> {
    task::with_field(text, key, value).map_err(without_line)
}

pub fn with_section(text: &str, heading: &str, body: &str) -> String {
    format!("{}\n\n## {heading}\n\n{}\n", text.trim_end(), body.trim())
}

/// The line of a fault in text that is not yet committed would mean nothing to the person.
pub(super) fn without_line(fault: Fault) -> anyhow::Error {
    anyhow!(fault.message)
}
