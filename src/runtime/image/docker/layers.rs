//! Builds agentlab's own layers. They need no network and no login, so they go straight to the
//! engine's classic builder, and the docker CLI need not be installed.

use anyhow::Result;
use bollard::query_parameters::BuildImageOptions;
use futures_util::StreamExt;

use super::build_log::BuildLog;
use super::{TAG_DIGITS, engine_message};
use crate::protocol::GUEST;
use crate::protocol::image::Lacks;
use crate::runtime::docker::{DockerEngine, ROLE_LABEL};
use crate::runtime::image::layer::{self, Layer};
use crate::runtime::image::{BaseImage, Cli, guest_program};
use crate::runtime::{Archive, Progress};

enum Outcome {
    Built,
    Failed(BuildLog<'static>),
}

impl DockerEngine {
    pub(super) async fn find_layer(&self, layer: &Layer<'_>) -> Result<Option<String>> {
        let tag = self.layer_tag(layer.dockerfile(Lacks::default())).await?;
        let is_built = self.has_image(&tag).await?;
        Ok(is_built.then_some(tag))
    }

    pub(super) async fn ensure_layer(
        &self,
        layer: &Layer<'_>,
        progress: Progress<'_>,
    ) -> Result<String> {
        let tag = self.layer_tag(layer.dockerfile(Lacks::default())).await?;
        let _lock = self.build_locks.lock(&tag).await;
        if self.has_image(&tag).await? {
            return Ok(tag);
        }
        let base_name = &layer.base.name;
        progress(&format!("adding the guest to {base_name}"));

        // A label cannot record what a build step finds. So the first build supposes that the
        // image lacks nothing, which saves most images a second.
        let mut outcome = self.build_layer(&tag, layer, Lacks::default()).await?;
        if let Outcome::Failed(log) = &outcome
            && let Some(lacks) = reported_lacks(log)
        {
            outcome = self.build_layer(&tag, layer, lacks).await?;
        }
        if let Outcome::Failed(log) = outcome {
            let fact = format!("the guest cannot be added to {base_name}");
            let hint = "the image and agentlab-guest must be for the same processor";
            return Err(log.into_error(fact, hint));
        }
        Ok(tag)
    }

    /// Returns the tag of an image like `layer`, in which the kits' programs are on the `PATH`.
    pub(super) async fn ensure_links(
        &self,
        layer: &BaseImage,
        clis: &[Cli],
        progress: Progress<'_>,
    ) -> Result<String> {
        let dockerfile = layer::links_dockerfile(layer, clis);
        let tag = self.layer_tag(dockerfile.clone()).await?;
        let _lock = self.build_locks.lock(&tag).await;
        if self.has_image(&tag).await? {
            return Ok(tag);
        }
        let name = &layer.name;
        progress(&format!("adding agentlab's programs to {name}"));
        let context = Archive::new(Archive::ROOT)?;
        if let Outcome::Failed(log) = self.build_offline(&tag, &dockerfile, context).await? {
            let fact = format!("agentlab's programs cannot be added to {name}");
            return Err(log.into_error(fact, "mend the image, commit, and approve"));
        }
        Ok(tag)
    }

    /// Returns the tag of an image that has the kits' files itself, for a cluster, which has none of
    /// this engine's volumes. `kits` are the names of their containers.
    pub(in crate::runtime) async fn copy_kits_in(
        &self,
        image: &str,
        kits: &[String],
    ) -> Result<String> {
        if kits.is_empty() {
            return Ok(image.into());
        }
        let mut dockerfile = format!("FROM {}\n", self.require_image(image).await?.id);
        for kit in kits {
            let container = self.client.inspect_container(kit, None).await?;
            let source = container.image.unwrap_or_default();
            let volumes = container.config.and_then(|config| config.volumes);
            for folder in volumes.unwrap_or_default() {
                dockerfile += &format!("COPY --from={source} {folder} {folder}\n");
            }
        }
        let tag = self.layer_tag(dockerfile.clone()).await?;
        let _lock = self.build_locks.lock(&tag).await;
        if self.has_image(&tag).await? {
            return Ok(tag);
        }
        let context = Archive::new(Archive::ROOT)?;
        if let Outcome::Failed(log) = self.build_offline(&tag, &dockerfile, context).await? {
            let fact = format!("the kits cannot be copied into {image}");
            return Err(log.into_error(fact, "see whether the engine's disk is full"));
        }
        Ok(tag)
    }

    /// Returns the tag of an image that has the guest and nothing else.
    pub(in crate::runtime) async fn ensure_guest_image(&self) -> Result<String> {
        let dockerfile = format!("FROM scratch\nCOPY {} {GUEST}\n", layer::GUEST_FILE_NAME);
        let tag = self.layer_tag(dockerfile.clone()).await?;
        let _lock = self.build_locks.lock(&tag).await;
        if self.has_image(&tag).await? {
            return Ok(tag);
        }
        let context = context_with_guest().await?;
        if let Outcome::Failed(log) = self.build_offline(&tag, &dockerfile, context).await? {
            let fact = "the image of the guest alone does not build".to_owned();
            return Err(log.into_error(fact, "see whether the engine's disk is full"));
        }
        Ok(tag)
    }

    async fn build_layer(&self, tag: &str, layer: &Layer<'_>, lacks: Lacks) -> Result<Outcome> {
        let context = context_with_guest().await?;
        self.build_offline(tag, &layer.dockerfile(lacks), context)
            .await
    }

    async fn build_offline(
        &self,
        tag: &str,
        dockerfile: &str,
        mut context: Archive,
    ) -> Result<Outcome> {
        context.add_file("Dockerfile", 0o644, dockerfile.as_bytes())?;
        let options = BuildImageOptions {
            t: Some(tag.into()),
            dockerfile: "Dockerfile".into(),
            networkmode: Some("none".into()),
            // It lacks the repo's label, so that repos which build the same image share it.
            labels: Some([(ROLE_LABEL.into(), "image".into())].into()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let body = bollard::body_try_stream(context.into_stream()?);
        let mut events = self.client.build_image(options, None, Some(body));
        let mut log = BuildLog::new(&|_| {});
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => log.add(&event.stream.unwrap_or_default()),
                Err(error) => {
                    log.add(&engine_message(error));
                    return Ok(Outcome::Failed(log));
                }
            }
        }
        Ok(Outcome::Built)
    }

    async fn layer_tag(&self, dockerfile: String) -> Result<String> {
        // The first call reads and hashes the whole guest.
        let digest = tokio::task::spawn_blocking(move || layer::digest(&dockerfile)).await??;
        Ok(self.resource_name(&format!(":{}", &digest[..TAG_DIGITS])))
    }
}

async fn context_with_guest() -> Result<Archive> {
    let guest = tokio::fs::read(guest_program()?).await?;
    let mut context = Archive::new(Archive::ROOT)?;
    context.add_file(layer::GUEST_FILE_NAME, 0o755, &guest)?;
    Ok(context)
}

fn reported_lacks(log: &BuildLog<'_>) -> Option<Lacks> {
    let mut lines = log.last_lines();
    lines.find_map(|line| serde_json::from_str(line).ok())
}
