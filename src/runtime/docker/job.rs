//! A job on Docker: a container and a volume of the same name.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerState, ContainerStateStatusEnum as Status};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder,
    DownloadFromContainerOptionsBuilder, LogsOptionsBuilder,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;

use super::{DockerEngine, VOLUME_DIR, bind_mount, hardening, unless_missing};
use crate::base::fail_points;
use crate::protocol::OTHER_FILES_DIR;
use crate::protocol::message::Job;
use crate::protocol::verdict::{VERDICT_FILE, Verdict};
use crate::protocol::{GUEST, REPO_DIR, USER_HOME, frame};
use crate::runtime::FileSource;
use crate::runtime::{Archive, JobSpec, JobState, OutputSink, Role};

/// A verdict takes two blocks of a tar file. Anything much larger is not one.
const MAX_VERDICT_ARCHIVE: usize = 64 << 10;

/// The image has this folder, and the job's user owns it.
const ABOVE_OTHER_FILES: &str = "/workspace/.agentlab";

/// Files for [`OTHER_FILES_DIR`], in an archive that is unpacked in the folder above it.
struct InOtherFolder(Arc<dyn FileSource>);

impl FileSource for InOtherFolder {
    fn add_to(&self, archive: &mut Archive) -> Result<()> {
        let folder = Path::new(OTHER_FILES_DIR).strip_prefix(ABOVE_OTHER_FILES)?;
        archive.add_folder(folder)?;
        archive.add_under(folder, &*self.0)
    }
}

pub(super) async fn create(engine: &DockerEngine, name: &str, spec: JobSpec) -> Result<()> {
    let mut mounts = vec![engine.ensure_volume(name, Role::Job, VOLUME_DIR).await?];
    mounts.extend(spec.mounts.iter().map(bind_mount));

    let mut host_config = hardening::host_config(&spec.limits);
    host_config.mounts = Some(mounts);
    if let Some(network) = spec.network {
        host_config.network_mode = Some(network);
    }
    // The home folder is in memory, so that a key which a job writes to ~/.ssh reaches no disk.
    let home_options = hardening::private_tmpfs(engine.product, spec.user);
    let tmpfs = host_config.tmpfs.get_or_insert_default();
    tmpfs.insert(USER_HOME.into(), home_options);

    let body = ContainerCreateBody {
        image: Some(spec.image),
        user: Some(spec.user.to_string()),
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(vec!["job".into()]),
        working_dir: Some(REPO_DIR.into()),
        env: Some(vec![format!("HOME={USER_HOME}")]),
        open_stdin: Some(true),
        stdin_once: Some(true),
        labels: Some(engine.labels(Role::Job.label())),
        host_config: Some(host_config),
        ..Default::default()
    };
    let options = CreateContainerOptionsBuilder::new().name(name).build();
    engine.client.create_container(Some(options), body).await?;

    let files = Archive::of(spec.files, spec.user).await?;
    engine.upload(name, REPO_DIR, files).await?;
    if let Some(files) = spec.other_files {
        let files = Archive::of(Arc::new(InOtherFolder(files)), spec.user).await?;
        engine.upload(name, ABOVE_OTHER_FILES, files).await?;
    }
    Ok(())
}

pub(super) async fn start(client: &Docker, name: &str, job: &Job) -> Result<()> {
    let mut attached = attach_stdin(client, name).await?;
    {
        let _effect = fail_points::around("plan container start");
        client.start_container(name, None).await?;
    }
    let _effect = fail_points::around("plan start");
    frame::send(&mut attached.input, job).await?;
    Ok(attached.input.shutdown().await?)
}

/// Its input can be closed only once, so it then ends having run nothing, unless a job came first.
pub(super) async fn start_without_job(client: &Docker, name: &str) -> Result<()> {
    let mut attached = attach_stdin(client, name).await?;
    client.start_container(name, None).await?;
    Ok(attached.input.shutdown().await?)
}

async fn attach_stdin(client: &Docker, name: &str) -> Result<AttachContainerResults> {
    let options = AttachContainerOptionsBuilder::new()
        .stdin(true)
        .stream(true)
        .build();
    Ok(client.attach_container(name, Some(options)).await?)
}

pub(super) async fn follow(client: &Docker, name: &str, output: OutputSink<'_>) -> Result<()> {
    let options = LogsOptionsBuilder::new()
        .follow(true)
        .timestamps(true)
        .stdout(true)
        .stderr(true)
        .build();
    let mut logs = client.logs(name, Some(options));
    while let Some(chunk) = logs.try_next().await? {
        // The engine begins each chunk with its time and a space.
        let mut parts = chunk.as_ref().splitn(2, |byte| *byte == b' ');
        let time = String::from_utf8_lossy(parts.next().unwrap_or_default());
        output(time.parse()?, parts.next().unwrap_or_default());
    }
    match client.wait_container(name, None).next().await {
        None | Some(Ok(_)) => Ok(()),
        // An exit code other than 0 arrives as this error.
        Some(Err(Error::DockerContainerWaitError { .. })) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    }
}

pub(super) fn state_of(state: ContainerState) -> JobState {
    // The engine reports exit code 0 for a container that never started, and the year 1 as its
    // start.
    let never_started = state
        .started_at
        .is_some_and(|time| time.starts_with("0001-"));
    match state.status {
        Some(Status::CREATED) if never_started => JobState::NeverStarted,
        Some(Status::EXITED) if !never_started => {
            state.exit_code.map_or(JobState::Gone, JobState::Exited)
        }
        Some(Status::RUNNING | Status::PAUSED) => JobState::Running,
        _ => JobState::Gone,
    }
}

pub(super) async fn verdict(client: &Docker, name: &str) -> Result<Option<Verdict>> {
    let options = DownloadFromContainerOptionsBuilder::new()
        .path(VERDICT_FILE)
        .build();
    let mut download = client.download_from_container(name, Some(options));
    let mut bytes = Vec::new();
    while bytes.len() < MAX_VERDICT_ARCHIVE
        && let Some(chunk) = unless_missing(download.try_next().await)?.flatten()
    {
        bytes.extend_from_slice(&chunk);
    }
    let mut archive = tar::Archive::new(bytes.as_slice());
    let Some(file) = archive.entries()?.next() else {
        return Ok(None);
    };
    Ok(serde_json::from_reader(file?).ok())
}
