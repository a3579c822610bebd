//! An agent's persistent container and its two volumes.

use std::time::Duration;

use anyhow::Result;
use bollard::errors::Error::DockerResponseServerError;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{CreateContainerOptionsBuilder, RestartContainerOptionsBuilder};
use futures_util::TryStreamExt;

use super::engine::hardened;
use super::{Engine, Guest, Progress, WorkspaceSpec};
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::config::User;
use crate::protocol::mux::Incoming;
use crate::protocol::{DISK_VARIABLE, GUEST, REPO_DIR, SCRATCH_DIR, USER_HOME};

pub const WORKSPACE_USER: User = User {
    uid: 1000,
    gid: 1000,
};
const SPEC_LABEL: &str = "agentlab.spec";

#[derive(Clone)]
pub struct Workspace {
    pub(super) engine: Engine,
    /// The container's.
    pub name: String,
}

impl Workspace {
    pub const ROLE: &str = "workspace";

    /// `seat` counts the agent's workspaces from 0.
    pub fn new(engine: &Engine, agent: &str, seat: usize) -> Self {
        let number = if seat == 0 {
            String::new()
        } else {
            format!("-{}", seat + 1)
        };
        Self {
            engine: engine.clone(),
            name: engine.name(&format!("-{agent}{number}")),
        }
    }

    /// Leaves the container running as the approval describes it. One that differs is replaced; its volumes stay.
    pub async fn ensure(&self, blueprint: &WorkspaceSpec, progress: Progress<'_>) -> Result<()> {
        let (
            Self { engine, name },
            WorkspaceSpec {
                repo,
                recipe,
                limits,
                ..
            },
        ) = (self, blueprint);
        let (binds, runtime) = (
            blueprint.binds(&engine.address)?,
            engine.runtime(limits.runtime.as_deref()).await?,
        );
        let image = engine
            .ensure_image(repo, recipe, WORKSPACE_USER, progress)
            .await?;
        let env = recipe
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let disk = format!("{DISK_VARIABLE}={}", limits.disk.0);
        let mounts = vec![
            engine
                .volume(format!("{name}-clone"), Self::ROLE, "/workspace")
                .await?,
            engine
                .volume(format!("{name}-config"), Self::ROLE, USER_HOME)
                .await?,
        ];
        let mut container = ContainerCreateBody {
            image: Some(image),
            user: Some(WORKSPACE_USER.to_string()),
            entrypoint: Some(vec![GUEST.into()]),
            cmd: Some(vec!["idle".into()]),
            working_dir: Some(REPO_DIR.into()),
            env: Some(env.chain([format!("HOME={USER_HOME}"), disk]).collect()),
            host_config: Some(HostConfig {
                mounts: Some([mounts, binds].concat()),
                runtime,
                nano_cpus: engine.cpu_limit(limits.cpus).await?,
                ..hardened(limits)
            }),
            ..Default::default()
        };
        let mut spec = serde_json::to_value(&container)?;
        spec.sort_all_objects();
        let spec = text::digest([spec.to_string()]);
        container.labels = Some(
            engine
                .labels(Self::ROLE)
                .into_iter()
                .chain([(SPEC_LABEL.into(), spec.clone())])
                .collect(),
        );

        self.create_unless_there(container, &spec).await?;
        if !self.is_running().await? {
            let _effect = crate::base::fail_points::around("container start");
            engine.docker.start_container(name, None).await?;
        }
        self.check_mounts(blueprint).await
    }

    /// The daemon and a person's `attach` may both be at it.
    async fn create_unless_there(&self, container: ContainerCreateBody, spec: &str) -> Result<()> {
        let (Self { engine, name }, mut patience) = (self, 0..100);
        loop {
            match engine
                .inspect(name)
                .await?
                .map(|found| found.config?.labels?.remove(SPEC_LABEL))
            {
                Some(Some(found)) if found == spec => return Ok(()),
                Some(_) => engine.remove_container(name).await?,
                None => {}
            }
            let options = CreateContainerOptionsBuilder::new().name(name).build();
            match engine
                .docker
                .create_container(Some(options), container.clone())
                .await
            {
                Err(DockerResponseServerError {
                    status_code: 409, ..
                }) if patience.next().is_some() => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                created => return Ok(created.map(drop)?),
            }
        }
    }

