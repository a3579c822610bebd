//! One engine of each kind, on which a test has names of its own.

use std::process::Command;

use super::{EXIT_CODE, FILE_TEXT};
use crate::base::text;
use crate::model::config::Kubernetes;
use crate::model::machine::ClusterAccess;
use crate::runtime::Engine;
use crate::runtime::docker::DockerEngine;
use crate::runtime::fake::{FakeRuntime, JobScript};
use crate::runtime::kubernetes::Cluster;

const VOLUMES_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster-volumes.sh");

fn new_id() -> String {
    format!("contract-{}", text::random_hex(4).unwrap())
}

pub async fn fake() -> Engine {
    let runtime = FakeRuntime::default();
    runtime.on_job(|_| JobScript {
        output: FILE_TEXT.into(),
        ..JobScript::failing(EXIT_CODE)
    });
    runtime.engines().connect(None).await.unwrap()
}

pub async fn docker() -> Engine {
    Engine::connect(&new_id()).await.unwrap()
}

/// On the cluster that `bootstrap.sh` starts.
pub async fn cluster() -> Engine {
    let id = new_id();
    #[expect(clippy::disallowed_methods, reason = "it acts as the administrator")]
    let added = Command::new(VOLUMES_SCRIPT).args([&id, "1", "2"]).output();
    let added = added.unwrap();
    assert!(added.status.success(), "{added:?}");
    let access = ClusterAccess {
        context: "test".into(),
        namespace: "default".into(),
        registry: "localhost:15000/agentlab".into(),
        settings: Kubernetes {
            storage_class: Some(id.clone()),
            ..Kubernetes::default()
        },
    };
    let builder = DockerEngine::connect(&id).await.unwrap();
    let cluster = Cluster::connect("kubernetes://test/default", &access, &id, builder);
    Engine::of_cluster(cluster.await.unwrap())
}
