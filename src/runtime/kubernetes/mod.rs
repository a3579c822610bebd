//! The [`Runtime`] of one namespace of a Kubernetes cluster.
//!
//! A Docker engine builds the images. They are pushed to a registry when a pod first needs them.

mod claims;
mod connect;
mod errors;
mod exec;
mod exec_pod;
mod images;
mod job;
mod login_carrier;
mod manifest;
mod names;
mod pods;
mod rights;
mod service;
mod side_containers;
mod startup;
mod workspace;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{Api, Client};

use self::errors::Explain;
pub use self::exec_pod::ExecPod;
use self::images::Publisher;
pub use self::workspace::PodInspection;
use super::docker::DockerEngine;
use super::services::{ImageHints, ServiceContainer, Services, ServicesSpec, TestResult};
use super::{
    Caution, Container, Duplex, JobSpec, JobState, Limits, OutputSink, Role, Runtime, Visitor,
    WorkspaceContainer,
};
use crate::model::config::Kubernetes;
use crate::model::machine::{CLUSTER_NETWORKS, ClusterAccess};
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;

#[derive(Clone)]
pub struct Cluster {
    address: String,
    client: Client,
    pods: Api<Pod>,
    claims: Api<PersistentVolumeClaim>,
    namespace: String,
    /// The same for every daemon of one control repo, so that one can take over another's pods.
    pub(super) owner: String,
    settings: Kubernetes,
    /// What the builder's images run on, such as `amd64`.
    processor: String,
    publisher: Arc<Publisher>,
}

impl Cluster {
    pub async fn connect(
        address: &str,
        access: &ClusterAccess,
        owner: &str,
        builder: DockerEngine,
    ) -> Result<Self> {
        let client = connect::client(&access.context).await?;
        let cluster = Self {
            address: address.into(),
            pods: Api::namespaced(client.clone(), &access.namespace),
            claims: Api::namespaced(client.clone(), &access.namespace),
            client,
            namespace: access.namespace.clone(),
            owner: owner.into(),
            settings: access.settings.clone(),
            processor: builder.processor().await?,
            publisher: Arc::new(Publisher::new(builder, &access.registry)),
        };
        cluster.ping().await?;
        Ok(cluster)
    }

    pub fn builder(&self) -> &DockerEngine {
        &self.publisher.builder
    }
}

#[async_trait]
impl Runtime for Cluster {
    fn address(&self) -> &str {
        &self.address
    }

    async fn version(&self) -> Result<String> {
        let version = self.client.apiserver_version().await.explained(self)?;
        Ok(format!("Kubernetes {}", version.git_version))
    }

    async fn is_rootless(&self) -> Result<bool> {
        Ok(false)
    }

    async fn cautions(&self) -> Result<Vec<Caution>> {
        let mut cautions = rights::missing(self).await?;
        if self.builder().builds_on_host_network().await? {
            cautions.push(Caution::BuildsOnHostNetwork);
        }
        Ok(cautions)
    }

    async fn creation_warnings(&self, image: &str, limits: &Limits) -> Result<Vec<String>> {
        workspace::try_admission(self, image, limits).await?;
        Ok(Vec::new())
    }

    async fn ping(&self) -> Result<()> {
        self.version().await.map(drop)
    }

    async fn has_network(&self, name: &str) -> Result<bool> {
        Ok(CLUSTER_NETWORKS.contains(&name))
    }

    /// The cluster judges the limits when it is given a pod.
    async fn check_limits(&self, _: &Limits) -> Result<()> {
        Ok(())
    }

    fn check_services(&self, services: &ServicesSpec) -> Result<()> {
        service::refuse_shared_volumes(services)
    }

    async fn ensure_workspace(&self, name: &str, container: WorkspaceContainer<'_>) -> Result<()> {
        workspace::ensure(self, name, container).await
    }

    async fn restart_workspace(&self, name: &str) -> Result<()> {
        workspace::restart(self, name).await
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
        Ok(self.pod(name).await?.as_ref().is_some_and(pods::is_running))
    }

    async fn open_exec(&self, name: &str, argv: &[&str]) -> Result<Duplex> {
        self.main_container(name).open(argv).await
    }

    async fn exec_output(&self, name: &str, argv: &[&str]) -> Result<Option<String>> {
        let argv = exec::in_folder("/", &["HOME=/tmp"], argv);
        let ended = self.main_container(name).run(&argv).await?;
        Ok((ended.code == 0).then_some(ended.stdout))
    }

    async fn exec_on_terminal(&self, name: &str, argv: &[String], user: Visitor) -> Result<i64> {
        workspace::visit(self, name, argv, user).await
    }

    async fn create_job(&self, name: &str, spec: JobSpec) -> Result<()> {
        job::create(self, name, spec).await
    }

    async fn start_job(&self, name: &str, job: &Job) -> Result<()> {
        job::start(self, name, job).await
    }

    async fn forbid_start(&self, name: &str) -> Result<bool> {
        job::forbid_start(self, name).await
    }

    async fn follow_job(&self, name: &str, output: OutputSink<'_>) -> Result<()> {
        job::follow(self, name, output).await
    }

    async fn job_state(&self, name: &str) -> Result<JobState> {
        Ok(job::state_of(self.pod(name).await?.as_ref()))
    }

    async fn job_verdict(&self, name: &str) -> Result<Option<Verdict>> {
        Ok(self.pod(name).await?.as_ref().and_then(job::verdict_of))
    }

    async fn start_service(&self, name: &str, spec: ServiceContainer<'_>) -> Result<ImageHints> {
        service::start(self, name, spec).await
    }

    async fn service_state(&self, name: &str) -> Result<JobState> {
        service::state(self, name).await
    }

    async fn test_service(&self, name: &str, argv: &[String]) -> Result<TestResult> {
        service::test(self, name, argv).await
    }

    async fn service_log(&self, name: &str) -> Result<String> {
        service::last_lines(self, name).await
    }

    async fn size_of_services(&self, _: &str, _: &str, services: &[String]) -> Result<u64> {
        service::size(self, services).await
    }

    async fn containers(&self, role: Role) -> Result<Vec<Container>> {
        if role == Role::Service {
            return service::running(self).await;
        }
        let mut containers = Vec::new();
        for pod in self.pods_in(role).await? {
            let is_running = match role {
                Role::Job => job::state_of(Some(&pod)) == JobState::Running,
                _ => pods::is_running(&pod),
            };
            let name = names::name_of(&pod);
            containers.push(Container { name, is_running });
        }
        Ok(containers)
    }

    async fn volumes(&self, role: Role) -> Result<Vec<String>> {
        self.claims_in(role).await
    }

    async fn remove_container(&self, name: &str) -> Result<()> {
        if Services::workspace_of(name) == name {
            self.remove_pod(name).await
        } else {
            service::stop(self, name).await
        }
    }

    async fn remove_volume(&self, name: &str) -> Result<()> {
        self.remove_claim(name).await
    }
}
