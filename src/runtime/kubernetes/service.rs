//! A service on a cluster: a container that is added to its workspace's pod.
//!
//! Kubernetes can neither copy files to such a container nor stop it. So its first process is the
//! guest, which waits for the files, starts the service as its user, and exits when it is told to.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::{Value, json};

use super::errors::Explain;
use super::exec::PodContainer;
use super::manifest::{self, mount, read_only_mount};
use super::names::object_name;
use super::side_containers::{self, SERVICE_VARIABLE};
use super::workspace::{SERVICES_SHM, SHARED_GUEST};
use super::{Cluster, pods};
use crate::base::fail_points;
use crate::base::problem::refuse;
use crate::model::compose::Mount;
use crate::protocol::pod::{self, EXIT_STOPPED, SERVICE_START_FILE, SERVICE_USER_VARIABLE};
use crate::runtime::image::ImageCommand;
use crate::runtime::services::{
    CAPABILITIES, ImageHints, LAST_LINES, ServiceContainer, Services, ServicesSpec, TestResult,
};
use crate::runtime::{Archive, Container, JobState, Role};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// The latest container of a service.
struct Found<'a> {
    cluster: &'a Cluster,
    workspace: &'a str,
    pod: Pod,
    container: String,
}

/// A pod's volumes are fixed when it is made, and none can be filled from a service's image.
pub(super) fn refuse_shared_volumes(spec: &ServicesSpec) -> Result<()> {
    let mut users = BTreeMap::new();
    for service in &spec.services {
        let name = &service.settings.name;
        for mount in service.settings.mounts.values() {
            if let Mount::Volume(Some(volume)) = mount
                && let Some(other) = users.insert(volume, name)
            {
                refuse!(
                    "on a cluster, the services `{other}` and `{name}` cannot share the volume `{volume}`",
                    "give each its own, or run this agent on a Docker engine"
                );
            }
        }
    }
    Ok(())
}

pub(super) async fn start(
    cluster: &Cluster,
    name: &str,
    service: ServiceContainer<'_>,
) -> Result<ImageHints> {
    let builder = cluster.builder();
    let defaults = builder.command_of(service.image).await?;
    let image = cluster.publisher.publish(service.image).await?;
    let manifest = describe(name, &image, &service, defaults);
    let added = side_containers::add_service(cluster, service.workspace, manifest).await?;

    let mut files = match &service.spec.files {
        Some(files) => Archive::of(files.source.clone(), Archive::ROOT).await?,
        None => Archive::new(Archive::ROOT)?,
    };
    files.add_file(SERVICE_START_FILE.trim_start_matches('/'), 0o644, &[])?;
    let container = cluster.container(service.workspace, &added);
    let _effect = fail_points::around("service start");
    let unpacked = container.unpack(pod::SHARED_GUEST, "/", files).await;
    // A service that exits at once takes the command with it.
    if unpacked.is_err() && !has_ended_soon(cluster, service.workspace, &added).await? {
        unpacked?;
    }
    builder.hints_of(service.image).await
}

fn describe(
    name: &str,
    image: &str,
    service: &ServiceContainer<'_>,
    defaults: ImageCommand,
) -> Value {
    let settings = &service.spec.settings;
    // As with Docker, an entrypoint of its own also takes the place of the image's command.
    let mut argv = defaults.entrypoint;
    let mut arguments = defaults.command;
    if let Some(entrypoint) = &settings.entrypoint {
        argv.clone_from(entrypoint);
        arguments.clear();
    }
    argv.retain(|word| !word.is_empty());
    argv.extend(settings.command.clone().unwrap_or(arguments));
    let mut words = vec!["pod", "service"];
    words.extend(argv.iter().map(String::as_str));

    let mut env = settings.environment.clone();
    env.insert(SERVICE_VARIABLE.into(), name.into());
    let user = settings.user.clone().unwrap_or(defaults.user);
    env.insert(SERVICE_USER_VARIABLE.into(), user);

    let mut security = manifest::security_context(Archive::ROOT, &CAPABILITIES);
    security["readOnlyRootFilesystem"] = json!(false);
    json!({
        "image": image,
        "command": manifest::command(pod::SHARED_GUEST, &words),
        "workingDir": settings.working_dir,
        "env": manifest::environment(&env),
        "securityContext": security,
        "volumeMounts": [
            read_only_mount(SHARED_GUEST, pod::SHARED_GUEST_DIR),
            mount(SERVICES_SHM, "/dev/shm"),
        ],
    })
}

