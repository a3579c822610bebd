//! A job on a cluster: a pod that never restarts, and whose guest takes one job at most.
//!
//! The job, with its secrets, travels over an exec. The pod's annotation says whether it may have
//! been sent, and is changed only if the pod has not changed since it was read.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{LogParams, Patch, PatchParams};
use serde_json::{Value, json};

use super::errors::Explain;
use super::manifest::{self, in_memory, mount};
use super::names::{MAIN, object_name};
use super::{Cluster, pods};
use crate::base::fail_points;
use crate::protocol::message::Job;
use crate::protocol::verdict::Verdict;
use crate::protocol::{GUEST, OTHER_FILES_DIR, REPO_DIR, USER_HOME, VOLUME_DIR, frame};
use crate::runtime::{Archive, JobSpec, JobState, OutputSink, Role};

pub(super) const START_ANNOTATION: &str = "agentlab.start";
pub(super) const SENT: &str = "sent";
const FORBIDDEN: &str = "forbidden";

/// How often to try again when the pod has changed between the reading and the writing.
const MAX_CONFLICTS: usize = 10;
/// How long after a container's end the cluster may take to report it.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CHUNK_BYTES: u64 = 64 << 10;
/// What is reported for a pod that has ended with no record of its container, as if it was killed.
const EXIT_KILLED: i64 = 137;

pub(super) async fn create(cluster: &Cluster, name: &str, spec: JobSpec) -> Result<()> {
    let manifest = describe(cluster, name, &spec, "job").await?;
    create_with_files(cluster, name, &manifest, spec).await
}

pub(super) async fn create_with_files(
    cluster: &Cluster,
    name: &str,
    manifest: &Value,
    spec: JobSpec,
) -> Result<()> {
    let created = cluster.create_pod(manifest).await?;
    created.with_context(|| format!("something else has just made the pod {name}"))?;
    cluster.await_pod(name).await?;
    if !has_network(&spec) {
        cluster.prove_isolation(name).await?;
    }
    let container = cluster.main_container(name);
    let files = Archive::of(spec.files, spec.user).await?;
    container.unpack(GUEST, REPO_DIR, files).await?;
    if let Some(files) = spec.other_files {
        let files = Archive::of(files, spec.user).await?;
        container.unpack(GUEST, OTHER_FILES_DIR, files).await?;
    }
    Ok(())
}

/// `subcommand` is what the guest does in it.
pub(super) async fn describe(
    cluster: &Cluster,
    name: &str,
    spec: &JobSpec,
    subcommand: &str,
) -> Result<Value> {
    let limits = &spec.limits;
    let mut mounts = vec![
        mount("files", VOLUME_DIR),
        mount("home", USER_HOME),
        mount("tmp", "/tmp"),
    ];
    let mut volumes = vec![
        json!({"name": "files", "emptyDir": {}}),
        // A key that a job writes to ~/.ssh reaches no disk.
        in_memory("home", limits.memory_bytes),
        in_memory("tmp", limits.memory_bytes),
    ];
    for (number, bind) in spec.mounts.iter().enumerate() {
        let volume = format!("mount-{number}");
        // With no type, a node that lacks the folder would make an empty one.
        volumes
            .push(json!({"name": volume, "hostPath": {"path": bind.source, "type": "Directory"}}));
        mounts.push(json!({"name": volume, "mountPath": bind.target, "readOnly": bind.read_only}));
    }
    let image = cluster.publisher.publish(&spec.image).await?;
    let mut main = cluster.main_manifest(&image, &["pod", subcommand], spec.user, limits);
    main["env"] = json!([{"name": "HOME", "value": USER_HOME}]);
    main["volumeMounts"] = json!(mounts);

    let mut containers = Vec::new();
    if !has_network(spec) {
        let guest = cluster.publisher.publish_guest().await?;
        containers.push(manifest::prepare_manifest(
            &guest,
            "remove-network",
            &["NET_ADMIN"],
        ));
    }
    containers.push(main);

    let mut pod = cluster.pod_manifest(name, Role::Job, limits);
    pod["spec"]["containers"] = json!(containers);
    pod["spec"]["volumes"] = json!(volumes);
    if spec.network.as_deref() == Some("host") {
        pod["spec"]["hostNetwork"] = json!(true);
        pod["spec"]["dnsPolicy"] = json!("ClusterFirstWithHostNet");
    }
    Ok(pod)
}

fn has_network(spec: &JobSpec) -> bool {
    spec.network.as_deref().is_some_and(|name| name != "none")
}

