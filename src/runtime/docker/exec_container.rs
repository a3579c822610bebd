//! A hardened container for one command of a person's, removed when that command ends.

use std::sync::Arc;

use anyhow::{Result, bail};
use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, ResizeContainerTTYOptionsBuilder, WaitContainerOptionsBuilder,
};
use futures_util::StreamExt;

use super::{DockerEngine, env_list, exec, hardening};
use crate::protocol::REPO_DIR;
use crate::runtime::image::ImageBuilder;
use crate::runtime::terminal::{self, WindowSize};
use crate::runtime::{Archive, ExecSpec, FileSource, Progress, Runtime, WORKSPACE_USER};

const ROLE: &str = "exec";

pub struct ExecContainer {
    engine: DockerEngine,
    id: String,
}

impl ExecContainer {
    pub async fn create(
        engine: DockerEngine,
        spec: ExecSpec,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let body = describe(&engine, &spec, progress).await?;
        let id = engine.client.create_container(None, body).await?.id;
        let container = Self { engine, id };
        if let Some(files) = spec.files
            && let Err(error) = container.fill(files).await
        {
            container.remove().await?;
            return Err(error);
        }
        Ok(container)
    }

    /// Runs the command on this process's own streams. Returns its exit code.
    pub async fn run(&self) -> Result<i64> {
        let options = AttachContainerOptionsBuilder::new()
            .stdin(true)
            .stdout(true)
            .stderr(true)
            .stream(true)
            .build();
        let client = &self.engine.client;
        let streams = client.attach_container(&self.id, Some(options)).await?;
        // The wait is asked for first, because the container is gone as soon as it ends.
        let (code, ()) = tokio::try_join!(biased; self.wait(), self.start(streams))?;
        Ok(code)
    }

    pub async fn remove(&self) -> Result<()> {
        self.engine.remove_container(&self.id).await
    }

    async fn fill(&self, files: Arc<dyn FileSource>) -> Result<()> {
        let archive = Archive::of(files, WORKSPACE_USER).await?;
        self.engine.upload(&self.id, REPO_DIR, archive).await
    }

    /// Returns when the container's output ends.
    async fn start(&self, streams: AttachContainerResults) -> Result<()> {
        let client = &self.engine.client;
        client.start_container(&self.id, None).await?;
        let resize = |size: WindowSize| async move {
            let options = ResizeContainerTTYOptionsBuilder::new()
                .h(size.rows.into())
                .w(size.columns.into())
                .build();
            // This fails if the command has ended or has no terminal, and then the size is of no
            // use.
            let _ = client.resize_container_tty(&self.id, options).await;
        };
        exec::join_to_terminal(streams, resize).await
    }

    /// Returns the exit code once the container has been removed.
    async fn wait(&self) -> Result<i64> {
        let options = WaitContainerOptionsBuilder::new()
            .condition("removed")
            .build();
        let mut endings = self.engine.client.wait_container(&self.id, Some(options));
        match endings.next().await {
            Some(Ok(ending)) => Ok(ending.status_code),
            Some(Err(Error::DockerContainerWaitError { code, .. })) => Ok(code),
            Some(Err(error)) => Err(error.into()),
            None => bail!("the engine did not say how it ended"),
        }
    }
}

/// Makes the image, and returns the container's settings.
async fn describe(
    engine: &DockerEngine,
    spec: &ExecSpec,
    progress: Progress<'_>,
) -> Result<ContainerCreateBody> {
    let mut env = env_list(&spec.image.env);
    env.push("HOME=/tmp".into());
    let mut host_config = HostConfig {
        runtime: hardening::oci_runtime(engine, &spec.limits).await?,
        // The engine removes it even if this process is killed first.
        auto_remove: Some(true),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..hardening::host_config(&spec.limits)
    };

    let image;
    let working_dir;
    if spec.files.is_some() {
        // Only agentlab's layer has a folder that a new volume can take its owner from.
        image = engine.ensure(&spec.image, WORKSPACE_USER, progress).await?;
        working_dir = REPO_DIR;
        host_config.mounts = Some(vec![anonymous_volume(engine)]);
    } else {
        image = engine.ensure_base(&spec.image, progress).await?.id;
        working_dir = "/tmp";
    }

    Ok(ContainerCreateBody {
        image: Some(image),
        user: Some(WORKSPACE_USER.to_string()),
        entrypoint: Some(spec.command.clone()),
        cmd: Some(Vec::new()),
        working_dir: Some(working_dir.into()),
        env: Some(env),
        tty: Some(terminal::is_present()),
        open_stdin: Some(true),
        stdin_once: Some(true),
        labels: Some(engine.labels(ROLE)),
        host_config: Some(host_config),
        ..Default::default()
    })
}

fn anonymous_volume(engine: &DockerEngine) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(REPO_DIR.into()),
        volume_options: Some(MountVolumeOptions {
            labels: Some(engine.labels(ROLE)),
            ..Default::default()
        }),
        ..Default::default()
    }
}
