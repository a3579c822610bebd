//! The restrictions that every one of agentlab's containers has.

use anyhow::Result;
use bollard::Docker;
use bollard::models::{HostConfig, HostConfigLogConfig};

use crate::base::problem::refuse;
use crate::runtime::Limits;

pub(super) fn host_config(limits: &Limits) -> HostConfig {
    HostConfig {
        // All traffic goes through the pipe, where the host decides.
        network_mode: Some("none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        // A setuid binary in the image must not hand root back.
        security_opt: Some(vec!["no-new-privileges".into()]),
        // The guest and the CLIs stay as the image has them.
        readonly_rootfs: Some(true),
        // The CLIs run programs from /tmp, and exit 0 having done nothing if they cannot.
        tmpfs: Some([("/tmp".into(), "rw,exec,nosuid,nodev,mode=1777".into())].into()),
        memory: Some(limits.memory_bytes),
        // This is memory and swap together, so swap is no way round the limit.
        memory_swap: Some(limits.memory_bytes),
        pids_limit: Some(limits.pids.into()),
        // An init process reaps the orphans of a person's `docker exec`.
        init: Some(true),
        // Some log drivers cannot be read back, and a job's log must outlive the daemon.
        log_config: Some(HostConfigLogConfig {
            typ: Some("json-file".into()),
            config: Some([("max-size".into(), "256m".into())].into()),
        }),
        ..Default::default()
    }
}

/// The engine's name for the OCI runtime that the limits ask for, if they ask for one.
pub(super) async fn oci_runtime(client: &Docker, limits: &Limits) -> Result<Option<String>> {
    let Some(wanted) = &limits.oci_runtime else {
        return Ok(None);
    };
    let installed = client.info().await?.runtimes.unwrap_or_default();
    if installed.contains_key(wanted) {
        return Ok(Some(wanted.clone()));
    }
    let mut names: Vec<String> = installed.into_keys().collect();
    names.sort();
    if is_gvisor(wanted)
        && let Some(name) = names.iter().find(|name| is_gvisor(name))
    {
        return Ok(Some(name.clone()));
    }
    let names = names.join(", ");
    refuse!(
        "the engine has no runtime `{wanted}`, only {names}",
        "for gVisor, install runsc, run `runsc install` and restart the engine"
    )
}

fn is_gvisor(name: &str) -> bool {
    matches!(name.to_lowercase().as_str(), "gvisor" | "runsc")
}

/// The limit in billionths of a core.
///
/// An engine refuses more cores than it has, and any limit that it cannot enforce.
pub(super) async fn nano_cpus(client: &Docker, limits: &Limits) -> Result<Option<i64>> {
    let info = client.info().await?;
    if info.cpu_cfs_quota == Some(false) {
        return Ok(None);
    }
    let cores = info.ncpu.unwrap_or(1).max(1);
    Ok(Some(limits.cpus.billionths.min(cores * 1_000_000_000)))
}
