//! The containers that run beside a workspace for one task, such as a database for its tests.
//!
//! They share the workspace's loopback, so they need no network of their own and have no way out.
//! Nothing of them outlasts [`Services::remove`], not even their data.

mod meter;
mod readiness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;

pub use self::meter::ServicesMeter;
pub use self::readiness::ServiceFailure;
use self::readiness::{Readiness, Waiter};
use super::{Engine, FileSource, ImageSpec, JobState, Limits, Progress, Role, WorkspaceSpec};
use crate::base::problem::refuse;
use crate::model::compose::{self, Healthcheck, Mount};

/// It stands between a workspace's name and that of its service. No agent's name has a dot.
const NAME_SEPARATOR: &str = ".service.";
/// Under these runtimes, containers can share a loopback. A sandbox such as gVisor has its own.
const PLAIN_RUNTIMES: [&str; 3] = ["runc", "crun", "io.containerd.runc.v2"];

/// An entrypoint that starts as root needs these to hand its files to the service's own user and
/// to become that user. None of them reaches outside the container, or lets it read the loopback's
/// traffic.
pub(super) const CAPABILITIES: [&str; 9] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETGID",
    "SETPCAP",
    "SETUID",
];

/// How many lines of its log a failure shows.
pub(super) const LAST_LINES: i64 = 20;
/// How much is kept of what a health test prints.
pub(super) const MAX_TEST_OUTPUT: usize = 4 << 10;

/// All that runs beside a workspace.
#[derive(Clone, Default, PartialEq)]
pub struct ServicesSpec {
    pub services: Vec<ServiceSpec>,
    /// The names that lead to the shared loopback.
    pub host_names: BTreeSet<String>,
    /// What the definition asks for and does not get.
    pub left_out: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct ServiceSpec {
    /// Its mounts of the repo are ignored here. They have become `files`.
    pub settings: compose::Service,
    pub image: ImageSpec,
    pub files: Option<ServiceFiles>,
    /// It is ready only once it has exited with 0.
    pub must_complete: bool,
    /// The dev container's own service depends on it.
    pub is_needed_by_workspace: bool,
}

/// Files that are copied to a service, by their paths from its root.
#[derive(Clone)]
pub struct ServiceFiles {
    pub source: Arc<dyn FileSource>,
    /// A hash of the files.
    pub id: String,
}

/// A service's container, once its image is built.
pub struct ServiceContainer<'a> {
    /// The container whose loopback it shares.
    pub workspace: &'a str,
    pub image: &'a str,
    pub spec: &'a ServiceSpec,
    pub limits: &'a Limits,
    /// By their paths in the container.
    pub mounts: BTreeMap<String, ServiceMount>,
}

/// A folder that starts as the image has it, or empty if it is in memory.
pub enum ServiceMount {
    Own,
    /// The volume of this name, which other services may mount too.
    Shared(String),
    Memory,
}

/// What an image says about when its service is ready.
#[derive(Default)]
pub struct ImageHints {
    pub ports: Vec<u16>,
    pub healthcheck: Healthcheck,
}

/// How a service's health test ended.
pub struct TestResult {
    pub has_passed: bool,
    pub output: String,
}

/// The services of one workspace.
#[derive(Clone)]
pub struct Services {
    engine: Engine,
    workspace: String,
}

/// Why the services did not all become ready.
pub enum StartError {
    Service(ServiceFailure),
    Engine(anyhow::Error),
}

impl TestResult {
    pub(super) fn new(has_passed: bool, output: &str) -> Self {
        Self {
            has_passed,
            output: output.chars().take(MAX_TEST_OUTPUT).collect(),
        }
    }
}

impl ServicesSpec {
    /// Whether the others can all start without it, and it may then be tried again.
    fn may_start_again(&self, service: &ServiceSpec) -> bool {
        let name = &service.settings.name;
        let mut others = self.services.iter();
        service.settings.restarts
            && !others.any(|other| other.settings.depends_on.contains_key(name))
    }
}

impl Services {
    pub(super) fn new(engine: &Engine, workspace: &str) -> Self {
        Self {
            engine: engine.clone(),
            workspace: workspace.into(),
        }
    }

    /// The workspace that a service's container or volume belongs to.
    pub fn workspace_of(resource: &str) -> &str {
        resource.split(NAME_SEPARATOR).next().unwrap_or_default()
    }

    /// Pulls and builds their images, so that a run is not begun for services that cannot start.
    pub async fn ensure_images(&self, spec: &WorkspaceSpec, progress: Progress<'_>) -> Result<()> {
        for service in &spec.services.services {
            if let Some(runtime) = &spec.limits.oci_runtime
                && !PLAIN_RUNTIMES.contains(&runtime.as_str())
            {
                let name = &service.settings.name;
                refuse!(
                    "under the runtime `{runtime}`, the workspace cannot reach the service `{name}`",
                    "remove `runtime` from the config, or start it in `workspace.setup` instead"
                );
            }
            self.ensure_image(service, progress).await?;
        }
        Ok(())
    }

