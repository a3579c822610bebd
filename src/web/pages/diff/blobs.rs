//! What a diff loads only when it is wanted: further lines, colours and pictures.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::colours::{ColouredSpan, Highlighter};
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::git::{MAX_SHOWN_BYTES, Repo};
use crate::model::names::{Name, RepoPath, Sha};
use crate::web::api::downloads;
use crate::web::context::RequestContext;
use crate::web::pages::components::address_with_query;
use crate::web::response::{Json, RawResponse};

const MAX_LINES: usize = 500;
/// The highlighter reads this many lines before those that are asked for, to find a comment or a
/// string that is open.
const LINES_READ_BEFORE: usize = 300;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BlobInput {
    /// Default: the control repo.
    project: Option<Name>,
    /// It only says what kind of file this is.
    path: RepoPath,
    blob: Sha,
    /// The first line that is wanted.
    first: Option<NonZeroUsize>,
    /// Default: as many as one reply holds.
    last: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub struct FileLines {
    lines: Vec<FileLine>,
    /// How many the whole file has.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
struct FileLine {
    text: String,
    spans: Vec<ColouredSpan>,
}

pub fn lines(context: &RequestContext, input: BlobInput) -> Result<Json<FileLines>> {
    let bytes = input.read(context)?;
    let content = String::from_utf8_lossy(&bytes);
    let all: Vec<&str> = content.split_terminator('\n').collect();
    let start = input
        .first
        .map_or(0, |first| first.get() - 1)
        .min(all.len());
    let end = input
        .last
        .map_or(usize::MAX, NonZeroUsize::get)
        .clamp(start, all.len().min(start + MAX_LINES));

    let mut highlighter = Highlighter::for_file(&input.path, all.first().unwrap_or(&""));
    for line in &all[start.saturating_sub(LINES_READ_BEFORE)..start] {
        highlighter.next_line(&text::code(line));
    }
    let mut lines = Vec::new();
    for line in &all[start..end] {
        let text = text::code(line);
        let spans = highlighter.next_line(&text);
        lines.push(FileLine { text, spans });
    }
    Ok(Json(FileLines {
        lines,
        total: all.len(),
    }))
}

pub fn picture(context: &RequestContext, input: BlobInput) -> Result<RawResponse> {
    let media_type = downloads::picture_type(&input.path).context("that is not a picture")?;
    downloads::named(
        input.path.file_name(),
        media_type,
        input.read(context)?.into(),
    )
}

pub fn picture_address(project: Option<&Name>, path: &RepoPath, blob: Sha) -> String {
    let input = BlobInput {
        project: project.cloned(),
        path: path.clone(),
        blob,
        first: None,
        last: None,
    };
    address_with_query("/diff/picture", &input)
}

impl BlobInput {
    /// A viewer of one client has a config with only that client's projects.
    fn read(&self, context: &RequestContext) -> Result<Vec<u8>> {
        match &self.project {
            Some(name) if context.config().project(name).is_some() => {
                self.read_from(&*context.control.mirror(context.config(), name)?)
            }
            None if !context.is_limited() => self.read_from(&context.control.repo),
            _ => Err(no_such_file()),
        }
    }

    fn read_from(&self, repo: &Repo) -> Result<Vec<u8>> {
        let size = repo.size(self.blob).map_err(|_| no_such_file())?;
        if size > MAX_SHOWN_BYTES {
            refuse!(
                TooLarge,
                "the file is too large to show",
                "read it in a clone"
            );
        }
        repo.blob(self.blob).map_err(|_| no_such_file())
    }
}

fn no_such_file() -> anyhow::Error {
    ErrorKind::NotFound.error("there is no such file", "load the page again")
}
