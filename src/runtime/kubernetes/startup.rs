//! Waits for a container to start, and says in the cluster's words why one does not.

use std::time::Duration;

use anyhow::{Error, Result, bail};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::Cluster;
use super::errors::{Explain, with_reason};
use super::names::{MAIN, PREPARE, has_role, name_of};
use super::pods::{container_state, ending_of, has_ended, is_container_running};
use crate::protocol::GUEST;
use crate::protocol::pod::EXIT_NETWORK_STAYS;
use crate::runtime::Role;

/// After this long without a start, the cause is looked for.
const EXPLAIN_AFTER: Duration = Duration::from_secs(10);
/// A job's pod is removed once its start has failed, so an autoscaler gets longer to notice it.
const UNEXPLAINED_WAITS_OF_A_JOB: usize = 2;
/// A large image takes minutes to pull, and a new node to boot.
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

/// The events by which the Cluster Autoscaler and Karpenter say that a pod will get a new node.
const NODE_PROMISES: [&str; 2] = ["TriggeredScaleUp", "Nominated"];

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
        for wait in 0..MAX_WAITS {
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
            if !has_role(&pod, Role::Job) || wait >= UNEXPLAINED_WAITS_OF_A_JOB {
                self.explain_delay(&pod).await?;
            }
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
        let mut events = self.events_of(pod).await?;
        let Some(reason) = why_unscheduled(pod) else {
            events.retain(|event| is_one_of(event, &NODE_FAILURES));
            return match events.pop().and_then(|event| event.message) {
                Some(message) => Err(with_reason("the pod cannot start", &message, DESCRIBE_HINT)),
                None => Ok(()),
            };
        };
        if events.iter().any(|event| is_one_of(event, &NODE_PROMISES)) {
            return Ok(());
        }
        for claim in self.unbound_claims_of(pod).await? {
            let mut events = self.events_of(&claim).await?;
            // Such a claim is bound once its pod has a node, so it is not the cause.
            events.retain(|event| !is_one_of(event, &["WaitForFirstConsumer"]));
            if let Some(message) = events.pop().and_then(|event| event.message) {
                let fact = format!("the claim {} has no volume", name_of(&claim));
                let hint = "name a class that can provide one in `kubernetes.storage_class`";
                return Err(with_reason(&fact, &message, hint));
            }
        }
        let is_for_volumes = reason.contains("volume node affinity")
            || reason.contains("PersistentVolume's node affinity");
        let hint = if is_for_volumes {
            "add a node in the zone of the pod's two volumes; if they are in two zones, choose a \
             `kubernetes.storage_class` that binds on `WaitForFirstConsumer`, and delete the claims"
        } else {
            "add a node with the builder's processor, or mend `requests`, `node_selector` or \
             `tolerations` under `kubernetes`"
        };
        Err(with_reason("no node takes the pod", reason, hint))
    }

    async fn events_of(&self, object: &impl ResourceExt) -> Result<Vec<Event>> {
        let events: Api<Event> = Api::namespaced(self.client.clone(), &self.namespace);
        let of_object = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
        let listed = events.list(&ListParams::default().fields(&of_object)).await;
        Ok(listed.explained(self)?.items)
    }
}

fn is_one_of(event: &Event, reasons: &[&str]) -> bool {
    reasons.contains(&event.reason.as_deref().unwrap_or_default())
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
        let reason = ending.message.as_deref().unwrap_or_default();
        if ending.exit_code == i32::from(EXIT_NETWORK_STAYS) {
            return Some(not_isolated(reason));
        }
        let hint = "its `prepare` container must run as root, and be able to `chown` the volumes";
        return Some(with_reason("the pod cannot be prepared", reason, hint));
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
