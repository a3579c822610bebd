//! The container that copies a login between the home volumes of two workspaces.
//!
//! Its image is the guest alone, so no program of a project's ever has the keeper's volume, and the
//! login never passes through the daemon.

use anyhow::{Result, bail};
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::{CreateContainerOptionsBuilder, WaitContainerOptions};
use futures_util::TryStreamExt;

use super::{DockerEngine, hardening, service, unless_missing};
use crate::model::config;
use crate::protocol::GUEST;
use crate::protocol::login::{BORROWER_HOME, KEEPER_HOME};
use crate::runtime::workspace::home_volume;
use crate::runtime::{Limits, Role, Runtime, WORKSPACE_USER};

pub(super) async fn run(
    engine: &DockerEngine,
    keeper: &str,
    borrower: &str,
    arguments: &[&str],
) -> Result<()> {
    let client = &engine.client;
    if unless_missing(client.inspect_volume(&home_volume(keeper)).await)?.is_none() {
        return Ok(());
    }
    let body = ContainerCreateBody {
        image: Some(engine.ensure_guest_image().await?),
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(arguments.iter().map(ToString::to_string).collect()),
        user: Some(WORKSPACE_USER.to_string()),
        stop_timeout: Some(0),
        labels: Some(engine.labels(Role::Workspace.label())),
        host_config: Some(HostConfig {
            mounts: Some(vec![
                home_mount(keeper, KEEPER_HOME),
                home_mount(borrower, BORROWER_HOME),
            ]),
            ..hardening::host_config(&Limits::from(&config::Workspace::default()))
        }),
        ..Default::default()
    };
    // The sweep spares a name with a dot. One that a crash has left is removed here.
    let name = format!("{keeper}.login");
    engine.remove_container(&name).await?;
    let options = CreateContainerOptionsBuilder::new().name(&name).build();
    client.create_container(Some(options), body).await?;
    let result = run_to_end(engine, &name).await;
    engine.remove_container(&name).await?;
    result
}

async fn run_to_end(engine: &DockerEngine, name: &str) -> Result<()> {
    let client = &engine.client;
    client.start_container(name, None).await?;
    let mut endings = client.wait_container(name, None::<WaitContainerOptions>);
    match endings.try_next().await {
        Ok(_) => Ok(()),
        // An exit code other than 0 arrives as this error.
        Err(Error::DockerContainerWaitError { .. }) => {
            bail!("{}", service::last_lines(client, name).await?.trim())
        }
        Err(error) => Err(error.into()),
    }
}

fn home_mount(workspace: &str, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(home_volume(workspace)),
        target: Some(target.into()),
        // Otherwise the engine may give an empty volume the owner of this folder.
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    }
}
