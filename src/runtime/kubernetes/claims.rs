//! The volume claims that hold a workspace's clone and its home folder.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use kube::runtime::wait::{await_condition, conditions};
use serde_json::{Value, json};

use super::Cluster;
use super::errors::Explain;
use super::names::{name_of, object_name};
use crate::runtime::{Limits, Role};

/// A claim stays for as long as a pod has it.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// A pod's volume that stands for a claim.
pub(super) fn volume(volume: &str, claim: &str) -> Value {
    json!({"name": volume, "persistentVolumeClaim": {"claimName": object_name(claim)}})
}

/// The claims that a pod mounts, by their objects' names.
pub(super) fn claimed_by(pod: &Pod) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims.map(|claim| claim.claim_name.clone()).collect()
}

impl Cluster {
    /// One that is there keeps its size and its class, since it may hold work.
    pub(super) async fn ensure_claim(&self, name: &str, limits: &Limits) -> Result<()> {
        // A full quota would refuse the creation before it found that the claim exists.
        if self.has_claim(name).await? {
            return Ok(());
        }
        let settings = &self.settings;
        let bytes = settings
            .volume_size
            .map_or(limits.disk_bytes, |size| size.0);
        let claim = serde_json::from_value(json!({
            "metadata": self.metadata(name, Role::Workspace),
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": settings.storage_class,
                "resources": {"requests": {"storage": bytes.to_string()}},
            },
        }))?;
        match self.claims.create(&PostParams::default(), &claim).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            other => other.map(drop).explained(self),
        }
    }

    pub(super) async fn has_claim(&self, name: &str) -> Result<bool> {
        let found = self.claims.get(&object_name(name)).await;
        Ok(found.unless_missing(self)?.is_some())
    }

    pub(super) async fn claims_in(&self, role: Role) -> Result<Vec<String>> {
        let listed = self.claims.list(&self.selector(role)).await;
        Ok(listed.explained(self)?.iter().map(name_of).collect())
    }

    pub(super) async fn unbound_claims_of(&self, pod: &Pod) -> Result<Vec<PersistentVolumeClaim>> {
        let mut unbound = Vec::new();
        for name in claimed_by(pod) {
            let claim = self.claims.get(&name).await.explained(self)?;
            let volume = claim
                .spec
                .as_ref()
                .and_then(|spec| spec.volume_name.as_ref());
            if volume.is_none() {
                unbound.push(claim);
            }
        }
        Ok(unbound)
    }

    pub(super) async fn remove_claim(&self, name: &str) -> Result<()> {
        let name = object_name(name);
        let deleted = self.claims.delete(&name, &DeleteParams::default()).await;
        let Some(claim) = deleted.unless_missing(self)?.and_then(|reply| reply.left()) else {
            return Ok(());
        };
        let uid = claim.uid().unwrap_or_default();
        let removal = await_condition(self.claims.clone(), &name, conditions::is_deleted(&uid));
        let removed = tokio::time::timeout(REMOVAL_TIMEOUT, removal).await;
        removed.with_context(|| format!("a pod still has the claim {name}"))??;
        Ok(())
    }
}
