//! The [`Runtime`] of a Docker engine.

mod address;
mod cautions;
mod dial;
mod exec;
mod exec_container;
mod hardening;
mod image_volumes;
mod inspection;
mod job;
mod limits;
mod login_carrier;
mod product;
mod service;
mod service_size;
mod workspace;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, Mount, MountType, VolumeCreateRequest};
use bollard::query_parameters::{
    ListContainersOptionsBuilder, ListVolumesOptionsBuilder, RemoveContainerOptionsBuilder,
    RemoveVolumeOptions, RestartContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};

pub(super) use self::address::docker_config_folder;
pub(super) use self::dial::{is_ssh, relay_through_ssh};
pub use self::exec_container::ExecContainer;
pub use self::inspection::Inspection;
pub use self::limits::Limit;
pub(super) use self::product::Product;
use super::image::BuildLocks;
use super::services::{ImageHints, ServiceContainer, ServicesSpec, TestResult};
use super::{
    Archive, BindMount, Caution, Container, Duplex, JobSpec, JobState, Limits, OutputSink, Role,
    Runtime, Visitor, WorkspaceContainer, resource_name,
};
use crate::base::retry::RetryPolicy;
use crate::model::machine::Machine;
use crate::protocol::VOLUME_DIR;
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;

/// They last for about half a minute.
const MAX_REMOVAL_TRIES: u32 = 35;

const REPO_LABEL: &str = "agentlab.repo";
pub(super) const ROLE_LABEL: &str = "agentlab.role";

#[derive(Clone)]
pub struct DockerEngine {
    pub(super) client: Docker,
    pub(super) product: Product,
    pub(super) machine: Machine,
    repo_id: String,
    pub(super) build_locks: Arc<BuildLocks>,
}

impl DockerEngine {
    /// Connects to this machine's own engine.
    pub async fn connect(repo_id: &str) -> Result<Self> {
        Self::connect_to(repo_id, None).await
    }

    pub(super) async fn connect_to(repo_id: &str, machine: Option<&Machine>) -> Result<Self> {
        let machine = match machine {
            Some(machine) => machine.clone(),
            None => address::own_machine()?,
        };
        let connection = dial::dial(&machine).await?;
        Ok(Self {
            client: connection.client,
            product: connection.product,
            machine,
            repo_id: repo_id.into(),
            build_locks: Arc::default(),
        })
    }

    pub(super) fn resource_name(&self, suffix: &str) -> String {
        resource_name(&self.repo_id, suffix)
    }

    fn labels(&self, role: &str) -> HashMap<String, String> {
        HashMap::from([
            (REPO_LABEL.into(), self.repo_id.clone()),
            (ROLE_LABEL.into(), role.into()),
        ])
    }

    fn role_filter(&self, role: Role) -> HashMap<&'static str, Vec<String>> {
        let labels = self.labels(role.label());
        let conditions = labels.iter().map(|(name, value)| format!("{name}={value}"));
        HashMap::from([("label", conditions.collect())])
    }

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        unless_missing(self.client.inspect_container(name, None).await)
    }

    /// Makes the volume if it is not there, and returns its mount at `target`.
    async fn ensure_volume(&self, name: &str, role: Role, target: &str) -> Result<Mount> {
        let request = VolumeCreateRequest {
            name: Some(name.into()),
            labels: Some(self.labels(role.label())),
            ..Default::default()
        };
        self.client.create_volume(request).await?;
        Ok(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name.into()),
            target: Some(target.into()),
            ..Default::default()
        })
    }

    /// Unpacks an archive in a folder of a container.
    async fn upload(&self, container: &str, folder: &str, files: Archive) -> Result<()> {
        let options = UploadToContainerOptionsBuilder::new().path(folder).build();
        let body = bollard::body_try_stream(files.into_stream()?);
        let upload = self
            .client
            .upload_to_container(container, Some(options), body);
        Ok(upload.await?)
    }
}

#[async_trait]
impl Runtime for DockerEngine {
    fn address(&self) -> &str {
        &self.machine.address
    }

    async fn version(&self) -> Result<String> {
        let version = self.client.version().await?.version.unwrap_or_default();
        Ok(format!("{} {version}", self.product))
    }

    async fn is_rootless(&self) -> Result<bool> {
        Ok(cautions::is_rootless(&self.client.info().await?))
    }

    async fn cautions(&self) -> Result<Vec<Caution>> {
        cautions::of(self).await
    }

    async fn creation_warnings(&self, image: &str, limits: &Limits) -> Result<Vec<String>> {
        cautions::creation_warnings(self, image, limits).await
    }

    async fn ping(&self) -> Result<()> {
        tokio::time::timeout(dial::CONNECT_TIMEOUT, self.client.ping()).await??;
        Ok(())
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        // Podman takes these two, and does not list them.
        if matches!(name, "host" | "none") {
            return Ok(true);
        }
        let network = unless_missing(self.client.inspect_network(name, None).await)?;
        Ok(network.is_some())
    }

    async fn check_limits(&self, limits: &Limits) -> Result<()> {
        hardening::oci_runtime(self, limits).await?;
        Ok(())
    }

    fn check_services(&self, _: &ServicesSpec) -> Result<()> {
        Ok(())
    }

