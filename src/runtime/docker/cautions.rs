//! What about an engine keeps agentlab's containers from being as they are described.

use anyhow::Result;
use bollard::models::{ContainerCreateBody, HostConfig, SystemInfo};

use super::{DockerEngine, hardening, limits};
use crate::protocol::GUEST;
use crate::runtime::{Caution, Limits, Runtime};

pub(super) fn is_rootless(info: &SystemInfo) -> bool {
    let mut options = info.security_options.iter().flatten();
    options.any(|option| option == "name=rootless")
}

pub(super) async fn of(engine: &DockerEngine) -> Result<Vec<Caution>> {
    let info = engine.client.info().await?;
    let mut cautions = Vec::new();
    let root = info.docker_root_dir.as_deref().unwrap_or_default();
    if root.starts_with("/var/snap/") {
        cautions.push(Caution::Snap);
    }
    let mut options = info.security_options.iter().flatten();
    if options.any(|option| option == "name=selinux") {
        cautions.push(Caution::SeLinux);
    }
    for limit in limits::unenforced(engine, &info).await? {
        cautions.push(Caution::UnenforcedLimit(limit));
    }
    if engine.builds_on_host_network().await? {
        cautions.push(Caution::BuildsOnHostNetwork);
    }
    Ok(cautions)
}

/// Creates a container with these limits, and removes it without having started it.
pub(super) async fn creation_warnings(
    engine: &DockerEngine,
    image: &str,
    limits: &Limits,
) -> Result<Vec<String>> {
    let body = ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec![GUEST.into()]),
        labels: Some(engine.labels("probe")),
        host_config: Some(HostConfig {
            nano_cpus: hardening::nano_cpus(engine, limits).await?,
            ..hardening::host_config(limits)
        }),
        ..Default::default()
    };
    let created = engine.client.create_container(None, body).await?;
    engine.remove_container(&created.id).await?;
    Ok(created.warnings)
}
