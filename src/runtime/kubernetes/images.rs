//! Gives the cluster an image that the builder has, by its digest in the registry.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::Mutex;

use crate::base::retry::RetryPolicy;
use crate::runtime::docker::DockerEngine;

const MAX_PUSHES: u32 = 3;

pub(super) struct Publisher {
    pub builder: DockerEngine,
    repository: String,
    /// For each image's id, its name in the registry.
    pushed: Mutex<HashMap<String, String>>,
}

impl Publisher {
    pub fn new(builder: DockerEngine, repository: &str) -> Self {
        Self {
            builder,
            repository: repository.into(),
            pushed: Mutex::default(),
        }
    }

    /// Returns `REPOSITORY@sha256:…`, which nobody can point at another image.
    pub async fn publish(&self, image: &str) -> Result<String> {
        let id = self.builder.require_image(image).await?.id;
        let _lock = self.builder.build_locks.lock(&id).await;
        if let Some(name) = self.pushed.lock().get(&id) {
            return Ok(name.clone());
        }
        tracing::info!("image: pushing {image} to {}", self.repository);
        let name = self.push(&id).await?;
        self.pushed.lock().insert(id, name.clone());
        Ok(name)
    }

    /// A registry may refuse a push while another process is pushing the same layers.
    async fn push(&self, id: &str) -> Result<String> {
        for failures in 1..MAX_PUSHES {
            match self.builder.push(id, &self.repository).await {
                Ok(name) => return Ok(name),
                Err(error) => tracing::info!("image: trying again, as {error}"),
            }
            tokio::time::sleep(RetryPolicy::PUSH.wait(failures)).await;
        }
        self.builder.push(id, &self.repository).await
    }

    /// An image of the guest alone.
    pub async fn publish_guest(&self) -> Result<String> {
        self.publish(&self.builder.ensure_guest_image().await?)
            .await
    }

    pub fn forget_pushes(&self) {
        self.pushed.lock().clear();
    }
}
