//! Which of a container's limits an engine enforces.

use std::fmt;

use anyhow::Result;
use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};
use hyper::Uri;

use super::{DockerEngine, Product, cautions};

/// The oldest version of Podman's own API that every supported Podman answers.
const PODMAN_INFO_PATH: &str = "/v4.0.0/libpod/info";

/// A limit that needs one of the kernel's cgroup controllers.
#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Memory,
    Pids,
    Cpus,
}

impl fmt::Display for Limit {
    /// Its key under `workspace`.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpus => "cpus",
        })
    }
}

pub(super) async fn unenforced(engine: &DockerEngine, info: &SystemInfo) -> Result<Vec<Limit>> {
    let has_cgroup_v1 = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_1);
    let has_cgroup_v2 = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2);
    // Only cgroup v2 can be delegated to a user. Podman says that it has these limits all the same.
    if has_cgroup_v1 && cautions::is_rootless(info) {
        return Ok(vec![Limit::Memory, Limit::Pids, Limit::Cpus]);
    }
    let mut has_cpu_quota = info.cpu_cfs_quota;
    // Podman fills that field by looking for a file that only cgroup v1 has.
    if has_cgroup_v2 && engine.product == Product::Podman {
        let controllers = podman_controllers(engine).await?;
        has_cpu_quota = Some(controllers.iter().any(|name| name == "cpu"));
    }

    let mut limits = Vec::new();
    for (limit, is_supported) in [
        (Limit::Memory, info.memory_limit),
        (Limit::Pids, info.pids_limit),
        (Limit::Cpus, has_cpu_quota),
    ] {
        if is_supported == Some(false) {
            limits.push(limit);
        }
    }
    Ok(limits)
}

/// The client library knows only Docker's routes. Its ping returns the reply as text, so that is
/// sent to Podman's route instead.
async fn podman_controllers(engine: &DockerEngine) -> Result<Vec<String>> {
    let client = engine.client.clone().with_request_modifier(|mut request| {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = PODMAN_INFO_PATH.parse().ok();
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        request
    });
    let mut info: serde_json::Value = serde_json::from_str(&client.ping().await?)?;
    let controllers = info.pointer_mut("/host/cgroupControllers");
    let controllers = controllers.map(serde_json::Value::take).unwrap_or_default();
    Ok(serde_json::from_value(controllers).unwrap_or_default())
}
