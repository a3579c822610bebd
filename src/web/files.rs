//! Files in and out. What an agent wrote is only ever sent as a download.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, header};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::call::RequestContext;
use super::route::{Bytes, Json, Outcome, Refused};
use super::streams::Logged;
use crate::app::containers;
use crate::base::text;
use crate::model::names::{Name, RepoPath};
use crate::protocol::INTAKE_DIR;

pub const MAX_UPLOAD: u64 = 100 << 20;
const MAX_SILENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
pub struct OutputFile {
    id: String,
    /// From 1. Default: the latest that left any.
    run: Option<NonZeroUsize>,
    /// Within the output folder.
    path: RepoPath,
}

#[derive(Deserialize, JsonSchema)]
pub struct IntakeFile {
    agent: Name,
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Uploaded {
    /// As the agent sees it.
    path: String,
    bytes: u64,
}

pub fn log<T: Logged>(call: &RequestContext, mut subject: T) -> Outcome<Bytes> {
    send(&subject.path(call)?, "application/x-ndjson")
}

pub fn output(call: &RequestContext, OutputFile { id, run, path }: OutputFile) -> Outcome<Bytes> {
    let source = &call.card(&id)?.facts;
    let folder = source
        .last_output(run.map(NonZeroUsize::get))
        .and_then(|run| call.control.output_of(&source.id, run).canonicalize().ok());
    let file = folder.and_then(|folder| {
        folder
            .join(&*path)
            .canonicalize()
            .ok()
            .filter(|file| file.starts_with(folder))
    });
    send(&file.unwrap_or_default(), "application/octet-stream")
}

pub fn upload(
    call: &RequestContext,
    IntakeFile { agent, name }: IntakeFile,
) -> Outcome<Json<Uploaded>> {
    if name.len() > 200
        || name.starts_with('.')
        || name.contains(['/', '\\'])
        || text::short(&name, 200) != name
    {
        let hint = "use up to 200 bytes, with no slash, no leading dot and no invisible character";
        return Err(Refused::new(422, "that cannot be a file's name", hint));
    }
    let folder = intake(call, &agent)?;
    let folder = folder.ok_or_else(|| {
        Refused::new(
            422,
            format!("{agent} has no intake folder"),
            "give it `mounts.intake` in the config",
        )
    })?;
    let too_large = || {
        Refused::new(
            413,
            format!("the file is over {} MiB", MAX_UPLOAD >> 20),
            "copy it to the folder some other way",
        )
    };
    let taken = || {
        Refused::new(
            409,
            format!("{name} is there already, and was left as it is"),
            "rename yours",
        )
    };
    if call.length > Some(MAX_UPLOAD) {
        return Err(too_large());
    }
    // It has its name only once it is whole.
    let (mut draft, mut body, mut bytes) = (
        tempfile::NamedTempFile::new_in(&folder)?,
        call.body.take(),
        0,
    );
    while let Some(frame) = Handle::current()
        .block_on(async { tokio::time::timeout(MAX_SILENCE, body.frame()).await })?
    {
        let chunk = frame?.into_data().unwrap_or_default();
        bytes += chunk.len() as u64;
        if bytes > MAX_UPLOAD {
            return Err(too_large());
        }
        draft.write_all(&chunk)?;
    }
    // The agent is another user.
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    draft
        .persist_noclobber(folder.join(&name))
        .map_err(|failure| match failure.error.kind() {
            std::io::ErrorKind::AlreadyExists => taken(),
            _ => failure.error.into(),
        })?;
    tracing::info!("{} put {name} in {agent}'s intake", call.name());
    Ok(Json(Uploaded {
        path: format!("{INTAKE_DIR}/{name}"),
        bytes,
    }))
}

pub fn intake(call: &RequestContext, agent: &str) -> Outcome<Option<PathBuf>> {
    call.config().require_agent(agent)?;
    let approved = &call.board.trunk.approved;
    let env_files = &call.site.secrets.files;
    let spec = containers::workspace_spec(&call.control, approved, agent, env_files)?;
    Ok(spec.folders.vetted_intake()?)
}

/// The paths of up to `most` files in a folder and below it.
pub fn list(folder: &Path, most: usize) -> Vec<String> {
    let (mut paths, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(next) = folders.pop() {
        for entry in fs::read_dir(next)
            .into_iter()
            .flatten()
            .flatten()
            .take(most - paths.len())
        {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                _ => paths.extend(
                    entry
                        .path()
                        .strip_prefix(folder)
                        .map(|path| path.display().to_string()),
                ),
            }
        }
    }
    paths.sort();
    paths
}

fn send(path: &Path, media: &'static str) -> Outcome<Bytes> {
    let file = Some(path)
        .filter(|path| path.is_file())
        .and_then(|path| File::open(path).ok());
    let file = file.ok_or_else(|| {
        Refused::new(
            404,
            "this machine has no such file",
            "the sweep removes logs that are older than `keep`",
        )
    })?;
    let Bytes(mut response) = Bytes::of(
        media,
        Body::from_stream(tokio_util::io::ReaderStream::new(
            tokio::fs::File::from_std(file),
        )),
    );
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let disposition = format!(
        "attachment; filename*=UTF-8''{}",
        utf8_percent_encode(&name, NON_ALPHANUMERIC)
    );
    response.headers_mut().insert(
        header::CONTENT_DISPOSITION,
        HeaderValue::try_from(disposition)?,
    );
    Ok(Bytes(response))
}
