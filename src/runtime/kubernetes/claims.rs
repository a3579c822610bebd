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
    /// One that has a volume keeps its size and its class, since it may hold work. No pod may have
    /// the claim.
    pub(super) async fn ensure_claim(&self, name: &str, limits: &Limits) -> Result<()> {
        // A full quota would refuse the creation before it found that the claim exists.
        let found = self.claims.get(&object_name(name)).await;
        match found.unless_missing(self)? {
            Some(claim) if self.is_usable(&claim) => return Ok(()),
            Some(_) => self.remove_claim(name).await?,
            None => {}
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

    /// Whether a pod that is waiting for a node waits for a claim which must be made again.
    pub(super) async fn waits_for_unusable_claim(&self, pod: &Pod) -> Result<bool> {
        if pod
            .spec
            .as_ref()
            .is_some_and(|spec| spec.node_name.is_some())
        {
            return Ok(false);
        }
        for name in claimed_by(pod) {
            let found = self.claims.get(&name).await.unless_missing(self)?;
            if !found.is_some_and(|claim| self.is_usable(&claim)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It is not being deleted, and has a volume or asks for one of the class that the config names.
    fn is_usable(&self, claim: &PersistentVolumeClaim) -> bool {
        let wanted = &self.settings.storage_class;
        let can_have_volume = claim.spec.as_ref().is_some_and(|spec| {
            spec.volume_name.is_some() || wanted.is_none() || *wanted == spec.storage_class_name
        });
        can_have_volume && claim.metadata.deletion_timestamp.is_none()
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
