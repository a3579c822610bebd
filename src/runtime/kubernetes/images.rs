//! Gives the cluster an image that the builder has, by its digest in the registry.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::Mutex;

use crate::runtime::docker::DockerEngine;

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
        let name = self.builder.push(&id, &self.repository).await?;
        self.pushed.lock().insert(id, name.clone());
        Ok(name)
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
