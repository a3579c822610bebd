//! The `kubernetes` section: what every pod on a cluster is like.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::values::{Bytes, Cpus, List, Span};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Kubernetes {
    /// What the scheduler [sets aside](#requests) for each pod. Its limits are under `workspace`.
    pub requests: Requests,
    /// The labels that a pod's node must have.
    pub node_selector: BTreeMap<String, String>,
    /// The taints that it [tolerates](#tolerations).
    pub tolerations: Vec<Toleration>,
    /// The namespace's Secrets with which nodes pull from `registry`.
    pub pull_secrets: List<String>,
    /// For new workspaces' claims. Default: the cluster's.
    pub storage_class: Option<String>,
    /// For each of a new workspace's two claims. Default: `workspace.disk`.
    pub volume_size: Option<Bytes>,
    /// How long a workspace's pod stays after its last run. Default: `5m`.
    pub idle: Span,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Requests {
    /// Default: `0.1`.
    pub cpus: Cpus,
    /// Default: `512m`.
    pub memory: Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    /// The taint's key. Default: any.
    key: Option<String>,
    /// Or `Exists`. Default: `Equal`.
    operator: Option<String>,
    /// The taint's value.
    value: Option<String>,
    /// Such as `NoSchedule`. Default: any.
    effect: Option<String>,
    /// How long a pod stays on a node that gets the taint. Default: for good.
    #[serde(alias = "tolerationSeconds", rename(serialize = "tolerationSeconds"))]
    toleration_seconds: Option<i64>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            requests: Requests::default(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            pull_secrets: List::default(),
            storage_class: None,
            volume_size: None,
            idle: Span(Duration::from_mins(5)),
        }
    }
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            cpus: Cpus {
                billionths: 100_000_000,
            },
            memory: Bytes(512 << 20),
        }
    }
}
