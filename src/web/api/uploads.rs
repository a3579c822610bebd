//! Receives files for an agent's intake folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::app::containers;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::Name;
use crate::protocol::INTAKE_DIR;
use crate::web::context::RequestContext;
use crate::web::response::{Done, Json};

pub const MAX_UPLOAD_MIB: u64 = 100;
pub const MAX_UPLOAD_BYTES: u64 = MAX_UPLOAD_MIB << 20;
const MAX_NAME_BYTES: usize = 200;
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
/// Begins the name of a file that is still being received.
pub const PART_PREFIX: &str = ".agentlab-upload-";

#[derive(Deserialize, JsonSchema)]
pub struct UploadInput {
    agent: Name,
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Uploaded {
    /// As the agent sees it.
    path: String,
    bytes: u64,
}

pub fn upload(context: &RequestContext, input: UploadInput) -> Result<Json<Uploaded>> {
    let UploadInput { agent, name } = input;
    check_file_name(&name)?;
    let folder = require_intake_folder(context, &agent)?;
    if let Some(length) = context.content_length {
        check_size(length)?;
    }
    // The file gets its name only once it is whole.
    remove_abandoned_parts(&folder);
    let mut file = NamedTempFile::with_prefix_in(PART_PREFIX, &folder)?;
    let bytes = write_body(context.unread_body.take(), &mut file)?;
    save_as(file, &folder, &name)?;

    tracing::info!("{} put {name} in {agent}'s intake", context.caller.name());
    Ok(Json(Uploaded {
        path: format!("{INTAKE_DIR}/{name}"),
        bytes,
    }))
}

pub fn remove(context: &RequestContext, input: UploadInput) -> Result<Json<Done>> {
    let UploadInput { agent, name } = input;
    check_file_name(&name)?;
    let path = require_intake_folder(context, &agent)?.join(&name);
    if !path.is_file() {
        refuse!(
            NotFound,
            "{agent}'s intake has no file {name}",
            "load the page again"
        );
    }
    fs::remove_file(path)?;
    tracing::info!(
        "{} removed {name} from {agent}'s intake",
        context.caller.name()
    );
    Ok(Json(Done {}))
}

/// Removes what a daemon that was killed had received of a file.
pub fn remove_abandoned_parts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_part = entry.file_name().to_string_lossy().starts_with(PART_PREFIX);
        let written_at = entry.metadata().and_then(|file| file.modified());
        let idle = written_at.ok().and_then(|time| time.elapsed().ok());
        if is_part && idle > Some(2 * CHUNK_TIMEOUT) {
            // The next call tries again.
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn require_intake_folder(context: &RequestContext, agent: &str) -> Result<PathBuf> {
    match intake_folder(context, agent)? {
        Some(folder) => Ok(folder),
        None => refuse!(
            "{agent} has no intake folder",
            "give it `mounts.intake` in the config"
        ),
    }
}

/// Returns the folder on this machine, if the agent has one.
pub fn intake_folder(context: &RequestContext, agent: &str) -> Result<Option<PathBuf>> {
    context.config().require_agent(agent)?;
    let env_files = &context.state.secrets.files;
    let approved = &context.board.trunk.approved;
    let spec = containers::workspace_spec(&context.control, approved, agent, env_files)?;
    spec.folders.vetted_intake()
}

fn check_file_name(name: &str) -> Result<()> {
    let is_shown_as_it_is = text::short(name, MAX_NAME_BYTES) == name;
    if name.len() > MAX_NAME_BYTES
        || name.starts_with('.')
        || name.contains(['/', '\\'])
        || !is_shown_as_it_is
    {
        refuse!(
            "that cannot be a file's name",
            "use up to 200 bytes, with no slash, no leading dot and no invisible character"
        );
    }
    Ok(())
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_UPLOAD_BYTES {
        refuse!(
            TooLarge,
            "the file is over {MAX_UPLOAD_MIB} MiB",
            "copy it to the folder some other way"
        );
    }
    Ok(())
}

/// Returns how many bytes it wrote.
fn write_body(mut body: Body, file: &mut NamedTempFile) -> Result<u64> {
    let mut bytes = 0;
    while let Some(chunk) = Handle::current().block_on(next_chunk(&mut body))? {
        bytes += chunk.len() as u64;
        check_size(bytes)?;
        file.write_all(&chunk)?;
    }
    Ok(bytes)
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    match timeout(CHUNK_TIMEOUT, body.frame()).await {
        Ok(Some(frame)) => Ok(Some(frame?.into_data().unwrap_or_default())),
        Ok(None) => Ok(None),
        Err(_) => refuse!(TooSlow, "the file came too slowly", "send it again"),
    }
}

fn save_as(file: NamedTempFile, folder: &Path, name: &str) -> Result<()> {
    // The agent runs as another user, and must be able to read it.
    let permissions = Permissions::from_mode(0o644);
    file.as_file().set_permissions(permissions)?;
    match file.persist_noclobber(folder.join(name)) {
        Ok(_) => Ok(()),
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => refuse!(
            Conflict,
            "{name} is there already, and was left as it is",
            "rename yours"
        ),
        Err(failure) => Err(failure.error.into()),
    }
}
