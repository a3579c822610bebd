//! The pod that copies a login between the home folders of two workspaces.
//!
//! Its image is the guest alone, so no program of a project's ever has the keeper's volume. It needs
//! both volumes on one node.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::manifest::mount;
use super::names::MAIN;
use super::{Cluster, claims, pods};
use crate::model::config;
use crate::protocol::login::{BORROWER_HOME, KEEPER_HOME};
use crate::runtime::workspace::home_volume;
use crate::runtime::{Limits, Role, WORKSPACE_USER};

pub(super) async fn run(
    cluster: &Cluster,
    keeper: &str,
    borrower: &str,
    arguments: &[&str],
) -> Result<()> {
    if !cluster.has_claim(&home_volume(keeper)).await? {
        return Ok(());
    }
    let limits = Limits::from(&config::Workspace::default());
    let image = cluster.publisher.publish_guest().await?;
    let mut main = cluster.main_manifest(&image, arguments, WORKSPACE_USER, &limits);
    main["volumeMounts"] = json!([
        mount("keeper", KEEPER_HOME),
        mount("borrower", BORROWER_HOME)
    ]);
    main["terminationMessagePolicy"] = json!("FallbackToLogsOnError");

    // The sweep spares a name with a dot. One that a crash has left is removed here.
    let name = format!("{keeper}.login");
    let mut manifest = cluster.pod_manifest(&name, Role::Workspace, &limits);
    manifest["spec"]["containers"] = json!([main]);
    manifest["spec"]["volumes"] = json!([
        claims::volume("keeper", &home_volume(keeper)),
        claims::volume("borrower", &home_volume(borrower)),
    ]);
    // The scheduler does not ask which node a volume is attached to.
    let borrowers_pod = cluster.pod(borrower).await?;
    if let Some(node) = borrowers_pod.and_then(|pod| pod.spec?.node_name) {
        let is_that_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
        manifest["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [{"matchFields": [is_that_node]}]});
    }
    cluster.remove_pod(&name).await?;
    cluster.create_pod(&manifest).await?;
    let ended = cluster.await_start(&name, &[MAIN], pods::has_ended).await;
    cluster.remove_pod(&name).await?;
    require_success(&ended?)
}

fn require_success(pod: &Pod) -> Result<()> {
    match pods::ending_of(pod, MAIN) {
        Some(ending) if ending.exit_code == 0 => Ok(()),
        Some(ending) => bail!("{}", ending.message.as_deref().unwrap_or_default().trim()),
        None => bail!("its pod was evicted"),
    }
}
