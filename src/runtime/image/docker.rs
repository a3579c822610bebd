//! Pulling and building images on a Docker engine.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bollard::errors::Error;
use bollard::models::ImageSummary;
use bollard::query_parameters::{
    BuildImageOptions, CreateImageOptionsBuilder, ListContainersOptionsBuilder,
    ListImagesOptionsBuilder, RemoveImageOptions,
};
use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Base, Build, ImageBuilder, ImageSpec, Progress, guest_program, layer};
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::model::config::User;
use crate::runtime::docker::{DockerEngine, ROLE_LABEL, unless_missing};
use crate::runtime::{Archive, Runtime};

/// The Dockerfile's name in a build context, chosen so that it replaces none of the user's files.
const DOCKERFILE: &str = ".agentlab.Dockerfile";
/// How many hex digits of a digest a tag has.
const TAG_DIGITS: usize = 12;

#[async_trait]
impl ImageBuilder for DockerEngine {
    async fn find(&self, spec: &ImageSpec, user: User) -> Result<Option<String>> {
        let Some(base_id) = self.image_id(&self.base_tag(&spec.base)).await? else {
            return Ok(None);
        };
        let tag = self.layer_tag(&layer::dockerfile(&base_id, user)).await?;
        let is_built = self.image_id(&tag).await?.is_some();
        Ok(is_built.then_some(tag))
    }

    async fn ensure(&self, spec: &ImageSpec, user: User, progress: Progress<'_>) -> Result<String> {
        if let Some(tag) = self.find(spec, user).await? {
            return Ok(tag);
        }
        let _one_build_at_a_time = self.build_lock.lock().await;
        let base_id = self.ensure_base(spec, progress).await?;
        let dockerfile = layer::dockerfile(&base_id, user);
        let tag = self.layer_tag(&dockerfile).await?;
        if self.image_id(&tag).await?.is_none() {
            let base_tag = self.base_tag(&spec.base);
            progress(&format!("adding the guest to {base_tag}"));
            self.build_layer(&tag, &dockerfile, &base_tag).await?;
        }
        Ok(tag)
    }

    async fn unused(&self, present: &ImageSpec, before: Timestamp) -> Result<Vec<String>> {
        let options = ListContainersOptionsBuilder::new().all(true).build();
        let containers = self.client.list_containers(Some(options)).await?;
        let used_ids: HashSet<String> = containers
            .into_iter()
            .filter_map(|container| container.image_id)
            .collect();
        let mut images = self.own_images().await?;
        images.retain(|image| image.created < before.as_second() && !used_ids.contains(&image.id));

        let present_base = self.base_tag(&present.base);
        let mut tags = self.own_tags(images);
        tags.retain(|tag| *tag != present_base);
        Ok(tags)
    }

    async fn remove(&self, tag: &str) -> Result<()> {
        let options = None::<RemoveImageOptions>;
        self.client.remove_image(tag, options, None).await?;
        Ok(())
    }

    async fn remove_all(&self) -> Result<()> {
        for tag in self.own_tags(self.own_images().await?) {
            // The untagged layers stay, so the next build of the same Dockerfile takes seconds.
            let options = RemoveImageOptions {
                noprune: true,
                ..Default::default()
            };
            unless_missing(self.client.remove_image(&tag, Some(options), None).await)?;
        }
        Ok(())
    }
}

impl DockerEngine {
    /// Returns the id of the image without agentlab's layer, after pulling or building it.
    pub(in crate::runtime) async fn ensure_base(
        &self,
        spec: &ImageSpec,
        progress: Progress<'_>,
    ) -> Result<String> {
        let tag = self.base_tag(&spec.base);
        if let Some(id) = self.image_id(&tag).await? {
            return Ok(id);
        }
        for key in &spec.ignored {
            progress(&format!("devcontainer.json: `{key}` is ignored"));
        }
        match &spec.base {
            Base::Named(name) => self.pull(name, progress).await?,
            Base::Built(build) => self.build_base(&tag, build, progress).await?,
        }
        let id = self.image_id(&tag).await?;
        id.with_context(|| format!("the engine did not keep {tag}"))
    }

    /// Runs a shell line as a build step, which has a network. Returns the lines that it printed.
    pub async fn run_as_build_step(
        &self,
        spec: &ImageSpec,
        shell_line: &str,
        progress: Progress<'_>,
    ) -> Result<Vec<String>> {
        let base_id = self.ensure_base(spec, progress).await?;
        let dockerfile = format!("FROM {base_id}\nRUN {shell_line}\n");
        let mut context = Archive::new(Archive::ROOT)?;
        context.add_file(DOCKERFILE, 0o644, dockerfile.as_bytes())?;
        let options = BuildImageOptions {
            nocache: true,
            networkmode: self.build_network().await?,
            ..Default::default()
        };
        let tag = self.resource_name(":question");
        let printed = Mutex::new(Vec::new());
        let keep_line = |line: &str| printed.lock().push(line.to_owned());
        self.build(&tag, options, context, &keep_line).await?;
        self.remove(&tag).await?;
        Ok(printed.into_inner())
    }

