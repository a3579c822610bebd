//! A workspace on a cluster: a pod with no network, and claims for its clone and its home folder.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::errors::Explain;
use super::manifest::{self, in_memory, mount};
use super::names::object_name;
use super::{Cluster, claims, exec, pods, side_containers};
use crate::base::{fail_points, text};
use crate::protocol::pod::{CLOSED_DIR, SHARED_GUEST_DIR};
use crate::protocol::{GUEST, REPO_DIR, USER_HOME, VOLUME_DIR};
use crate::runtime::workspace::{HOST_NAME, ONLOOKER_ENV, clone_volume, home_volume};
use crate::runtime::{Limits, Role, Visitor, WORKSPACE_USER, WorkspaceContainer, terminal};

/// Holds a hash of the pod's manifest, by which an outdated pod is recognised.
const SPEC_ANNOTATION: &str = "agentlab.spec";
/// How often to try again while another process is creating or removing the same pod.
const MAX_CONFLICTS: usize = 5;

pub(super) const CLONE: &str = "clone";
pub(super) const SHARED_GUEST: &str = "guest";
pub(super) const SERVICES_SHM: &str = "services-shm";

/// What `scan` needs to know of a workspace.
pub struct PodInspection {
    /// As JSON, with only the containers that are running.
    pub manifest: String,
    /// Why it is not proved to have no network.
    pub isolation_error: Option<String>,
}

struct Images {
    main: String,
    guest: String,
}

pub(super) async fn ensure(
    cluster: &Cluster,
    name: &str,
    container: WorkspaceContainer<'_>,
) -> Result<()> {
    let publisher = &cluster.publisher;
    let with_kits = publisher
        .builder
        .copy_kits_in(container.image, container.kits);
    let images = Images {
        main: publisher.publish(&with_kits.await?).await?,
        guest: publisher.publish_guest().await?,
    };
    let mut manifest = describe(cluster, name, &images, container);
    let digest = text::digest([manifest.to_string()]);
    manifest["metadata"]["annotations"][SPEC_ANNOTATION] = json!(digest);

    create_unless_current(cluster, name, &manifest, container.limits).await?;
    cluster.await_pod(name).await?;
    cluster.prove_isolation(name).await
}

/// The daemon and a person's `attach` may both be doing this at once.
async fn create_unless_current(
    cluster: &Cluster,
    name: &str,
    manifest: &Value,
    limits: &Limits,
) -> Result<()> {
    let wanted: Pod = serde_json::from_value(manifest.clone())?;
    for _ in 0..MAX_CONFLICTS {
        if let Some(existing) = cluster.pod(name).await? {
            if is_current(&existing, &wanted)
                && !cluster.waits_for_unusable_claim(&existing).await?
            {
                return Ok(());
            }
            cluster.delete(&existing).await?;
        }
        let clone = clone_volume(name);
        let home = home_volume(name);
        tokio::try_join!(
            cluster.ensure_claim(&clone, limits),
            cluster.ensure_claim(&home, limits)
        )?;
        let _effect = fail_points::around("container start");
        if cluster.create_pod(manifest).await?.is_some() {
            return Ok(());
        }
    }
    bail!("something else keeps making the pod {name}")
}

/// A container cannot be taken out of a pod, so the files of services go only with the pod.
fn is_current(pod: &Pod, wanted: &Pod) -> bool {
    pod.annotations().get(SPEC_ANNOTATION) == wanted.annotations().get(SPEC_ANNOTATION)
        && pod.metadata.deletion_timestamp.is_none()
        && !pods::has_ended(pod)
        && side_containers::services_in(pod).is_empty()
        && pods::refuse_additions(wanted, pod).is_ok()
}

