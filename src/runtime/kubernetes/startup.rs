//! Waits for a container to start, and says in the cluster's words why one does not.

use std::time::Duration;

use anyhow::{Error, Result, bail};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::Cluster;
use super::errors::{Explain, with_reason};
use super::names::{MAIN, PREPARE, name_of};
use super::pods::{container_state, ending_of, has_ended, is_container_running};
use crate::protocol::GUEST;

/// After this long without a start, the cause is looked for. A pod that has no node is left in
/// place, so that an autoscaler goes on adding one.
const EXPLAIN_AFTER: Duration = Duration::from_secs(10);
/// A large image takes minutes to pull.
const MAX_WAITS: usize = 90;

const PULL_FAILURES: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
];
const CREATION_FAILURES: [&str; 2] = ["CreateContainerError", "CreateContainerConfigError"];
const NODE_FAILURES: [&str; 3] = [
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
];

const DESCRIBE_HINT: &str = "`kubectl describe pod` has more";

impl Cluster {
    /// Returns the pod once its main container runs and its `prepare` container has succeeded.
    pub(super) async fn await_pod(&self, name: &str) -> Result<Pod> {
        let has_settled = |pod: &Pod| {
            let is_prepared = !has_container(pod, PREPARE) || ending_of(pod, PREPARE).is_some();
            has_ended(pod) || (is_container_running(pod, MAIN) && is_prepared)
        };
        let pod = self
            .await_start(name, &[PREPARE, MAIN], has_settled)
            .await?;
        let Some(error) = early_end(&pod) else {
            return Ok(pod);
        };
        self.delete(&pod).await?;
        Err(error)
    }

    /// Fails as soon as one of these containers cannot be made.
    pub(super) async fn await_start(
        &self,
        name: &str,
        containers: &[&str],
        has_settled: impl Fn(&Pod) -> bool,
    ) -> Result<Pod> {
        let failure_in = |pod: &Pod| containers.iter().find_map(|one| self.failure_of(pod, one));
        let is_decided =
            |pod: Option<&Pod>| pod.is_none_or(|pod| has_settled(pod) || failure_in(pod).is_some());
        for _ in 0..MAX_WAITS {
            let pod = match self.watch(name, EXPLAIN_AFTER, is_decided).await? {
                Some(decided) => decided,
                None => self.pod(name).await?,
            };
            let Some(pod) = pod else {
                bail!("the pod {name} was removed as it started");
            };
            if let Some(error) = failure_in(&pod) {
                // The registry may have lost the image, so it is pushed again.
                self.publisher.forget_pushes();
                return Err(error);
            }
            if has_settled(&pod) {
                return Ok(pod);
            }
            self.explain_delay(&pod).await?;
        }
        bail!("the pod {name} has not started; {DESCRIBE_HINT}")
    }

    /// Fails unless the pod has a loopback and no other way out. The guest looks from inside.
    pub(super) async fn prove_isolation(&self, name: &str) -> Result<()> {
        let check = [GUEST, "pod", "check-isolation"];
        let ended = self.main_container(name).run(&check).await?;
        if ended.code == 0 {
            return Ok(());
        }
        Err(not_isolated(&ended.stderr))
    }

    fn failure_of(&self, pod: &Pod, container: &str) -> Option<Error> {
        let waiting = container_state(pod, container)?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref()?;
        let message = waiting.message.as_deref().unwrap_or(reason);
        if PULL_FAILURES.contains(&reason) {
            let hint = "the nodes must reach `registry`; if it is private, name its secret in \
                        `kubernetes.pull_secrets`";
            return Some(with_reason("the image cannot be pulled", message, hint));
        }
        let fact = format!("{} cannot make the container", self.address);
        let has_failed = CREATION_FAILURES.contains(&reason);
        has_failed.then(|| with_reason(&fact, message, DESCRIBE_HINT))
    }

    /// Succeeds if nothing is known to be wrong, as while an image is pulled.
    async fn explain_delay(&self, pod: &Pod) -> Result<()> {
        let Some(reason) = why_unscheduled(pod) else {
            let mut events = self.events_of(pod).await?;
            events.retain(|event| NODE_FAILURES.contains(&event.reason.as_deref().unwrap_or("")));
            return match events.pop().and_then(|event| event.message) {
                Some(message) => Err(with_reason("the pod cannot start", &message, DESCRIBE_HINT)),
                None => Ok(()),
            };
        };
        for claim in self.unbound_claims_of(pod).await? {
            let mut events = self.events_of(&claim).await?;
            // Such a claim is bound once its pod has a node, so it is not the cause.
            events.retain(|event| event.reason.as_deref() != Some("WaitForFirstConsumer"));
            if let Some(message) = events.pop().and_then(|event| event.message) {
                let fact = format!("the claim {} has no volume", name_of(&claim));
                let hint = "name a class that can provide one in `kubernetes.storage_class`";
                return Err(with_reason(&fact, &message, hint));
            }
        }
        let hint = "add a node, or mend `requests`, `node_selector` or `tolerations` under \
                    `kubernetes`";
        Err(with_reason("no node takes the pod", reason, hint))
    }

    async fn events_of(&self, object: &impl ResourceExt) -> Result<Vec<Event>> {
        let events: Api<Event> = Api::namespaced(self.client.clone(), &self.namespace);
        let of_object = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
        let listed = events.list(&ListParams::default().fields(&of_object)).await;
        Ok(listed.explained(self)?.items)
    }
}

fn has_container(pod: &Pod, name: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.any(|container| container.name == name)
}

fn why_unscheduled(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let scheduled = conditions.find(|condition| condition.type_ == "PodScheduled")?;
    if scheduled.status == "True" {
        return None;
    }
    scheduled.message.as_deref()
}

/// Why a pod that should be waiting for its work is of no use.
fn early_end(pod: &Pod) -> Option<Error> {
    if let Some(ending) = ending_of(pod, PREPARE)
        && ending.exit_code != 0
    {
        return Some(not_isolated(ending.message.as_deref().unwrap_or_default()));
    }
    if !has_ended(pod) {
        return None;
    }
    let of_pod = pod
        .status
        .as_ref()
        .and_then(|status| status.message.clone());
    let of_container = ending_of(pod, MAIN).and_then(|ending| ending.message.clone());
    let reason = of_pod.or(of_container).unwrap_or_default();
    Some(with_reason(
        "the pod ended as it started",
        &reason,
        DESCRIBE_HINT,
    ))
}

fn not_isolated(reason: &str) -> Error {
    with_reason(
        "the pod's network cannot be removed, so nothing runs in it",
        reason,
        "let its `prepare` container have NET_ADMIN, under a runtime that can delete an interface",
    )
}
