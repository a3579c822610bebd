//! Gives each of the cluster's refusals its own words, and the fix.

use anyhow::{Error, Result};
use kube::core::Status;

use super::Cluster;
use crate::base::problem::{one_line, problem};
use crate::base::text;

const MAX_REASON_CHARS: usize = 400;

pub(super) const RIGHTS_HINT: &str =
    "grant it in that namespace; `agentlab doctor` lists each right that is missing";

pub(super) trait Explain<T> {
    fn explained(self, cluster: &Cluster) -> Result<T>;

    /// As [`Self::explained`], with `None` for something that is not there.
    fn unless_missing(self, cluster: &Cluster) -> Result<Option<T>>;
}

impl<T> Explain<T> for kube::Result<T> {
    fn explained(self, cluster: &Cluster) -> Result<T> {
        self.map_err(|error| explain(cluster, error))
    }

    fn unless_missing(self, cluster: &Cluster) -> Result<Option<T>> {
        match self {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            other => other.map(Some).explained(cluster),
        }
    }
}

/// An error with what the cluster has said, which may be long.
pub(super) fn with_reason(fact: &str, reason: &str, hint: &str) -> Error {
    let reason = text::short(reason.trim(), MAX_REASON_CHARS);
    problem(format!("{fact}: {reason}"), hint)
}

fn explain(cluster: &Cluster, error: kube::Error) -> Error {
    let address = &cluster.address;
    match error {
        kube::Error::Api(status) => {
            let fact = format!("{address} refuses");
            with_reason(&fact, &status.message, hint_for(&status))
        }
        kube::Error::UpgradeConnection(cause) => with_reason(
            &format!("{address} starts no command in the pod"),
            &cause.to_string(),
            "see whether the pod is running; `agentlab doctor` checks the right to `pods/exec`",
        ),
        other => with_reason(
            &format!("{address} does not answer"),
            &one_line(&other.into()),
            "see whether `kubectl` reaches that context",
        ),
    }
}

/// Kubernetes gives all of these the same code, so only its words tell them apart.
fn hint_for(status: &Status) -> &'static str {
    let says = |words: &str| status.message.contains(words);
    if says("quota") {
        "raise the namespace's quota, or lower `parallel`, `workspace.memory` or `kubernetes.requests`"
    } else if says("violates PodSecurity") {
        "removing a pod's network takes NET_ADMIN, so label the namespace \
         `pod-security.kubernetes.io/enforce=privileged`"
    } else if says("RuntimeClass") {
        "name one of the cluster's runtime classes in `runtime`"
    } else if status.is_not_found() && says("namespaces") {
        "create that namespace, or name another in `engine`"
    } else if status.code == 401 {
        "renew the credentials of that context"
    } else if says("usage per") || says("ratio per") {
        "loosen or delete the namespace's LimitRange; a quota can bound the namespace instead"
    } else if status.is_forbidden() && says(" cannot ") && says(" resource ") {
        RIGHTS_HINT
    } else {
        "mend what it names, then run `agentlab resume`"
    }
}
