//! The restrictions that every one of agentlab's containers has.

use std::collections::HashMap;

use anyhow::Result;
use bollard::models::{HostConfig, HostConfigLogConfig};

use super::limits::{Limit, unenforced};
use super::{DockerEngine, Product};
use crate::base::problem::refuse;
use crate::model::config::User;
use crate::runtime::Limits;

/// An engine makes these read-only by default. A container's own list replaces the engine's, so it
/// must repeat them.
pub(super) const READ_ONLY_SYSTEM_PATHS: [&str; 5] = [
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];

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

/// The mount options of a folder in memory that only `user` can open.
pub(super) fn private_tmpfs(product: Product, user: User) -> String {
    let owner = match product {
        Product::Docker => format!("uid={},gid={}", user.uid, user.gid),
        // Podman refuses `uid`. This option gives the folder to the container's user.
        Product::Podman => "U".into(),
    };
    format!("rw,exec,nosuid,nodev,mode=700,{owner}")
}

/// Podman makes these folders writable in a read-only container, and one task could leave files in
/// them for the next.
pub(super) fn close_extra_folders(product: Product, tmpfs: &mut HashMap<String, String>) {
    if product == Product::Podman {
        for folder in ["/run", "/var/tmp"] {
            tmpfs.insert(folder.into(), "ro".into());
        }
    }
}

/// The engine's name for the OCI runtime that the limits ask for, if they ask for one.
pub(super) async fn oci_runtime(engine: &DockerEngine, limits: &Limits) -> Result<Option<String>> {
    let Some(wanted) = &limits.oci_runtime else {
        return Ok(None);
    };
    let info = engine.client.info().await?;
    if engine.product == Product::Podman {
        require_default_runtime(wanted, &info.default_runtime.unwrap_or_default())?;
        return Ok(None);
    }
    let installed = info.runtimes.unwrap_or_default();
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

/// Podman accepts any runtime for a container, and then uses its default without a word.
fn require_default_runtime(wanted: &str, default: &str) -> Result<()> {
    if wanted == default || (is_gvisor(wanted) && is_gvisor(default)) {
        return Ok(());
    }
    refuse!(
        "Podman would run the container with `{default}`, and not with `{wanted}`",
        "set `runtime` under `[engine]` in containers.conf, and restart Podman's service"
    )
}

fn is_gvisor(name: &str) -> bool {
    matches!(name.to_lowercase().as_str(), "gvisor" | "runsc")
}

/// The limit in billionths of a core.
///
/// An engine refuses more cores than it has, and any limit that it cannot enforce.
pub(super) async fn nano_cpus(engine: &DockerEngine, limits: &Limits) -> Result<Option<i64>> {
    let info = engine.client.info().await?;
    if unenforced(engine, &info).await?.contains(&Limit::Cpus) {
        return Ok(None);
    }
    let cores = info.ncpu.unwrap_or(1).max(1);
    Ok(Some(limits.cpus.billionths.min(cores * 1_000_000_000)))
}
