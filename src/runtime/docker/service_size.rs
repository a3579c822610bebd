//! How much of the engine's disk some services take.
//!
//! The engine tells the size of a container's own files. It tells that of a volume only along with
//! every other volume that it has, so the guest adds those up, in a container of its own.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, InspectContainerOptionsBuilder, WaitContainerOptions,
};
use futures_util::TryStreamExt;

use super::{DockerEngine, hardening, service, unless_missing};
use crate::model::config;
use crate::protocol::GUEST;
use crate::protocol::disk::VOLUMES_DIR;
use crate::runtime::{Limits, Role, Runtime};

pub(super) async fn measure(
    engine: &DockerEngine,
    workspace: &str,
    counter: &str,
    services: &[String],
) -> Result<u64> {
    let mut total = 0;
    let mut volumes = BTreeSet::new();
    for name in services {
        let with_size = InspectContainerOptionsBuilder::new().size(true).build();
        let inspected = engine.client.inspect_container(name, Some(with_size)).await;
        let Some(container) = unless_missing(inspected)? else {
            continue;
        };
        total += container.size_rw.unwrap_or(0).max(0).unsigned_abs();
        let mounts = container.mounts.into_iter().flatten();
        volumes.extend(mounts.filter_map(|mount| mount.name));
    }
    volumes.remove("");
    if volumes.is_empty() {
        return Ok(total);
    }
    let in_volumes = run_counter(engine, workspace, counter, &volumes).await;
    engine.remove_container(counter).await?;
    Ok(total + in_volumes?)
}

async fn run_counter(
    engine: &DockerEngine,
    workspace: &str,
    name: &str,
    volumes: &BTreeSet<String>,
) -> Result<u64> {
    let image = engine
        .inspect(workspace)
        .await?
        .and_then(|found| found.image);
    let body = ContainerCreateBody {
        image: Some(image.with_context(|| format!("{workspace} is gone"))?),
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(vec!["size-of-volumes".into()]),
        user: Some("0".into()),
        working_dir: Some("/".into()),
        stop_timeout: Some(0),
        labels: Some(engine.labels(Role::Service.label())),
        host_config: Some(HostConfig {
            mounts: Some(read_only_mounts(volumes)),
            // A database lets nobody else into its folder.
            cap_add: Some(vec!["DAC_OVERRIDE".into()]),
            ..hardening::host_config(&Limits::from(&config::Workspace::default()))
        }),
        ..Default::default()
    };
    let client = &engine.client;
    let options = CreateContainerOptionsBuilder::new().name(name).build();
    client.create_container(Some(options), body).await?;
    client.start_container(name, None).await?;
    let mut endings = client.wait_container(name, None::<WaitContainerOptions>);
    endings.try_next().await?;
    let printed = service::last_lines(client, name).await?;
    printed.trim().parse().context("the guest gave no size")
}

fn read_only_mounts(volumes: &BTreeSet<String>) -> Vec<Mount> {
    let mut mounts = Vec::new();
    for (number, volume) in volumes.iter().enumerate() {
        mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(volume.clone()),
            target: Some(format!("{VOLUMES_DIR}/{number}")),
            read_only: Some(true),
            // Otherwise the engine may give an empty volume the owner of this folder.
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        });
    }
    mounts
}
