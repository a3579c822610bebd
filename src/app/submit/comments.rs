//! Comments on lines, and the revision that they make.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::TaskReview;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::{RepoPath, Sha};
use crate::model::task_status::TaskStatus;

const MAX_QUOTED_CHARS: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LineComment {
    pub path: RepoPath,
    pub line: NonZeroUsize,
    pub text: String,
    /// The version of the file that was read. Default: as the task's work has it now.
    pub blob: Option<Sha>,
}

impl LineComment {
    /// `place` reads `PATH:LINE`.
    pub fn at(place: &str, text: String) -> Result<Self> {
        let (path, line) = place.rsplit_once(':').unwrap_or_default();
        let (Ok(path), Ok(line)) = (path.parse(), line.parse()) else {
            refuse!(
                "`{place}` is not a line of a file",
                "write it as src/main.rs:12"
            );
        };
        Ok(Self {
            path,
            line,
            text,
            blob: None,
        })
    }
}

/// The text of a revision: `text`, and then each comment under the line that it is about.
///
/// The line is quoted, so that a comment keeps its meaning when the line has moved.
pub fn revision(
    control: &ControlRepo,
    board: &Board,
    task: &TaskStatus,
    text: &str,
    comments: &[LineComment],
) -> Result<String> {
    let mut revision = text.trim().to_owned();
    if comments.is_empty() {
        return Ok(revision);
    }
    let review = TaskReview::new(control, board, task)?;
    let mask = control.mask(&board.trunk.approved.config)?;
    for comment in comments {
        let place = format!("{}:{}", text::line(&comment.path), comment.line);
        ensure!(
            !comment.text.trim().is_empty(),
            "the comment on {place} is empty; say what to change"
        );
        let file = read_file(control, &review, comment)?;
        let file = String::from_utf8_lossy(&file);
        let Some(line) = file.lines().nth(comment.line.get() - 1) else {
            let lines = text::count(file.lines().count(), "line");
            refuse!("there is no {place}", "the file has {lines}");
        };
        let mut quote = text::clipped(line, MAX_QUOTED_CHARS);
        // The whole file is masked, since a key may span lines.
        if !mask.apply(&file).contains(line) {
            quote = "(this line holds a secret)".into();
        }
        revision += &format!(
            "\n\nAt `{place}`, which read:\n\n{}\n{}",
            text::quoted(&quote),
            comment.text.trim()
        );
    }
    Ok(revision)
}

/// Looks in the task's project first.
fn read_file(
    control: &ControlRepo,
    review: &TaskReview<'_>,
    comment: &LineComment,
) -> Result<Vec<u8>> {
    for part in review.parts(control) {
        let repo = part.repo;
        let on_branch = repo.entry(repo.tree_of(part.work.head)?, &comment.path)?;
        let change = part
            .changes
            .iter()
            .find(|change| change.path == comment.path);
        // A file that the work deletes is read as it was.
        let entry = on_branch.or(change.and_then(|change| change.old));
        if let Some(blob) = comment.blob.or(entry.map(|entry| entry.id))
            && let Ok(bytes) = repo.blob(blob)
        {
            return Ok(bytes);
        }
    }
    let id = &review.task.facts.id;
    let path = &comment.path;
    refuse!(
        "the work of {id} has no file {path}",
        "give its path from the root of the repo"
    )
}
