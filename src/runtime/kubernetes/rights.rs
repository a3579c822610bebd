//! The rights that agentlab needs in its namespace. The Helm chart grants just these.

use anyhow::Result;
use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use super::Cluster;
use super::errors::Explain;
use crate::runtime::Caution;

const RIGHTS: [(&str, &[&str]); 6] = [
    (
        "pods",
        &["create", "delete", "get", "list", "patch", "watch"],
    ),
    ("pods/exec", &["create", "get"]),
    ("pods/log", &["get"]),
    ("pods/ephemeralcontainers", &["patch"]),
    (
        "persistentvolumeclaims",
        &["create", "delete", "get", "list", "watch"],
    ),
    ("events", &["list"]),
];

pub(super) async fn missing(cluster: &Cluster) -> Result<Vec<Caution>> {
    let mut questions = Vec::new();
    for (resource, verbs) in RIGHTS {
        questions.extend(verbs.iter().map(|verb| ask(cluster, verb, resource)));
    }
    let answers = try_join_all(questions).await?;
    Ok(answers.into_iter().flatten().collect())
}

async fn ask(cluster: &Cluster, verb: &str, path: &str) -> Result<Option<Caution>> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let question = serde_json::from_value(json!({"spec": {"resourceAttributes": {
        "namespace": cluster.namespace,
        "verb": verb,
        "resource": resource,
        "subresource": subresource,
    }}}))?;
    let reviews: Api<SelfSubjectAccessReview> = Api::all(cluster.client.clone());
    let answer = reviews.create(&PostParams::default(), &question).await;
    if answer
        .explained(cluster)?
        .status
        .is_some_and(|status| status.allowed)
    {
        return Ok(None);
    }
    Ok(Some(Caution::MissingRight(format!("{verb} {path}"))))
}
