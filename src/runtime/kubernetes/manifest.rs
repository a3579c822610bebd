//! The parts that the manifests of all of agentlab's pods share.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Cluster;
use super::names::{MAIN, PREPARE};
use crate::model::config::User;
use crate::protocol::GUEST;
use crate::runtime::{Limits, Role};

/// At 0 a pod's object would go at once, while its processes still had the volumes.
const GRACE_SECONDS: u32 = 1;
const PREPARE_MEMORY: &str = "64Mi";

impl Cluster {
    /// A pod with no containers yet. Nothing of it is ever started a second time.
    pub(super) fn pod_manifest(&self, name: &str, role: Role, limits: &Limits) -> Value {
        let settings = &self.settings;
        let pull_secrets = settings.pull_secrets.iter();
        let pull_secrets: Vec<Value> = pull_secrets.map(|name| json!({"name": name})).collect();
        let mut metadata = self.metadata(name, role);
        metadata["labels"]["sidecar.istio.io/inject"] = json!("false");
        metadata["annotations"]["linkerd.io/inject"] = json!("disabled");
        if role == Role::Job {
            // An autoscaler that empties a node would stop a deploy halfway.
            metadata["annotations"]["karpenter.sh/do-not-disrupt"] = json!("true");
            metadata["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] =
                json!("false");
        }
        let mut node_selector = settings.node_selector.clone();
        let processor = node_selector.entry("kubernetes.io/arch".into());
        processor.or_insert(self.processor.clone());
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": GRACE_SECONDS,
                "automountServiceAccountToken": false,
                // These would list the namespace's services in the environment.
                "enableServiceLinks": false,
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "nodeSelector": node_selector,
                "tolerations": settings.tolerations,
                "imagePullSecrets": pull_secrets,
                "runtimeClassName": limits.oci_runtime,
            },
        })
    }

    /// The pod's main container, which runs the guest with these arguments.
    pub(super) fn main_manifest(
        &self,
        image: &str,
        arguments: &[&str],
        user: User,
        limits: &Limits,
    ) -> Value {
        let requests = &self.settings.requests;
        let cpus = requests.cpus.billionths.min(limits.cpus.billionths);
        json!({
            "name": MAIN,
            "image": image,
            "command": command(GUEST, arguments),
            "workingDir": "/",
            "securityContext": security_context(user, &[]),
            "resources": {
                "requests": {
                    "cpu": millicores(cpus),
                    "memory": requests.memory.0.min(limits.memory_bytes).to_string(),
                },
                "limits": {
                    "cpu": millicores(limits.cpus.billionths),
                    "memory": limits.memory_bytes.to_string(),
                },
            },
        })
    }
}

/// It runs beside the main container and not before it, which would take a second longer. The main
/// container only waits until this one has ended. `image` has nothing but the guest.
pub(super) fn prepare_manifest(image: &str, subcommand: &str, capabilities: &[&str]) -> Value {
    json!({
        "name": PREPARE,
        "image": image,
        "command": [GUEST, "pod", subcommand],
        "securityContext": security_context(User { uid: 0, gid: 0 }, capabilities),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {
            "requests": {"cpu": "1m", "memory": "8Mi"},
            "limits": {"cpu": "500m", "memory": PREPARE_MEMORY},
        },
    })
}

pub(super) fn security_context(user: User, capabilities: &[&str]) -> Value {
    json!({
        "runAsUser": user.uid,
        // Without this the group would be root's.
        "runAsGroup": user.gid,
        "runAsNonRoot": user.uid != 0,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
    })
}

pub(super) fn command(program: &str, arguments: &[&str]) -> Vec<String> {
    let words = [program].into_iter().chain(arguments.iter().copied());
    words.map(literal).collect()
}

pub(super) fn environment(variables: &BTreeMap<String, String>) -> Value {
    let entries = variables.iter();
    entries
        .map(|(name, value)| json!({"name": name, "value": literal(value)}))
        .collect()
}

pub(super) fn in_memory(name: &str, bytes: i64) -> Value {
    json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": bytes.to_string()}})
}

pub(super) fn mount(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path})
}

pub(super) fn read_only_mount(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": true})
}

/// Kubernetes would expand `$(NAME)`, and takes `$$` for one `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn millicores(billionths: i64) -> String {
    format!("{}m", billionths / 1_000_000)
}