pub(super) async fn state(cluster: &Cluster, name: &str) -> Result<JobState> {
    let found = Found::latest(cluster, name).await?;
    Ok(found.map_or(JobState::Gone, |found| found.state()))
}

pub(super) async fn test(cluster: &Cluster, name: &str, argv: &[String]) -> Result<TestResult> {
    let found = Found::require(cluster, name).await?;
    let mut words = vec![pod::SHARED_GUEST, "pod", "as-service"];
    words.extend(argv.iter().map(String::as_str));
    let ended = found.exec().run(&words).await?;
    Ok(TestResult::new(
        ended.code == 0,
        &(ended.stdout + &ended.stderr),
    ))
}

pub(super) async fn last_lines(cluster: &Cluster, name: &str) -> Result<String> {
    let found = Found::require(cluster, name).await?;
    let options = LogParams {
        container: Some(found.container),
        tail_lines: Some(LAST_LINES),
        ..Default::default()
    };
    let pod = object_name(found.workspace);
    cluster.pods.logs(&pod, &options).await.explained(cluster)
}

pub(super) async fn size(cluster: &Cluster, names: &[String]) -> Result<u64> {
    let mut total = 0;
    for name in names {
        if let Some(found) = Found::latest(cluster, name).await?
            && found.state() == JobState::Running
        {
            let count = [pod::SHARED_GUEST, "pod", "written"];
            total += found
                .exec()
                .run(&count)
                .await?
                .stdout
                .trim()
                .parse::<u64>()?;
        }
    }
    Ok(total)
}

pub(super) async fn running(cluster: &Cluster) -> Result<Vec<Container>> {
    let mut containers = Vec::new();
    for pod in cluster.pods_in(Role::Workspace).await? {
        for service in side_containers::services_in(&pod) {
            if pods::is_container_running(&pod, &service.container) {
                containers.push(Container {
                    name: service.name,
                    is_running: true,
                });
            }
        }
    }
    Ok(containers)
}

pub(super) async fn stop(cluster: &Cluster, name: &str) -> Result<()> {
    let Some(found) = Found::latest(cluster, name).await? else {
        return Ok(());
    };
    if found.state() != JobState::Running {
        return Ok(());
    }
    // The command ends with its container, so only the container's state tells whether it worked.
    let _ = found.exec().run(&[pod::SHARED_GUEST, "pod", "stop"]).await;
    if !has_ended_soon(cluster, found.workspace, &found.container).await? {
        cluster.delete(&found.pod).await?;
    }
    Ok(())
}

async fn has_ended_soon(cluster: &Cluster, workspace: &str, container: &str) -> Result<bool> {
    let has_ended = |pod: Option<&Pod>| {
        pod.is_none_or(|pod| pods::has_ended(pod) || pods::ending_of(pod, container).is_some())
    };
    let ended = cluster.watch(workspace, STOP_TIMEOUT, has_ended).await?;
    Ok(ended.is_some())
}

impl<'a> Found<'a> {
    async fn latest(cluster: &'a Cluster, name: &'a str) -> Result<Option<Self>> {
        let workspace = Services::workspace_of(name);
        let Some(pod) = cluster.pod(workspace).await? else {
            return Ok(None);
        };
        let mut services = side_containers::services_in(&pod).into_iter();
        let latest = services.rfind(|service| service.name == name);
        Ok(latest.map(|service| Self {
            cluster,
            workspace,
            pod,
            container: service.container,
        }))
    }

    async fn require(cluster: &'a Cluster, name: &'a str) -> Result<Self> {
        let found = Self::latest(cluster, name).await?;
        found.with_context(|| format!("{name} is gone"))
    }

    fn state(&self) -> JobState {
        match pods::ending_of(&self.pod, &self.container) {
            Some(ending) if ending.exit_code == i32::from(EXIT_STOPPED) => JobState::Gone,
            Some(ending) => JobState::Exited(ending.exit_code.into()),
            None if pods::has_ended(&self.pod) => JobState::Gone,
            None if pods::is_container_running(&self.pod, &self.container) => JobState::Running,
            None => JobState::NeverStarted,
        }
    }

    fn exec(&self) -> PodContainer<'a> {
        self.cluster.container(self.workspace, &self.container)
    }
}
