//! A hardened container for one command of a person's, removed when that ends.

use std::path::Path;

use anyhow::{Context, Result};
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, ResizeContainerTTYOptionsBuilder,
    UploadToContainerOptionsBuilder, WaitContainerOptionsBuilder,
};
use futures_util::StreamExt;

use super::archive::Archive;
use super::engine::hardened;
use super::shell::{converse, has_terminal};
use super::{Engine, ImageSpec, Progress, WORKSPACE_USER};
use crate::model::config;
use crate::model::names::Sha;
use crate::protocol::REPO_DIR;

pub struct ExecContainer {
    engine: Engine,
    id: String,
}

impl ExecContainer {
    /// With `tree`, it starts in a copy of those files.
    pub async fn create(
        engine: Engine,
        (repo, tree): (&Path, Option<Sha>),
        (recipe, limits): (&ImageSpec, &config::Workspace),
        command: Vec<String>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let runtime = engine.runtime(limits.runtime.as_deref()).await?;
        // Only agentlab's layer has a folder that a new volume can take its owner from.
        let image = match tree {
            Some(_) => {
                engine
                    .ensure_image(repo, recipe, WORKSPACE_USER, progress)
                    .await?
            }
            None => engine.ensure_base(repo, recipe, progress).await?,
        };
        let labels = Some(engine.labels("exec"));
        let volume_options = Some(MountVolumeOptions {
            labels: labels.clone(),
            ..Default::default()
        });
        let files = Mount {
            typ: Some(MountType::VOLUME),
            target: Some(REPO_DIR.into()),
            volume_options,
            ..Default::default()
        };
        let container = ContainerCreateBody {
            image: Some(image),
            user: Some(WORKSPACE_USER.to_string()),
            entrypoint: Some(command),
            cmd: Some(Vec::new()),
            working_dir: Some(if tree.is_some() { REPO_DIR } else { "/tmp" }.into()),
            env: Some(
                recipe
                    .env
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .chain(["HOME=/tmp".into()])
                    .collect(),
            ),
            tty: Some(has_terminal()),
            open_stdin: Some(true),
            stdin_once: Some(true),
            labels,
            host_config: Some(HostConfig {
                mounts: tree.map(|_| vec![files]),
                runtime,
                // Also if this process is killed first.
                auto_remove: Some(true),
                log_config: Some(HostConfigLogConfig {
                    typ: Some("none".into()),
                    config: None,
                }),
                ..hardened(limits)
            }),
            ..Default::default()
        };
        let this = Self {
            id: engine.docker.create_container(None, container).await?.id,
            engine,
        };
        if let Some(tree) = tree
            && let Err(error) = this.fill(repo, tree).await
        {
            return this.remove().await.and(Err(error));
        }
        Ok(this)
    }

    /// On this process's own streams. Returns the exit code.
    pub async fn run(&self) -> Result<i64> {
        let (docker, id) = (&self.engine.docker, &self.id);
        let options = AttachContainerOptionsBuilder::new()
            .stdin(true)
            .stdout(true)
            .stderr(true)
            .stream(true)
            .build();
        let attached = docker.attach_container(id, Some(options)).await?;
        let ended = async {
            match docker
                .wait_container(
                    id,
                    Some(
                        WaitContainerOptionsBuilder::new()
                            .condition("removed")
                            .build(),
                    ),
                )
                .next()
                .await
            {
                Some(Err(Error::DockerContainerWaitError { code, .. })) => Ok(code),
                ended => anyhow::Ok(
                    ended
                        .context("the engine did not say how it ended")??
                        .status_code,
                ),
            }
        };
        let talk = async {
            docker.start_container(id, None).await?;
            let size = |rows: u16, columns: u16| {
                ResizeContainerTTYOptionsBuilder::new()
                    .h(rows.into())
                    .w(columns.into())
                    .build()
            };
            converse(attached, async |rows, columns| {
                drop(docker.resize_container_tty(id, size(rows, columns)).await)
            })
            .await
        };
        // The wait is asked for first, since the container is gone as soon as it ends.
        Ok(tokio::try_join!(biased; ended, talk)?.0)
    }

    pub async fn remove(&self) -> Result<()> {
        self.engine.remove_container(&self.id).await
    }

    async fn fill(&self, repo: &Path, tree: Sha) -> Result<()> {
        let files = Archive::new(WORKSPACE_USER)?
            .with_tree(repo.into(), tree, |_| true)
            .await?
            .into_stream()?;
        let options = UploadToContainerOptionsBuilder::new()
            .path(REPO_DIR)
            .build();
        Ok(self
            .engine
            .docker
            .upload_to_container(&self.id, Some(options), bollard::body_try_stream(files))
            .await?)
    }
}
