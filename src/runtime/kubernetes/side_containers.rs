//! Containers that are added to a workspace's running pod, where they share its loopback.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{EphemeralContainer, Pod};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::Cluster;
use super::errors::Explain;
use super::exec::PodContainer;
use super::manifest::{self, read_only_mount};
use super::names::{MAIN, object_name};
use super::pods::{ending_of, has_ended, is_container_running};
use super::workspace::CLONE;
use crate::base::text;
use crate::protocol::{GUEST, VOLUME_DIR};
use crate::runtime::workspace::ONLOOKER;

const ONLOOKER_PREFIX: &str = "onlooker";
const SERVICE_PREFIX: &str = "service";
/// Holds agentlab's name for a service's container.
pub(super) const SERVICE_VARIABLE: &str = "AGENTLAB_SERVICE";

/// A service that is running in a pod, or has run there.
pub(super) struct AddedService {
    pub name: String,
    pub container: String,
}

/// The oldest come first.
pub(super) fn services_in(pod: &Pod) -> Vec<AddedService> {
    let mut services = Vec::new();
    for container in added_to(pod) {
        let mut env = container.env.iter().flatten();
        if container.name.starts_with(SERVICE_PREFIX)
            && let Some(variable) = env.find(|variable| variable.name == SERVICE_VARIABLE)
        {
            services.push(AddedService {
                name: variable.value.clone().unwrap_or_default(),
                container: container.name.clone(),
            });
        }
    }
    services.sort_by(|one, other| one.container.cmp(&other.container));
    services
}

/// Returns the container's name once it has started.
pub(super) async fn add_service(cluster: &Cluster, pod: &str, manifest: Value) -> Result<String> {
    add(
        cluster,
        &require_pod(cluster, pod).await?,
        SERVICE_PREFIX,
        manifest,
    )
    .await
}

/// A command cannot run as another user than its container's, so an onlooker gets a container.
pub(super) async fn ensure_onlooker<'a>(
    cluster: &'a Cluster,
    name: &str,
) -> Result<PodContainer<'a>> {
    let pod = require_pod(cluster, name).await?;
    for added in added_to(&pod) {
        if added.name.starts_with(ONLOOKER_PREFIX) && is_container_running(&pod, &added.name) {
            return Ok(cluster.container(name, &added.name));
        }
    }
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let main = containers.find(|container| container.name == MAIN);
    let main = main.context("the pod is not a workspace")?;
    let manifest = json!({
        "image": main.image,
        "env": main.env,
        "command": [GUEST, "pod", "idle"],
        "workingDir": "/",
        "securityContext": manifest::security_context(ONLOOKER, &[]),
        "volumeMounts": [read_only_mount(CLONE, VOLUME_DIR)],
    });
    let container = add(cluster, &pod, ONLOOKER_PREFIX, manifest).await?;
    Ok(cluster.container(name, &container))
}

async fn add(cluster: &Cluster, pod: &Pod, prefix: &str, mut manifest: Value) -> Result<String> {
    let number = added_to(pod).count();
    let container = format!("{prefix}-{number:04}-{}", text::random_hex(3)?);
    manifest["name"] = json!(container);
    let name = super::names::name_of(pod);
    let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": [manifest]}}));
    cluster
        .pods
        .patch_ephemeral_containers(&object_name(&name), &PatchParams::default(), &patch)
        .await
        .explained(cluster)?;
    let has_started = |pod: &Pod| {
        is_container_running(pod, &container)
            || ending_of(pod, &container).is_some()
            || has_ended(pod)
    };
    cluster
        .await_start(&name, &[&container], has_started)
        .await?;
    Ok(container)
}

async fn require_pod(cluster: &Cluster, name: &str) -> Result<Pod> {
    let pod = cluster.pod(name).await?;
    pod.with_context(|| format!("{name} is not running"))
}

fn added_to(pod: &Pod) -> impl Iterator<Item = &EphemeralContainer> {
    let specs = pod.spec.iter();
    specs.flat_map(|spec| &spec.ephemeral_containers).flatten()
}