    pub async fn check_mounts(&self, blueprint: &WorkspaceSpec) -> Result<()> {
        blueprint.binds(&self.engine.address)?;
        let is_barred = format!("test -d {SCRATCH_DIR} && ! test -w {SCRATCH_DIR}");
        if let Some(folder) = blueprint.scratch()
            && self.is_running().await?
            && self.passes(&is_barred).await?
        {
            let uid = WORKSPACE_USER.uid;
            refuse!(
                "the agent cannot write to its `mounts.scratch`",
                "run `sudo chown {uid} {folder}`, then `agentlab resume`"
            );
        }
        Ok(())
    }

    /// With `restart`, whatever is running in it is killed first.
    pub async fn connect(&self, restart: bool) -> Result<(Guest, Incoming)> {
        // The previous guest may need a moment to go. A restart would end a person's shell, so it comes last.
        for _ in 0..if restart { 0 } else { 5 } {
            if let Ok(pipe) = Guest::connect(self).await {
                return Ok(pipe);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.restart().await?;
        Guest::connect(self).await
    }

    /// With its volumes.
    pub async fn remove(&self) -> Result<()> {
        self.engine.remove_container(&self.name).await?;
        self.engine
            .remove_volume(&format!("{}-clone", self.name))
            .await?;
        self.engine
            .remove_volume(&format!("{}-config", self.name))
            .await
    }

    /// The volumes that it has and that are not its own.
    pub async fn foreign_volumes(&self) -> Result<Vec<String>> {
        let mounts = self
            .engine
            .inspect(&self.name)
            .await?
            .and_then(|found| found.mounts)
            .unwrap_or_default();
        let is_foreign = |volume: &String| {
            volume.starts_with("agentlab-")
                && !matches!(volume.strip_prefix(&self.name), Some("-clone" | "-config"))
        };
        Ok(mounts
            .into_iter()
            .filter_map(|mount| mount.name)
            .filter(is_foreign)
            .collect())
    }

    pub async fn passes(&self, shell_line: &str) -> Result<bool> {
        Ok(self.ask(&["sh", "-c", shell_line]).await?.is_some())
    }

    pub async fn is_running(&self) -> Result<bool> {
        Ok(self
            .engine
            .inspect(&self.name)
            .await?
            .and_then(|found| found.state?.running)
            == Some(true))
    }

    /// Kills every process in it: the backstop for a guest that did not.
    async fn restart(&self) -> Result<()> {
        Ok(self
            .engine
            .docker
            .restart_container(
                &self.name,
                Some(RestartContainerOptionsBuilder::new().t(0).build()),
            )
            .await?)
    }

    /// What a short command prints, or `None` if it fails or is not in the image.
    pub async fn ask(&self, argv: &[&str]) -> Result<Option<String>> {
        let options = CreateExecOptions {
            cmd: Some(argv.to_vec()),
            // Outside the clone and the config volume, it sees nothing that an agent wrote.
            working_dir: Some("/"),
            env: Some(vec!["HOME=/tmp"]),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let docker = &self.engine.docker;
        let exec = docker.create_exec(&self.name, options).await?.id;
        let StartExecResults::Attached { output, .. } = docker.start_exec(&exec, None).await?
        else {
            return Ok(None);
        };
        let printed: String = output
            .map_ok(|chunk| chunk.to_string())
            .try_collect()
            .await?;
        Ok((docker.inspect_exec(&exec).await?.exit_code == Some(0)).then_some(printed))
    }
}