    async fn ensure_workspace(&self, name: &str, container: WorkspaceContainer<'_>) -> Result<()> {
        workspace::ensure(self, name, container).await
    }

    async fn restart_workspace(&self, name: &str) -> Result<()> {
        let at_once = RestartContainerOptionsBuilder::new().t(0).build();
        Ok(self.client.restart_container(name, Some(at_once)).await?)
    }

    async fn remove_workspace(&self, name: &str) -> Result<()> {
        workspace::remove(self, name).await
    }

    async fn foreign_volumes(&self, name: &str) -> Result<Vec<String>> {
        workspace::foreign_volumes(self, name).await
    }

    async fn carry_login(&self, keeper: &str, borrower: &str, arguments: &[&str]) -> Result<()> {
        login_carrier::run(self, keeper, borrower, arguments).await
    }

    async fn is_running(&self, name: &str) -> Result<bool> {
        let state = self.inspect(name).await?.and_then(|found| found.state);
        Ok(state.is_some_and(|state| state.running == Some(true)))
    }

    async fn open_exec(&self, name: &str, argv: &[&str]) -> Result<Duplex> {
        exec::open(&self.client, name, argv).await
    }

    async fn exec_output(&self, name: &str, argv: &[&str]) -> Result<Option<String>> {
        exec::output(&self.client, name, argv).await
    }

    async fn exec_on_terminal(&self, name: &str, argv: &[String], user: Visitor) -> Result<i64> {
        exec::on_terminal(&self.client, name, argv, user).await
    }

    async fn create_job(&self, name: &str, spec: JobSpec) -> Result<()> {
        job::create(self, name, spec).await
    }

    async fn start_job(&self, name: &str, job: &Job) -> Result<()> {
        job::start(&self.client, name, job).await
    }

    async fn forbid_start(&self, name: &str) -> Result<bool> {
        // If it cannot be started, it stays unstarted, and no other daemon can start it either.
        let _ = job::start_without_job(&self.client, name).await;
        Ok(self.job_state(name).await? == JobState::NeverStarted)
    }

    async fn follow_job(&self, name: &str, output: OutputSink<'_>) -> Result<()> {
        job::follow(&self.client, name, output).await
    }

    async fn job_state(&self, name: &str) -> Result<JobState> {
        let state = self.inspect(name).await?.and_then(|found| found.state);
        Ok(state.map_or(JobState::Gone, job::state_of))
    }

    async fn job_verdict(&self, name: &str) -> Result<Option<Verdict>> {
        job::verdict(&self.client, name).await
    }

    async fn start_service(&self, name: &str, spec: ServiceContainer<'_>) -> Result<ImageHints> {
        service::start(self, name, spec).await
    }

    async fn service_state(&self, name: &str) -> Result<JobState> {
        self.job_state(name).await
    }

    async fn test_service(&self, name: &str, argv: &[String]) -> Result<TestResult> {
        service::test(&self.client, name, argv).await
    }

    async fn service_log(&self, name: &str) -> Result<String> {
        service::last_lines(&self.client, name).await
    }

    async fn size_of_services(
        &self,
        workspace: &str,
        counter: &str,
        services: &[String],
    ) -> Result<u64> {
        service_size::measure(self, workspace, counter, services).await
    }

    async fn containers(&self, role: Role) -> Result<Vec<Container>> {
        let options = ListContainersOptionsBuilder::new()
            .all(true)
            .filters(&self.role_filter(role))
            .build();
        let mut containers = Vec::new();
        for found in self.client.list_containers(Some(options)).await? {
            let Some(name) = found.names.iter().flatten().next() else {
                continue;
            };
            containers.push(Container {
                name: name.trim_start_matches('/').into(),
                is_running: found.state.is_some_and(|state| state.as_ref() == "running"),
            });
        }
        Ok(containers)
    }

    async fn volumes(&self, role: Role) -> Result<Vec<String>> {
        let options = ListVolumesOptionsBuilder::new()
            .filters(&self.role_filter(role))
            .build();
        let listing = self.client.list_volumes(Some(options)).await?;
        let volumes = listing.volumes.unwrap_or_default();
        Ok(volumes.into_iter().map(|volume| volume.name).collect())
    }

    async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new()
            .force(true)
            .v(true)
            .build();
        let mut tries = 1;
        loop {
            match self
                .client
                .remove_container(name, Some(options.clone()))
                .await
            {
                // Another process is removing it.
                Err(Error::DockerResponseServerError {
                    status_code: 409, ..
                }) if tries < MAX_REMOVAL_TRIES => {}
                other => return unless_missing(other).map(drop),
            }
            tokio::time::sleep(RetryPolicy::REMOVAL.wait(tries)).await;
            tries += 1;
        }
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        let options = None::<RemoveVolumeOptions>;
        unless_missing(self.client.remove_volume(name, options).await)?;
        Ok(())
    }
}

fn bind_mount(mount: &BindMount) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.clone()),
        target: Some(mount.target.clone()),
        read_only: Some(mount.read_only),
        ..Default::default()
    }
}

/// An environment as the engine takes it.
fn env_list(env: &std::collections::BTreeMap<String, String>) -> Vec<String> {
    env.iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

/// Turns the engine's "not found" into `None`.
pub(super) fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
