//! A workspace on Docker: a container, a volume for its clone and one for its home folder.

use std::time::Duration;

use anyhow::Result;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountBindOptions};
use bollard::query_parameters::CreateContainerOptionsBuilder;

use super::{DockerEngine, VOLUME_DIR, bind_mount, env_list, hardening, image_volumes};
use crate::base::{fail_points, text};
use crate::protocol::{GUEST, REPO_DIR, USER_HOME};
use crate::runtime::workspace::{HOST_NAME, clone_volume, home_volume};
use crate::runtime::{Role, Runtime, WORKSPACE_USER, WorkspaceContainer};

/// Holds a hash of the container's settings, by which an outdated container is recognised.
const SPEC_LABEL: &str = "agentlab.spec";

/// How often to try again while another process is creating or removing the same container.
const MAX_CONFLICTS: usize = 100;
const CONFLICT_RETRY_DELAY: Duration = Duration::from_millis(200);

pub(super) async fn ensure(
    engine: &DockerEngine,
    name: &str,
    container: WorkspaceContainer<'_>,
) -> Result<()> {
    let mut body = describe(engine, name, container).await?;
    let digest = digest_of(&body)?;
    let mut labels = engine.labels(Role::Workspace.label());
    labels.insert(SPEC_LABEL.into(), digest.clone());
    body.labels = Some(labels);

    create_unless_current(engine, name, &body, &digest).await?;
    if !engine.is_running(name).await? {
        let _effect = fail_points::around("container start");
        engine.client.start_container(name, None).await?;
    }
    Ok(())
}

pub(super) async fn remove(engine: &DockerEngine, name: &str) -> Result<()> {
    engine.remove_container(name).await?;
    engine.remove_volume(&clone_volume(name)).await?;
    engine.remove_volume(&home_volume(name)).await
}

pub(super) async fn foreign_volumes(engine: &DockerEngine, name: &str) -> Result<Vec<String>> {
    let own = [clone_volume(name), home_volume(name)];
    let mounts = engine.inspect(name).await?.and_then(|found| found.mounts);
    Ok(mounts
        .unwrap_or_default()
        .into_iter()
        .filter_map(|mount| mount.name)
        .filter(|volume| volume.starts_with("agentlab-") && !own.contains(volume))
        .collect())
}

/// Makes the volumes, and returns the container's settings apart from its labels.
async fn describe(
    engine: &DockerEngine,
    name: &str,
    container: WorkspaceContainer<'_>,
) -> Result<ContainerCreateBody> {
    let limits = container.limits;
    let hosts = container.loopback_names();
    let on_loopback = hosts.iter().map(|host| format!("{host}:127.0.0.1"));

    let role = Role::Workspace;
    let mut mounts = vec![
        engine
            .ensure_volume(&clone_volume(name), role, VOLUME_DIR)
            .await?,
        engine
            .ensure_volume(&home_volume(name), role, USER_HOME)
            .await?,
    ];
    for mount in container.mounts {
        mounts.push(Mount {
            // What is mounted below the folder would stay writable, and was never vetted.
            bind_options: Some(MountBindOptions {
                non_recursive: Some(true),
                ..Default::default()
            }),
            ..bind_mount(mount)
        });
    }

    let mut kits = None;
    if !container.kits.is_empty() {
        let read_only = container.kits.iter().map(|kit| format!("{kit}:ro"));
        kits = Some(read_only.collect());
    }

    let mut hardened = hardening::host_config(limits);
    hardening::close_extra_folders(engine.product, hardened.tmpfs.get_or_insert_default());
    image_volumes::close(engine, container, &mut hardened).await?;

    Ok(ContainerCreateBody {
        image: Some(container.image.into()),
        hostname: Some(HOST_NAME.into()),
        user: Some(WORKSPACE_USER.to_string()),
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(vec!["idle".into()]),
        working_dir: Some(REPO_DIR.into()),
        env: Some(env_list(&container.environment())),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            volumes_from: kits,
            extra_hosts: Some(on_loopback.collect()),
            shm_size: Some(limits.shm_bytes),
            runtime: hardening::oci_runtime(engine, limits).await?,
            nano_cpus: hardening::nano_cpus(engine, limits).await?,
            ..hardened
        }),
        ..Default::default()
    })
}

fn digest_of(body: &ContainerCreateBody) -> Result<String> {
    let mut json = serde_json::to_value(body)?;
    json.sort_all_objects();
    Ok(text::digest([json.to_string()]))
}

/// The daemon and a person's `attach` may both be doing this at once.
async fn create_unless_current(
    engine: &DockerEngine,
    name: &str,
    body: &ContainerCreateBody,
    digest: &str,
) -> Result<()> {
    let mut conflicts = 0;
    loop {
        if let Some(existing) = engine.inspect(name).await? {
            let labels = existing.config.and_then(|config| config.labels);
            let labels = labels.unwrap_or_default();
            if labels.get(SPEC_LABEL).is_some_and(|found| found == digest) {
                return Ok(());
            }
            engine.remove_container(name).await?;
        }
        let options = CreateContainerOptionsBuilder::new().name(name).build();
        let creation = engine.client.create_container(Some(options), body.clone());
        match creation.await {
            Ok(_) => return Ok(()),
            Err(Error::DockerResponseServerError {
                status_code: 409, ..
            }) if conflicts < MAX_CONFLICTS => {
                conflicts += 1;
                tokio::time::sleep(CONFLICT_RETRY_DELAY).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}
