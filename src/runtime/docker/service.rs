//! A service on Docker: a container in the network namespace of a workspace, which has only a
//! loopback.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bollard::Docker;
use bollard::exec::CreateExecOptions;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, LogsOptionsBuilder, UploadToContainerOptionsBuilder,
};
use futures_util::TryStreamExt;

use super::{DockerEngine, Product, bind_mount, env_list, exec, hardening};
use crate::base::fail_points;
use crate::runtime::services::{
    CAPABILITIES, ImageHints, LAST_LINES, MAX_TEST_OUTPUT, ServiceContainer, ServiceMount,
    TestResult,
};
use crate::runtime::{Archive, BindMount, Role};

/// These are the workspace's own, and outlast the service.
const SHARED_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

pub(super) async fn start(
    engine: &DockerEngine,
    name: &str,
    container: ServiceContainer<'_>,
) -> Result<ImageHints> {
    let client = &engine.client;
    let body = describe(engine, &container).await?;
    let options = CreateContainerOptionsBuilder::new().name(name).build();
    client.create_container(Some(options), body).await?;
    if let Some(files) = &container.spec.files {
        let files = Archive::of(files.source.clone(), Archive::ROOT).await?;
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        let body = bollard::body_try_stream(files.into_stream()?);
        client
            .upload_to_container(name, Some(options), body)
            .await?;
    }
    {
        let _effect = fail_points::around("service start");
        client.start_container(name, None).await?;
    }
    engine.hints_of(container.image).await
}

async fn describe(
    engine: &DockerEngine,
    container: &ServiceContainer<'_>,
) -> Result<ContainerCreateBody> {
    let settings = &container.spec.settings;
    // The engine would first ask after a whole interval, so agentlab runs the health test itself.
    let no_healthcheck = HealthConfig {
        test: Some(vec!["NONE".into()]),
        ..Default::default()
    };
    Ok(ContainerCreateBody {
        image: Some(container.image.into()),
        env: Some(env_list(&settings.environment)),
        cmd: settings.command.clone(),
        entrypoint: settings.entrypoint.clone(),
        user: settings.user.clone(),
        working_dir: settings.working_dir.clone(),
        healthcheck: Some(no_healthcheck),
        // Podman would give it ten seconds to stop before it removes it.
        stop_timeout: Some(0),
        labels: Some(engine.labels(Role::Service.label())),
        host_config: Some(host_config(engine, container).await?),
        ..Default::default()
    })
}

async fn host_config(
    engine: &DockerEngine,
    container: &ServiceContainer<'_>,
) -> Result<HostConfig> {
    let mut mounts = Vec::new();
    let mut in_memory = HashMap::new();
    for (target, mount) in &container.mounts {
        match mount {
            ServiceMount::Memory => {
                in_memory.insert(target.clone(), "rw,exec,nosuid,nodev".to_owned());
            }
            ServiceMount::Shared(volume) => {
                mounts.push(engine.ensure_volume(volume, Role::Service, target).await?);
            }
            // A volume with no name is removed with its container.
            ServiceMount::Own => mounts.push(Mount {
                typ: Some(MountType::VOLUME),
                target: Some(target.clone()),
                ..Default::default()
            }),
        }
    }
    if engine.product == Product::Podman {
        mounts.push(hosts_file_of(engine, container.workspace).await?);
    }
    let limits = container.limits;
    let read_only = SHARED_FILES
        .into_iter()
        .chain(hardening::READ_ONLY_SYSTEM_PATHS);
    Ok(HostConfig {
        network_mode: Some(format!("container:{}", container.workspace)),
        cap_add: Some(CAPABILITIES.map(String::from).into()),
        // Images write where they like, and the container is removed after the run.
        readonly_rootfs: Some(false),
        readonly_paths: Some(read_only.map(String::from).collect()),
        // Some entrypoints must be the first process.
        init: Some(false),
        mounts: Some(mounts),
        tmpfs: Some(in_memory),
        shm_size: Some(limits.shm_bytes),
        runtime: hardening::oci_runtime(engine, limits).await?,
        nano_cpus: hardening::nano_cpus(engine, limits).await?,
        ..hardening::host_config(limits)
    })
}

/// The workspace's `/etc/hosts` has every service's name. Docker shares it along with the network,
/// and Podman does not.
async fn hosts_file_of(engine: &DockerEngine, workspace: &str) -> Result<Mount> {
    let found = engine.inspect(workspace).await?;
    let source = found.and_then(|container| container.hosts_path);
    Ok(bind_mount(&BindMount {
        source: source.with_context(|| format!("{workspace} is not running"))?,
        target: "/etc/hosts".into(),
        read_only: true,
    }))
}

pub(super) async fn test(client: &Docker, name: &str, argv: &[String]) -> Result<TestResult> {
    let options = CreateExecOptions {
        cmd: Some(argv.to_vec()),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let exec_id = client.create_exec(name, options).await?.id;
    let mut streams = exec::start(client, name, &exec_id).await?;
    let mut output = String::new();
    while let Some(chunk) = streams.output.try_next().await? {
        if output.len() < MAX_TEST_OUTPUT {
            output.push_str(&chunk.to_string());
        }
    }
    let has_passed = client.inspect_exec(&exec_id).await?.exit_code == Some(0);
    Ok(TestResult::new(has_passed, &output))
}

pub(super) async fn last_lines(client: &Docker, name: &str) -> Result<String> {
    let options = LogsOptionsBuilder::new()
        .stdout(true)
        .stderr(true)
        .tail(&LAST_LINES.to_string())
        .build();
    let mut logs = client.logs(name, Some(options));
    let mut text = String::new();
    while let Some(chunk) = logs.try_next().await? {
        text.push_str(&chunk.to_string());
    }
    Ok(text)
}