fn describe(
    cluster: &Cluster,
    name: &str,
    images: &Images,
    container: WorkspaceContainer<'_>,
) -> Value {
    let limits = container.limits;
    let mut main = cluster.main_manifest(&images.main, &["pod", "idle"], WORKSPACE_USER, limits);
    main["env"] = manifest::environment(&container.environment());
    main["volumeMounts"] = json!([
        mount(CLONE, VOLUME_DIR),
        mount("home", USER_HOME),
        mount("tmp", "/tmp"),
        mount("shm", "/dev/shm"),
    ]);
    // In its usual place an agent could write to this file, which no run clears or counts.
    main["terminationMessagePath"] = json!(format!("{CLOSED_DIR}/termination-log"));
    // Only services write outside the volumes.
    main["resources"]["requests"]["ephemeral-storage"] = json!("16Mi");
    main["resources"]["limits"]["ephemeral-storage"] = json!(limits.disk_bytes.to_string());

    let capabilities = ["NET_ADMIN", "CHOWN"];
    let mut prepare = manifest::prepare_manifest(&images.guest, "prepare", &capabilities);
    prepare["volumeMounts"] = json!([
        mount(CLONE, VOLUME_DIR),
        mount("home", USER_HOME),
        mount("tmp", "/tmp"),
        mount(SHARED_GUEST, SHARED_GUEST_DIR),
    ]);

    let mut pod = cluster.pod_manifest(name, Role::Workspace, limits);
    let spec = &mut pod["spec"];
    spec["containers"] = json!([prepare, main]);
    spec["hostname"] = json!(HOST_NAME);
    spec["hostAliases"] = json!([{"ip": "127.0.0.1", "hostnames": container.loopback_names()}]);
    spec["dnsPolicy"] = json!("None");
    spec["dnsConfig"] = json!({"nameservers": ["127.0.0.1"]});
    spec["volumes"] = json!([
        claims::volume(CLONE, &clone_volume(name)),
        claims::volume("home", &home_volume(name)),
        in_memory("tmp", limits.memory_bytes),
        in_memory("shm", limits.shm_bytes),
        in_memory(SERVICES_SHM, limits.shm_bytes),
        {"name": SHARED_GUEST, "emptyDir": {}},
    ]);
    pod
}

/// Fails if the cluster would not admit a workspace. Nothing is made.
pub(super) async fn try_admission(cluster: &Cluster, image: &str, limits: &Limits) -> Result<()> {
    let images = Images {
        main: image.into(),
        guest: image.into(),
    };
    let container = WorkspaceContainer {
        image,
        env: &Default::default(),
        limits,
        mounts: &[],
        kits: &[],
        link_to_clone: None,
        host_names: &Default::default(),
    };
    let name = format!("agentlab-{}.trial", cluster.owner);
    let wanted: Pod = serde_json::from_value(describe(cluster, &name, &images, container))?;
    let options = PostParams {
        dry_run: true,
        ..Default::default()
    };
    let admitted = cluster.pods.create(&options, &wanted).await;
    pods::refuse_additions(&wanted, &admitted.explained(cluster)?)
}

pub(super) async fn restart(cluster: &Cluster, name: &str) -> Result<()> {
    let container = cluster.main_container(name);
    let killed = container.feed(&[GUEST, "pod", "kill-all"], &[][..]).await;
    if killed.is_err() {
        // It may be out of memory or of processes. The next attempt makes a new pod.
        cluster.remove_pod(name).await?;
    }
    killed
}

pub(super) async fn remove(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.remove_pod(name).await?;
    cluster.remove_claim(&clone_volume(name)).await?;
    cluster.remove_claim(&home_volume(name)).await
}

pub(super) async fn foreign_volumes(cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let own = [clone_volume(name), home_volume(name)].map(|claim| object_name(&claim));
    let pod = cluster.pod(name).await?;
    let mut claims = pod.as_ref().map(claims::claimed_by).unwrap_or_default();
    claims.retain(|claim| !own.contains(claim));
    Ok(claims)
}

pub(super) async fn visit(
    cluster: &Cluster,
    name: &str,
    argv: &[String],
    visitor: Visitor,
) -> Result<i64> {
    // A pod whose start has failed stays in place, and may still have its network.
    cluster.prove_isolation(name).await?;
    let terminal_type = terminal::type_variable();
    let mut env: Vec<&str> = terminal_type.as_deref().into_iter().collect();
    let mut container = cluster.main_container(name);
    if visitor == Visitor::Onlooker {
        env.extend(ONLOOKER_ENV);
        container = side_containers::ensure_onlooker(cluster, name).await?;
    }
    let argv: Vec<&str> = argv.iter().map(String::as_str).collect();
    let argv = exec::in_folder(REPO_DIR, &env, &argv);
    container.on_terminal(&argv).await
}

impl Cluster {
    pub async fn inspection(&self, name: &str) -> Result<PodInspection> {
        let pod = self.pod(name).await?;
        let pod = pod.with_context(|| format!("the pod {name} is gone"))?;
        let mut running = pod.clone();
        if let Some(spec) = &mut running.spec {
            let is_running = |container: &str| pods::is_container_running(&pod, container);
            spec.containers.retain(|one| is_running(&one.name));
            if let Some(added) = &mut spec.ephemeral_containers {
                added.retain(|one| is_running(&one.name));
            }
        }
        let proof = self.prove_isolation(name).await;
        Ok(PodInspection {
            manifest: serde_json::to_string(&running)?,
            isolation_error: proof.err().map(|error| error.to_string()),
        })
    }
}