pub(super) async fn start(cluster: &Cluster, name: &str, job: &Job) -> Result<()> {
    {
        let _effect = fail_points::around("plan container start");
        let is_ours = decide_start(cluster, name, SENT).await?;
        ensure!(is_ours, "another daemon has decided on {name}");
    }
    let mut message = Vec::new();
    frame::send(&mut message, job).await?;
    let _effect = fail_points::around("plan start");
    let container = cluster.main_container(name);
    container
        .feed(&[GUEST, "pod", "send-job"], &message[..])
        .await
}

pub(super) async fn forbid_start(cluster: &Cluster, name: &str) -> Result<bool> {
    decide_start(cluster, name, FORBIDDEN).await?;
    Ok(state_of(cluster.pod(name).await?.as_ref()) == JobState::NeverStarted)
}

/// Returns whether this call has made the decision. Only the first does.
async fn decide_start(cluster: &Cluster, name: &str, decision: &str) -> Result<bool> {
    for _ in 0..MAX_CONFLICTS {
        let Some(pod) = cluster.pod(name).await? else {
            return Ok(false);
        };
        if pod.annotations().contains_key(START_ANNOTATION) {
            return Ok(false);
        }
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": pod.resource_version(),
            "annotations": {START_ANNOTATION: decision},
        }}));
        let options = PatchParams::default();
        match cluster.pods.patch(&pod.name_any(), &options, &patch).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            other => return other.map(|_| true).explained(cluster),
        }
    }
    bail!("the pod {name} keeps changing")
}

pub(super) fn state_of(pod: Option<&Pod>) -> JobState {
    let Some(pod) = pod else {
        return JobState::Gone;
    };
    let decision = pod.annotations().get(START_ANNOTATION);
    if decision.is_none_or(|decision| decision != SENT) {
        return JobState::NeverStarted;
    }
    match pods::ending_of(pod, MAIN) {
        Some(ending) => JobState::Exited(ending.exit_code.into()),
        None if pods::has_ended(pod) => JobState::Exited(EXIT_KILLED),
        None => JobState::Running,
    }
}

/// The pod's files go when it ends, so the guest leaves the verdict as its termination message.
pub(super) fn verdict_of(pod: &Pod) -> Option<Verdict> {
    let message = pods::ending_of(pod, MAIN)?.message.as_ref()?;
    serde_json::from_str(message).ok()
}

pub(super) async fn follow(cluster: &Cluster, name: &str, output: OutputSink<'_>) -> Result<()> {
    let has_ended = |pod: Option<&Pod>| pod.is_none_or(pods::has_ended);
    // A daemon may have died between the annotation and the sending. If the job has not arrived,
    // this ends the guest's wait for it.
    let container = cluster.main_container(name);
    let withdrawn = container.run(&[GUEST, "pod", "withdraw-job"]).await;
    if withdrawn.is_err()
        && cluster
            .watch(name, REPORT_TIMEOUT, has_ended)
            .await?
            .is_none()
    {
        withdrawn?;
    }
    let mut passed_until = Timestamp::MIN;
    loop {
        let was_over = has_ended(cluster.pod(name).await?.as_ref());
        passed_until = copy_log(cluster, name, passed_until, output).await?;
        if was_over {
            return Ok(());
        }
        // The log also ends when the API server restarts, so it is read once more after the end.
        cluster.watch(name, REPORT_TIMEOUT, has_ended).await?;
    }
}

/// Passes on the lines that are later than `since`. Returns the time of the last.
async fn copy_log(
    cluster: &Cluster,
    name: &str,
    since: Timestamp,
    output: OutputSink<'_>,
) -> Result<Timestamp> {
    let options = LogParams {
        container: Some(MAIN.into()),
        follow: true,
        timestamps: true,
        ..Default::default()
    };
    let log = match cluster.pods.log_stream(&object_name(name), &options).await {
        // The pod is gone, or was evicted and its log with it.
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => return Ok(since),
        other => other.explained(cluster)?,
    };
    let mut log = std::pin::pin!(log);
    let mut printed_at = since;
    let mut latest = since;
    let mut is_line_start = true;
    let mut chunk = Vec::new();
    loop {
        chunk.clear();
        let mut limited = (&mut log).take(MAX_CHUNK_BYTES);
        if limited.read_until(b'\n', &mut chunk).await? == 0 {
            return Ok(latest);
        }
        let mut text = &chunk[..];
        if is_line_start {
            // Each line begins with its time and a space. The kubelet's own complaints have none.
            let mut parts = text.splitn(2, |byte| *byte == b' ');
            let time = String::from_utf8_lossy(parts.next().unwrap_or_default());
            printed_at = time.parse().unwrap_or(Timestamp::MIN);
            latest = latest.max(printed_at);
            text = parts.next().unwrap_or_default();
        }
        is_line_start = chunk.ends_with(b"\n");
        if printed_at > since {
            output(printed_at, text);
        }
    }
}
