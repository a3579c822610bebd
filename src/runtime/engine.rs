//! The connection to a Docker engine, and what every agentlab container has in common.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{
    ContainerInspectResponse, HostConfig, HostConfigLogConfig, Mount, MountType,
    VolumeCreateRequest,
};
use bollard::query_parameters::{
    ListContainersOptionsBuilder, ListVolumesOptionsBuilder, RemoveContainerOptionsBuilder,
    RemoveVolumeOptions,
};

use super::dial;
use crate::base::problem::refuse;
use crate::model::config;
use crate::model::edges::Machine;
use crate::model::values::Cpus;

const REPO_LABEL: &str = "agentlab.repo";
pub(super) const ROLE_LABEL: &str = "agentlab.role";

/// An engine, as one control repo uses it.
#[derive(Clone)]
pub struct Engine {
    pub(super) docker: Docker,
    pub address: String,
    repo_id: String,
    /// Agents share an image, so they wait for one build instead of each making it.
    pub(super) building: Arc<tokio::sync::Mutex<()>>,
}

impl Engine {
    /// To this machine's own.
    pub async fn connect(repo_id: &str) -> Result<Self> {
        Self::at(repo_id, None).await
    }

    pub(super) async fn at(repo_id: &str, machine: Option<&Machine>) -> Result<Self> {
        let machine = machine.cloned().map_or_else(dial::own_machine, Ok)?;
        Ok(Self {
            docker: dial::dial(&machine).await?,
            address: machine.address,
            repo_id: repo_id.into(),
            building: Arc::default(),
        })
    }

    pub async fn version(&self) -> Result<String> {
        Ok(self.docker.version().await?.version.unwrap_or_default())
    }

    pub async fn has_network(&self, name: &str) -> Result<bool> {
        Ok(unless_missing(self.docker.inspect_network(name, None).await)?.is_some())
    }

    /// The engine's name for a runtime that the config asks for.
    pub(super) async fn runtime(&self, wanted: Option<&str>) -> Result<Option<String>> {
        let Some(wanted) = wanted else {
            return Ok(None);
        };
        let mut known: Vec<String> = self
            .docker
            .info()
            .await?
            .runtimes
            .unwrap_or_default()
            .into_keys()
            .collect();
        let is_gvisor = |name: &str| matches!(&*name.to_lowercase(), "gvisor" | "runsc");
        known.sort_by_key(|name| (name != wanted, name.clone()));
        match known
            .iter()
            .find(|name| *name == wanted || is_gvisor(name) && is_gvisor(wanted))
        {
            Some(name) => Ok(Some(name.clone())),
            None => {
                let known = known.join(", ");
                refuse!(
                    "the engine has no runtime `{wanted}`, only {known}",
                    "for gVisor, install runsc, run `runsc install` and restart the engine"
                )
            }
        }
    }

    /// In billionths of a core. An engine refuses more cores than it has, and any limit that it cannot enforce.
    pub(super) async fn cpu_limit(&self, wanted: Cpus) -> Result<Option<i64>> {
        let info = self.docker.info().await?;
        if info.cpu_cfs_quota == Some(false) {
            return Ok(None);
        }
        let cores = info.ncpu.unwrap_or(1).max(1);
        Ok(Some(wanted.billionths.min(cores * 1_000_000_000)))
    }

    /// The names of this repo's containers in a role, each with whether it is running.
    pub async fn containers(&self, role: &str) -> Result<Vec<(String, bool)>> {
        let options = ListContainersOptionsBuilder::new()
            .all(true)
            .filters(&self.filter(role))
            .build();
        let containers = self
            .docker
            .list_containers(Some(options))
            .await?
            .into_iter()
            .filter_map(|container| {
                let is_running = container
                    .state
                    .is_some_and(|state| state.as_ref() == "running");
                Some((
                    container.names?.first()?.trim_start_matches('/').to_owned(),
                    is_running,
                ))
            });
        Ok(containers.collect())
    }

    pub async fn volumes(&self, role: &str) -> Result<Vec<String>> {
        let options = ListVolumesOptionsBuilder::new()
            .filters(&self.filter(role))
            .build();
        Ok(self
            .docker
            .list_volumes(Some(options))
            .await?
            .volumes
            .into_iter()
            .flatten()
            .map(|volume| volume.name)
            .collect())
    }

    /// Kills it if it is running. Its named volumes stay.
    pub async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new()
            .force(true)
            .v(true)
            .build();
        unless_missing(self.docker.remove_container(name, Some(options)).await).map(drop)
    }

    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        unless_missing(
            self.docker
                .remove_volume(name, None::<RemoveVolumeOptions>)
                .await,
        )
        .map(drop)
    }

    pub(super) fn name(&self, suffix: &str) -> String {
        format!("agentlab-{}{suffix}", self.repo_id)
    }

    pub(super) fn labels(&self, role: &str) -> HashMap<String, String> {
        [
            (REPO_LABEL.into(), self.repo_id.clone()),
            (ROLE_LABEL.into(), role.into()),
        ]
        .into()
    }

    pub(super) async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        unless_missing(self.docker.inspect_container(name, None).await)
    }

    /// Makes the volume if it is not there.
    pub(super) async fn volume(&self, name: String, role: &str, at: &str) -> Result<Mount> {
        let request = VolumeCreateRequest {
            name: Some(name.clone()),
            labels: Some(self.labels(role)),
            ..Default::default()
        };
        self.docker.create_volume(request).await?;
        Ok(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name),
            target: Some(at.into()),
            ..Default::default()
        })
    }

    fn filter(&self, role: &str) -> HashMap<&str, Vec<String>> {
        [(
            "label",
            self.labels(role)
                .iter()
                .map(|(label, value)| format!("{label}={value}"))
                .collect(),
        )]
        .into()
    }
}

pub(super) fn hardened(limits: &config::Workspace) -> HostConfig {
    HostConfig {
        // All traffic goes through the pipe, where the host decides.
        network_mode: Some("none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        // A setuid binary in the image must not hand root back.
        security_opt: Some(vec!["no-new-privileges".into()]),
        // The guest and the CLIs stay as the image has them.
        readonly_rootfs: Some(true),
        // The CLIs run programs from /tmp, and exit 0 having done nothing if they cannot.
        tmpfs: Some([("/tmp".into(), "rw,exec,nosuid,nodev,mode=1777".into())].into()),
        memory: Some(limits.memory.0),
        // Equal to `memory`, so that swap is no way round it.
        memory_swap: Some(limits.memory.0),
        pids_limit: Some(limits.pids.get().into()),
        // Reaps the orphans of a person's `docker exec`.
        init: Some(true),
        // Some log drivers cannot be read back, and an execution's log must outlive the daemon.
        log_config: Some(HostConfigLogConfig {
            typ: Some("json-file".into()),
            config: Some([("max-size".into(), "256m".into())].into()),
        }),
        ..Default::default()
    }
}

pub(super) fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>> {
    match result {
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        result => Ok(Some(result?)),
    }
}
