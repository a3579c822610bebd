//! Creating, reading, watching and removing pods.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::runtime::wait::{await_condition, conditions};
use serde_json::Value;
use tokio::time::timeout;

use super::Cluster;
use super::errors::Explain;
use super::names::{MAIN, object_name};
use crate::base::problem::refuse;
use crate::runtime::Role;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

impl Cluster {
    pub(super) async fn pod(&self, name: &str) -> Result<Option<Pod>> {
        self.pods.get(&object_name(name)).await.unless_missing(self)
    }

    pub(super) async fn pods_in(&self, role: Role) -> Result<Vec<Pod>> {
        let listed = self.pods.list(&self.selector(role)).await;
        Ok(listed.explained(self)?.items)
    }

    /// Returns `None` if there is a pod of that name already.
    pub(super) async fn create_pod(&self, manifest: &Value) -> Result<Option<Pod>> {
        let wanted: Pod = serde_json::from_value(manifest.clone())?;
        let created = match self.pods.create(&PostParams::default(), &wanted).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => return Ok(None),
            other => other.explained(self)?,
        };
        if let Err(error) = refuse_additions(&wanted, &created) {
            self.delete(&created).await?;
            return Err(error);
        }
        Ok(Some(created))
    }

    /// Watches a pod until it meets the condition. Returns `None` if `limit` has passed first.
    pub(super) async fn watch(
        &self,
        name: &str,
        limit: Duration,
        condition: impl Fn(Option<&Pod>) -> bool,
    ) -> Result<Option<Option<Pod>>> {
        let name = object_name(name);
        match timeout(limit, await_condition(self.pods.clone(), &name, condition)).await {
            Ok(Ok(pod)) => Ok(Some(pod)),
            Ok(Err(error)) => {
                // A plain request fails with the cause and the fix, if it fails too.
                self.pods_in(Role::Workspace).await?;
                bail!("{name} cannot be watched: {error}")
            }
            Err(_) => Ok(None),
        }
    }

    pub(super) async fn remove_pod(&self, name: &str) -> Result<()> {
        match self.pod(name).await? {
            Some(pod) => self.delete(&pod).await,
            None => Ok(()),
        }
    }

    /// Removes this very pod, and no later one of its name. Returns once its processes are gone.
    pub(super) async fn delete(&self, pod: &Pod) -> Result<()> {
        let name = pod.name_any();
        let uid = pod.uid().unwrap_or_default();
        let options = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.clone()),
            resource_version: None,
        });
        match self.pods.delete(&name, &options).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(()),
            other => other.unless_missing(self)?,
        };
        let removal = await_condition(self.pods.clone(), &name, conditions::is_deleted(&uid));
        let Ok(removed) = timeout(REMOVAL_TIMEOUT, removal).await else {
            refuse!(
                "the pod {name} is still being removed",
                "if its node is gone for good, run `kubectl delete node` on that"
            );
        };
        removed?;
        Ok(())
    }
}

/// An admission webhook may give a pod a token or a proxy, which the agent must not have.
pub(super) fn refuse_additions(wanted: &Pod, actual: &Pod) -> Result<()> {
    let expected = parts_of(wanted);
    if let Some(added) = parts_of(actual)
        .into_iter()
        .find(|part| !expected.contains(part))
    {
        refuse!(
            "the cluster has added the {added} to agentlab's pod",
            "exclude this namespace from the admission webhook that does that"
        );
    }
    Ok(())
}

fn parts_of(pod: &Pod) -> Vec<String> {
    let mut parts = Vec::new();
    let Some(spec) = &pod.spec else {
        return parts;
    };
    for container in spec
        .init_containers
        .iter()
        .flatten()
        .chain(&spec.containers)
    {
        parts.push(format!("container `{}`", container.name));
    }
    for volume in spec.volumes.iter().flatten() {
        parts.push(format!("volume `{}`", volume.name));
    }
    parts
}

pub(super) fn container_state<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerState> {
    let status = pod.status.as_ref()?;
    let lasting = status.container_statuses.iter().flatten();
    let added = status.ephemeral_container_statuses.iter().flatten();
    let found = lasting.chain(added).find(|one| one.name == container);
    found?.state.as_ref()
}

pub(super) fn ending_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStateTerminated> {
    container_state(pod, container)?.terminated.as_ref()
}

pub(super) fn is_container_running(pod: &Pod, container: &str) -> bool {
    container_state(pod, container).is_some_and(|state| state.running.is_some())
}

pub(super) fn is_running(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && !has_ended(pod) && is_container_running(pod, MAIN)
}

/// An evicted pod has failed, and may have no record of its containers.
pub(super) fn has_ended(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded")) || ending_of(pod, MAIN).is_some()
}