    /// Starts them afresh, each after those that it depends on, and waits until all are ready.
    pub async fn start(
        &self,
        spec: &WorkspaceSpec,
        progress: Progress<'_>,
    ) -> Result<(), StartError> {
        self.remove().await?;
        let services = &spec.services.services;
        let mut ready = BTreeMap::new();
        for service in services {
            ready.insert(service.settings.name.as_str(), CancellationToken::new());
        }
        let ready = &ready;
        let starts = services.iter().map(|service| async move {
            for name in service.settings.depends_on.keys() {
                if let Some(dependency) = ready.get(name.as_str()) {
                    dependency.cancelled().await;
                }
            }
            match self.start_one(service, &spec.limits, progress).await {
                Ok(()) => ready[service.settings.name.as_str()].cancel(),
                Err(StartError::Service(_)) if spec.services.may_start_again(service) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        });
        try_join_all(starts).await?;
        for service in services {
            if !ready[service.settings.name.as_str()].is_cancelled() {
                self.start_again(service, &spec.limits, progress).await?;
            }
        }
        Ok(())
    }

    /// Such a service often needs another without saying so, and counts on being restarted.
    async fn start_again(
        &self,
        service: &ServiceSpec,
        limits: &Limits,
        progress: Progress<'_>,
    ) -> Result<(), StartError> {
        let name = &service.settings.name;
        progress(&format!(
            "the service {name} has failed, and is started again"
        ));
        let container = self.resource_name(name);
        self.engine.runtime.remove_container(&container).await?;
        match self.start_one(service, limits, progress).await {
            Err(StartError::Service(failure)) if !service.is_needed_by_workspace => {
                progress(&format!("{failure}, and the run goes on without it"));
                Ok(())
            }
            result => result,
        }
    }

    /// The services that have exited with an error since they were started.
    pub async fn failures(&self, spec: &WorkspaceSpec) -> Result<Vec<ServiceFailure>> {
        let mut failures = Vec::new();
        for service in &spec.services.services {
            let name = &service.settings.name;
            let container = self.resource_name(name);
            if let JobState::Exited(code) = self.engine.runtime.service_state(&container).await?
                && code != 0
            {
                let waiter = self.waiter(service, &container);
                failures.push(waiter.exited_with(code).await);
            }
        }
        Ok(failures)
    }

    /// Removes their containers and their data.
    pub async fn remove(&self) -> Result<()> {
        let runtime = &self.engine.runtime;
        let mut containers = runtime.containers(Role::Service).await?;
        containers.retain(|container| Self::workspace_of(&container.name) == self.workspace);
        // While the counter has a service's volume, that is not removed with the service.
        let counter = self.counter_name();
        if containers.iter().any(|found| found.name == counter) {
            runtime.remove_container(&counter).await?;
        }
        let removals = containers
            .iter()
            .map(|container| runtime.remove_container(&container.name));
        join_all(removals)
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        for volume in runtime.volumes(Role::Service).await? {
            if Self::workspace_of(&volume) == self.workspace {
                runtime.remove_volume(&volume).await?;
            }
        }
        Ok(())
    }

    async fn start_one(
        &self,
        service: &ServiceSpec,
        limits: &Limits,
        progress: Progress<'_>,
    ) -> Result<(), StartError> {
        let name = &service.settings.name;
        let image = self.ensure_image(service, progress).await?;
        let container = ServiceContainer {
            workspace: &self.workspace,
            image: &image,
            spec: service,
            limits,
            mounts: self.mounts_of(service),
        };
        let container_name = self.resource_name(name);
        let starting = self
            .engine
            .runtime
            .start_service(&container_name, container);
        let hints = starting
            .await
            .map_err(|error| error.context(format!("the service `{name}` cannot be started")))?;

        match self.waiter(service, &container_name).wait(hints).await? {
            Readiness::Ready => progress(&format!("the service {name} is ready")),
            Readiness::Completed => progress(&format!("the service {name} has completed")),
            Readiness::NotListening => progress(&format!(
                "the service {name} is running, but listens on none of the ports that it exposes"
            )),
            Readiness::Failed(failure) => return Err(StartError::Service(failure)),
        }
        Ok(())
    }

    async fn ensure_image(&self, service: &ServiceSpec, progress: Progress<'_>) -> Result<String> {
        let name = &service.settings.name;
        let images = &self.engine.images;
        match images.ensure_base(&service.image, progress).await {
            Ok(image) => Ok(image.name),
            Err(error) => Err(error.context(format!("the service `{name}` has no image"))),
        }
    }

    fn mounts_of(&self, service: &ServiceSpec) -> BTreeMap<String, ServiceMount> {
        let mut mounts = BTreeMap::new();
        for (target, mount) in &service.settings.mounts {
            let mount = match mount {
                Mount::Repo(_) => continue,
                Mount::Volume(None) => ServiceMount::Own,
                Mount::Volume(Some(name)) => ServiceMount::Shared(self.resource_name(name)),
                Mount::Memory => ServiceMount::Memory,
            };
            mounts.insert(target.clone(), mount);
        }
        mounts
    }

    fn waiter<'a>(&'a self, service: &'a ServiceSpec, container: &'a str) -> Waiter<'a> {
        Waiter {
            runtime: &*self.engine.runtime,
            workspace: &self.workspace,
            container,
            service,
        }
    }

    /// The container that adds up the services' volumes.
    fn counter_name(&self) -> String {
        self.resource_name("agentlab-counter")
    }

    fn resource_name(&self, name: &str) -> String {
        format!("{}{NAME_SEPARATOR}{name}", self.workspace)
    }
}

impl PartialEq for ServiceFiles {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl From<anyhow::Error> for StartError {
    fn from(error: anyhow::Error) -> Self {
        Self::Engine(error)
    }
}
