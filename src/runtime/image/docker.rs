//! Pulling and building images on a Docker engine.

mod additions;
mod build;
mod build_log;
mod defaults;
mod kits;
mod layers;
mod owner;
mod pull;
mod push;
mod sweep;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(super) use self::build::BuildRequest;
pub(in crate::runtime) use self::defaults::ImageCommand;
use super::kit::Kit;
use super::layer::{self, Layer};
use super::{Base, BaseImage, Build, Cli, ImageBuilder, ImageSpec, Progress, WorkspaceImage};
use crate::model::config::User;
use crate::runtime::docker::{DockerEngine, unless_missing};
use crate::runtime::{Archive, Runtime};

/// How many hex digits of a digest a tag has.
const TAG_DIGITS: usize = 12;
/// A tag with no registry is short for one that begins with this.
const LIBRARY: &str = "docker.io/library/";
const NO_COMMANDS: &str = "the image has no create commands";

/// Agents that share an image wait for one build of it, and for no build of another image.
#[derive(Default)]
pub(in crate::runtime) struct BuildLocks {
    by_name: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

impl BuildLocks {
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        let mut by_name = self.by_name.lock().await;
        let lock = by_name.entry(name.into()).or_default().clone();
        drop(by_name);
        lock.lock_owned().await
    }
}

#[async_trait]
impl ImageBuilder for DockerEngine {
    async fn find(&self, spec: &ImageSpec, user: User) -> Result<Option<String>> {
        let Some(base) = self.find_base(spec).await? else {
            return Ok(None);
        };
        self.find_layer(&Layer { base: &base, user }).await
    }

    async fn ensure(&self, spec: &ImageSpec, user: User, progress: Progress<'_>) -> Result<String> {
        let base = self.ensure_base(spec, progress).await?;
        let layer = Layer { base: &base, user };
        self.ensure_layer(&layer, progress).await
    }

    async fn ensure_base(&self, spec: &ImageSpec, progress: Progress<'_>) -> Result<BaseImage> {
        let base = self.pull_or_build(spec, progress).await?;
        let Some(additions) = &spec.additions else {
            return Ok(base);
        };
        let with_features = self.ensure_features(additions, base, progress).await?;
        self.ensure_commands(additions, with_features, progress)
            .await
    }

    async fn retry_deferred(
        &self,
        spec: &ImageSpec,
        script: &str,
        progress: Progress<'_>,
    ) -> Result<()> {
        let additions = spec.additions.as_ref().context(NO_COMMANDS)?;
        let base = self.pull_or_build(spec, progress).await?;
        let with_features = self.ensure_features(additions, base, progress).await?;
        let stage = additions.commands_stage(&with_features)?;
        self.rebuild_commands(stage.context(NO_COMMANDS)?, script, progress)
            .await
    }

    async fn add_kits(
        &self,
        tag: &str,
        clis: &[Cli],
        progress: Progress<'_>,
    ) -> Result<WorkspaceImage> {
        let layer = self.require_image(tag).await?;
        let mut kits = Vec::new();
        for kit in Kit::all_for(clis, layer::lacks_of(&layer)?)? {
            kits.push(self.ensure_kit(&kit, progress).await?);
        }
        let tag = if kits.is_empty() {
            tag.to_owned()
        } else {
            self.ensure_links(&layer, clis, progress).await?
        };
        Ok(WorkspaceImage { tag, kits })
    }

    async fn unused(&self, present: &ImageSpec, before: Timestamp) -> Result<Vec<String>> {
        let mut tags = self.unused_tags(before).await?;
        for stage in self.find_stages(present).await?.images {
            tags.retain(|tag| *tag != stage.name);
        }
        Ok(tags)
    }

    async fn remove(&self, tag: &str) -> Result<()> {
        self.remove_tag(tag).await
    }

    async fn remove_all(&self) -> Result<Vec<String>> {
        self.remove_own_tags().await
    }
}

impl DockerEngine {
    /// The image without agentlab's layer, if the engine has it.
    async fn find_base(&self, spec: &ImageSpec) -> Result<Option<BaseImage>> {
        let mut stages = self.find_stages(spec).await?;
        if !stages.is_complete {
            return Ok(None);
        }
        Ok(stages.images.pop())
    }

    /// The image before a dev container's additions.
    async fn pull_or_build(&self, spec: &ImageSpec, progress: Progress<'_>) -> Result<BaseImage> {
        if let Some(owner) = &spec.owner {
            self.require_apart(owner, &spec.base).await?;
        }
        let tag = self.base_tag(&spec.base);
        let _lock = self.build_locks.lock(&tag).await;
        if let Some(image) = self.inspect_image(&tag).await? {
            return Ok(image);
        }
        for key in &spec.ignored {
            progress(&format!("devcontainer.json: `{key}` is ignored"));
        }
        match &spec.base {
            Base::Named(name) => self.pull(name, progress).await?,
            Base::Built(build) => self.build_base(&tag, build, progress).await?,
        }
        self.require_image(&tag).await
    }

    async fn build_base(&self, tag: &str, build: &Build, progress: Progress<'_>) -> Result<()> {
        progress("building the project's image (the first time takes minutes)");
        let request = BuildRequest {
            tag,
            dockerfile: &build.dockerfile,
            context: Archive::of(build.context.clone(), Archive::ROOT).await?,
            target: build.target.as_deref(),
            args: build.args.clone(),
            subject: "the project's image",
            fix: "`agentlab doctor --fix` shows the whole build; mend it, commit, and approve",
        };
        self.build(request, progress).await
    }

    /// Whether a build must use the host's network, as it must on an engine without a bridge.
    pub(in crate::runtime) async fn builds_on_host_network(&self) -> Result<bool> {
        Ok(!self.has_network("bridge").await?)
    }

    pub(super) async fn inspect_image(&self, name: &str) -> Result<Option<BaseImage>> {
        let Some(image) = unless_missing(self.client.inspect_image(name).await)? else {
            return Ok(None);
        };
        let config = image.config.unwrap_or_default();
        Ok(Some(BaseImage {
            name: name.into(),
            id: image.id.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            env: config.env.unwrap_or_default(),
            labels: config.labels.into_iter().flatten().collect(),
            volumes: config.volumes.unwrap_or_default(),
        }))
    }

    /// As [`Self::inspect_image`], for an image that has just been pulled or built.
    pub(in crate::runtime) async fn require_image(&self, name: &str) -> Result<BaseImage> {
        let image = self.inspect_image(name).await?;
        image.with_context(|| format!("the engine did not keep {name}"))
    }

    pub(super) async fn has_image(&self, name: &str) -> Result<bool> {
        Ok(self.inspect_image(name).await?.is_some())
    }

    fn base_tag(&self, base: &Base) -> String {
        match base {
            Base::Named(name) => name.clone(),
            Base::Built(build) => {
                self.resource_name(&format!("-base:{}", &build.digest()[..TAG_DIGITS]))
            }
        }
    }
}

/// The engine's own words, without the client library's prefix.
fn engine_message(error: bollard::errors::Error) -> String {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    match error {
        DockerStreamError { error } => error,
        DockerResponseServerError { message, .. } => message,
        other => other.to_string(),
    }
}
