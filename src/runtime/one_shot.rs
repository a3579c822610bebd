//! A container that runs one job. It is never removed automatically, so its log and exit code outlive the daemon.

use std::path::Path;

use anyhow::Result;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, ContainerStateStatusEnum as Status, HostConfig, Mount, MountType,
};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder,
    DownloadFromContainerOptionsBuilder, LogsOptionsBuilder, UploadToContainerOptionsBuilder,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;

use super::Engine;
use super::archive::Archive;
use super::engine::{hardened, unless_missing};
use crate::gate::Approved;
use crate::model::config::{Target, User};
use crate::protocol::message::Job;
use crate::protocol::verdict::{VERDICT_FILE, Verdict};
use crate::protocol::{GUEST, REPO_DIR, USER_HOME, frame};

/// A verdict takes two blocks of a tar file. Anything much larger is not one.
const MAX_VERDICT_ARCHIVE: usize = 64 << 10;

pub struct OneShot {
    engine: Engine,
    /// The container's, and its volume's.
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Gone,
    /// The engine reports exit code 0 for these too.
    NeverStarted,
    Running,
    Exited(i64),
}

impl OneShot {
    pub const ROLE: &str = "execution";

    pub fn new(engine: &Engine, id: &str) -> Self {
        Self {
            engine: engine.clone(),
            name: engine.name(&format!(".run-{id}")),
        }
    }

    /// Makes the container afresh, holding exactly the approval's files apart from its task folders.
    pub async fn create(
        &self,
        repo: &Path,
        approval: &Approved,
        target: &Target,
        image: String,
        user: User,
    ) -> Result<()> {
        let Self { engine, name } = self;
        self.remove().await?;
        let mut mounts = vec![
            engine
                .volume(name.clone(), Self::ROLE, "/workspace")
                .await?,
        ];
        mounts.extend(target.mounts.iter().map(|mount| Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.host.clone()),
            target: Some(mount.container.clone()),
            read_only: Some(mount.read_only),
            ..Default::default()
        }));
        let mut host_config = HostConfig {
            mounts: Some(mounts),
            ..hardened(&approval.config.workspace)
        };
        host_config.network_mode = target.network.clone().or(host_config.network_mode);
        // In memory, so that a key which a plan writes to ~/.ssh never reaches a disk.
        let home = format!(
            "rw,exec,nosuid,nodev,mode=700,uid={},gid={}",
            user.uid, user.gid
        );
        host_config
            .tmpfs
            .get_or_insert_default()
            .insert(USER_HOME.into(), home);
        let container = ContainerCreateBody {
            image: Some(image),
            user: Some(user.to_string()),
            entrypoint: Some(vec![GUEST.into()]),
            cmd: Some(vec!["job".into()]),
            working_dir: Some(REPO_DIR.into()),
            env: Some(vec![format!("HOME={USER_HOME}")]),
            open_stdin: Some(true),
            stdin_once: Some(true),
            labels: Some(engine.labels(Self::ROLE)),
            host_config: Some(host_config),
            ..Default::default()
        };
        engine
            .docker
            .create_container(
                Some(CreateContainerOptionsBuilder::new().name(name).build()),
                container,
            )
            .await?;

        let config = approval.config.clone();
        let files = Archive::new(user)?
            .with_tree(repo.into(), approval.tree, move |path| {
                !config.in_task_folder(path)
            })
            .await?;
        let options = UploadToContainerOptionsBuilder::new()
            .path(REPO_DIR)
            .build();
        Ok(engine
            .docker
            .upload_to_container(
                name,
                Some(options),
                bollard::body_try_stream(files.into_stream()?),
            )
            .await?)
    }

    /// The job goes in only after the start has succeeded, so a container that never started ran nothing.
    pub async fn start(&self, job: &Job) -> Result<()> {
        let docker = &self.engine.docker;
        let options = AttachContainerOptionsBuilder::new()
            .stdin(true)
            .stream(true)
            .build();
        let mut attached = docker.attach_container(&self.name, Some(options)).await?;
        let effect = crate::base::fail_points::around("plan container start");
        docker.start_container(&self.name, None).await?;
        drop(effect);
        let _effect = crate::base::fail_points::around("plan start");
        frame::send(&mut attached.input, job).await?;
        Ok(attached.input.shutdown().await?)
    }

    /// Passes on all that it has printed and will print, and returns when it has ended.
    pub async fn follow(&self, mut output: impl FnMut(&[u8])) -> Result<()> {
        let docker = &self.engine.docker;
        let mut logs = docker.logs(
            &self.name,
            Some(
                LogsOptionsBuilder::new()
                    .follow(true)
                    .stdout(true)
                    .stderr(true)
                    .build(),
            ),
        );
        while let Some(chunk) = logs.try_next().await? {
            output(chunk.as_ref());
        }
        match docker.wait_container(&self.name, None).next().await {
            // An exit code other than 0 arrives as an error.
            None | Some(Ok(_) | Err(Error::DockerContainerWaitError { .. })) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    pub async fn fate(&self) -> Result<JobState> {
        let Some(state) = self
            .engine
            .inspect(&self.name)
            .await?
            .and_then(|found| found.state)
        else {
            return Ok(JobState::Gone);
        };
        let never_started = state
            .started_at
            .is_some_and(|time| time.starts_with("0001-"));
        Ok(match (state.status, state.exit_code) {
            (Some(Status::CREATED), _) if never_started => JobState::NeverStarted,
            (Some(Status::EXITED), Some(code)) if !never_started => JobState::Exited(code),
            (Some(Status::RUNNING | Status::PAUSED), _) => JobState::Running,
            _ => JobState::Gone,
        })
    }

    /// What the guest last recorded. `None`: it recorded nothing that can be read.
    pub async fn verdict(&self) -> Result<Option<Verdict>> {
        let options = DownloadFromContainerOptionsBuilder::new()
            .path(VERDICT_FILE)
            .build();
        let mut download = self
            .engine
            .docker
            .download_from_container(&self.name, Some(options));
        let mut bytes = Vec::new();
        while bytes.len() < MAX_VERDICT_ARCHIVE
            && let Some(chunk) = unless_missing(download.try_next().await)?.flatten()
        {
            bytes.extend_from_slice(&chunk);
        }
        let mut archive = tar::Archive::new(bytes.as_slice());
        let file = archive.entries()?.next().transpose()?;
        Ok(file.and_then(|file| serde_json::from_reader(file).ok()))
    }

    pub async fn remove(&self) -> Result<()> {
        self.engine.remove_container(&self.name).await?;
        self.engine.remove_volume(&self.name).await
    }
}