    async fn build_layer(&self, tag: &str, dockerfile: &str, base_tag: &str) -> Result<()> {
        let guest = tokio::fs::read(guest_program()?).await?;
        let mut context = Archive::new(Archive::ROOT)?;
        context.add_file(DOCKERFILE, 0o644, dockerfile.as_bytes())?;
        context.add_file(layer::GUEST_FILE_NAME, 0o755, &guest)?;
        let options = BuildImageOptions {
            networkmode: Some("none".into()),
            ..Default::default()
        };
        if let Err(error) = self.build(tag, options, context, &|_| {}).await {
            refuse!(
                "the guest cannot be added to {base_tag}: {error}",
                "the image and agentlab-guest must be for the same processor"
            );
        }
        Ok(())
    }

    async fn build_base(&self, tag: &str, build: &Build, progress: Progress<'_>) -> Result<()> {
        progress("building the image from .devcontainer/ (the first time takes minutes)");
        let mut context = Archive::of(build.context.clone(), Archive::ROOT).await?;
        context.add_file(DOCKERFILE, 0o644, &build.dockerfile)?;
        let options = BuildImageOptions {
            buildargs: Some(build.args.clone().into_iter().collect()),
            target: build.target.clone().unwrap_or_default(),
            networkmode: self.build_network().await?,
            ..Default::default()
        };
        if let Err(error) = self.build(tag, options, context, progress).await {
            refuse!(
                "the image in .devcontainer/ does not build: {error}",
                "`agentlab doctor --fix` shows the whole build; mend it, commit, and approve"
            );
        }
        Ok(())
    }

    /// A build needs a network, and an engine without a bridge has only the host's.
    async fn build_network(&self) -> Result<Option<String>> {
        if self.has_network("bridge").await? {
            Ok(None)
        } else {
            Ok(Some("host".into()))
        }
    }

    async fn pull(&self, image: &str, progress: Progress<'_>) -> Result<()> {
        progress(&format!("pulling {image}"));
        // Given a name without a tag, the engine would pull every tag.
        let last_part = image.rsplit('/').next().unwrap_or(image);
        let has_tag = last_part.contains([':', '@']);
        let options = CreateImageOptionsBuilder::new()
            .from_image(image)
            .tag(if has_tag { "" } else { "latest" })
            .build();
        let mut events = self.client.create_image(Some(options), None, None);
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| pull_failure(image, error))?;
            if event.status.as_deref() == Some("Pull complete")
                && let Some(layer) = event.id
            {
                progress(&format!("pulled layer {layer}"));
            }
        }
        Ok(())
    }

    async fn build(
        &self,
        tag: &str,
        options: BuildImageOptions,
        context: Archive,
        progress: Progress<'_>,
    ) -> Result<()> {
        let options = BuildImageOptions {
            t: Some(tag.into()),
            dockerfile: DOCKERFILE.into(),
            // It lacks the repo's label, so that repos which build the same image share it.
            labels: Some([(ROLE_LABEL.into(), "image".into())].into()),
            rm: true,
            forcerm: true,
            ..options
        };
        let body = bollard::body_try_stream(context.into_stream()?);
        let mut events = self.client.build_image(options, None, Some(body));
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| anyhow!("{}", text::short(&message(error), 300)))?;
            report_build_output(&event.stream.unwrap_or_default(), progress);
        }
        Ok(())
    }

    async fn own_images(&self) -> Result<Vec<ImageSummary>> {
        let names = vec![self.resource_name(""), self.resource_name("-base")];
        let filters = [("reference", names)].into();
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        Ok(self.client.list_images(Some(options)).await?)
    }

    /// This repo's tags of these images, with layers before bases.
    fn own_tags(&self, images: Vec<ImageSummary>) -> Vec<String> {
        let prefix = self.resource_name("");
        let mut tags: Vec<String> = images
            .into_iter()
            .flat_map(|image| image.repo_tags)
            .filter(|tag| tag.starts_with(&prefix))
            .collect();
        tags.sort_by_key(|tag| tag.contains("-base:"));
        tags
    }

    async fn image_id(&self, name: &str) -> Result<Option<String>> {
        let image = unless_missing(self.client.inspect_image(name).await)?;
        Ok(image.and_then(|image| image.id))
    }

    fn base_tag(&self, base: &Base) -> String {
        match base {
            Base::Named(name) => name.clone(),
            Base::Built(build) => {
                self.resource_name(&format!("-base:{}", &build.digest()[..TAG_DIGITS]))
            }
        }
    }

    async fn layer_tag(&self, dockerfile: &str) -> Result<String> {
        let dockerfile = dockerfile.to_owned();
        // The first call reads and hashes the whole guest.
        let digest = tokio::task::spawn_blocking(move || layer::digest(&dockerfile)).await??;
        Ok(self.resource_name(&format!(":{}", &digest[..TAG_DIGITS])))
    }
}

fn report_build_output(output: &str, progress: Progress<'_>) {
    let output = anstream::adapter::strip_str(output).to_string();
    for line in output.split(['\n', '\r']).map(str::trim) {
        let is_bookkeeping = line.starts_with("--->") || line.starts_with("Removing intermediate");
        if !line.is_empty() && !is_bookkeeping {
            progress(line);
        }
    }
}

fn pull_failure(image: &str, error: Error) -> anyhow::Error {
    let cause = text::short(&message(error), 160);
    problem(
        format!("the image {image} is not on the engine and cannot be pulled ({cause})"),
        format!("build it, or `docker pull {image}` with your login"),
    )
}

/// The engine's own words, without the client library's prefix.
fn message(error: Error) -> String {
    match error {
        Error::DockerStreamError { error } => error,
        Error::DockerResponseServerError { message, .. } => message,
        other => other.to_string(),
    }
}
