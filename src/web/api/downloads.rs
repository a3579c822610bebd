//! Sends files. What an agent wrote is only ever sent as a download, so a browser never runs it.

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use axum::body::Body;
use axum::http::{HeaderValue, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use crate::base::problem::ErrorKind;
use crate::model::names::RepoPath;
use crate::web::context::RequestContext;
use crate::web::response::RawResponse;

#[derive(Deserialize, JsonSchema)]
pub struct OutputInput {
    id: String,
    /// From 1. Default: the latest that left any.
    run: Option<NonZeroUsize>,
    /// Within the output folder.
    path: RepoPath,
}

pub fn output(context: &RequestContext, input: OutputInput) -> Result<RawResponse> {
    let facts = &context.find_task(&input.id)?.facts;
    let run = facts.last_output(input.run.map(NonZeroUsize::get));
    let run = run.ok_or_else(no_such_file)?;
    let folder = context.control.output_of(&facts.id, run);
    let path = resolve_within(&folder, &input.path).ok_or_else(no_such_file)?;
    attachment(
        &path,
        input.path.rsplit('/').next().unwrap_or_default(),
        picture_type(&input.path).unwrap_or("application/octet-stream"),
    )
}

pub fn attachment(path: &Path, name: &str, media_type: &'static str) -> Result<RawResponse> {
    if !path.is_file() {
        return Err(no_such_file());
    }
    let file = File::open(path).map_err(|_| no_such_file())?;
    let body = Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)));
    named(name, media_type, body)
}

/// The media type of a picture that a page can show. No script in one runs there.
pub fn picture_type(path: &str) -> Option<&'static str> {
    let (_, extension) = path.rsplit_once('.')?;
    match extension.to_lowercase().as_str() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        "avif" => Some("image/avif"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}

pub fn named(name: &str, media_type: &'static str, body: Body) -> Result<RawResponse> {
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let disposition = HeaderValue::try_from(format!("attachment; filename*=UTF-8''{name}"))?;
    Ok(RawResponse::new(media_type, body).with_header(header::CONTENT_DISPOSITION, disposition))
}

/// Returns `None` if the path does not exist, or if a link leads it out of the folder.
fn resolve_within(folder: &Path, relative: &str) -> Option<PathBuf> {
    let folder = folder.canonicalize().ok()?;
    let path = folder.join(relative).canonicalize().ok()?;
    path.starts_with(&folder).then_some(path)
}

fn no_such_file() -> anyhow::Error {
    ErrorKind::NotFound.error(
        "this machine has no such file",
        "the sweep removes logs that are older than `keep`",
    )
}
