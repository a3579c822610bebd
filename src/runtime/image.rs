//! Images: the user's base, plus one thin layer with the guest and a user. Both are tagged by content.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use bollard::errors::Error;
use bollard::models::ImageSummary;
use bollard::query_parameters::{
    BuildImageOptions, CreateImageOptionsBuilder, ListContainersOptionsBuilder,
    ListImagesOptionsBuilder, RemoveImageOptions,
};
use futures_util::{StreamExt, TryStreamExt};

use super::archive::Archive;
use super::engine::{ROLE_LABEL, unless_missing};
use super::recipe::Base;
use super::{Engine, ImageSpec};
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::git::Repo;
use crate::model::config::User;
use crate::protocol::GUEST;

/// Is told each line that a pull or a build prints.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

const DOCKERFILE: &str = ".agentlab.Dockerfile";

impl Engine {
    /// The image's tag, if it has been built.
    pub async fn find_image(&self, recipe: &ImageSpec, user: User) -> Result<Option<String>> {
        let Some(base) = self.image_id(&self.base_tag(&recipe.base)).await? else {
            return Ok(None);
        };
        let tag = self.layer_tag(&layer(&base, user), &guest_digest()?);
        Ok(self.image_id(&tag).await?.map(|_| tag))
    }

    /// The image's tag, after pulling and building whatever is missing.
    pub async fn ensure_image(
        &self,
        repo: &Path,
        recipe: &ImageSpec,
        user: User,
        progress: Progress<'_>,
    ) -> Result<String> {
        if let Some(tag) = self.find_image(recipe, user).await? {
            return Ok(tag);
        }
        let _one_at_a_time = self.building.lock().await;
        let (base_tag, base) = (
            self.base_tag(&recipe.base),
            self.ensure_base(repo, recipe, progress).await?,
        );
        let dockerfile = layer(&base, user);
        let tag = self.layer_tag(&dockerfile, &guest_digest()?);
        if self.image_id(&tag).await?.is_none() {
            progress(&format!("adding the guest to {base_tag}"));
            let mut context = Archive::new(Archive::ROOT)?;
            context.add_file(DOCKERFILE, 0o644, dockerfile.as_bytes())?;
            context.add_file("agentlab-guest", 0o755, &std::fs::read(guest_program()?)?)?;
            let options = BuildImageOptions {
                networkmode: Some("none".into()),
                ..Default::default()
            };
            self.build(&tag, options, context, &|_| {})
                .await
                .map_err(|error| {
                    problem(
                        format!("the guest cannot be added to {base_tag}: {error}"),
                        "the image and agentlab-guest must be for the same processor",
                    )
                })?;
        }
        Ok(tag)
    }

    /// The id of the image without agentlab's layer.
    pub(super) async fn ensure_base(
        &self,
        repo: &Path,
        recipe: &ImageSpec,
        progress: Progress<'_>,
    ) -> Result<String> {
        let tag = self.base_tag(&recipe.base);
        if let Some(id) = self.image_id(&tag).await? {
            return Ok(id);
        }
        recipe
            .ignored
            .iter()
            .for_each(|key| progress(&format!("devcontainer.json: `{key}` is ignored")));
        self.make_base(repo, &recipe.base, &tag, progress).await?;
        self.image_id(&tag)
            .await?
            .ok_or_else(|| anyhow!("the engine did not keep {tag}"))
    }

    /// What a shell line prints in the image, with the network that a build has.
    pub async fn ask_online(
        &self,
        repo: &Path,
        recipe: &ImageSpec,
        line: &str,
        progress: Progress<'_>,
    ) -> Result<Vec<String>> {
        let (base, tag) = (
            self.ensure_base(repo, recipe, progress).await?,
            self.name(":question"),
        );
        let (mut context, printed) = (
            Archive::new(Archive::ROOT)?,
            parking_lot::Mutex::new(Vec::new()),
        );
        context.add_file(
            DOCKERFILE,
            0o644,
            format!("FROM {base}\nRUN {line}\n").as_bytes(),
        )?;
        let options = BuildImageOptions {
            nocache: true,
            networkmode: self.build_network().await?,
            ..Default::default()
        };
        self.build(&tag, options, context, &|line| {
            printed.lock().push(line.to_owned())
        })
        .await?;
        self.remove_image(&tag).await.map(|()| printed.into_inner())
    }

    /// A build needs a network, and an engine without a bridge has only the host's.
    async fn build_network(&self) -> Result<Option<String>> {
        Ok((!self.has_network("bridge").await?).then(|| "host".into()))
    }

    /// This repo's tags from before then that no container uses, apart from the present base. Layers come first.
    pub async fn unused_images(
        &self,
        present: Option<&ImageSpec>,
        before: jiff::Timestamp,
    ) -> Result<Vec<String>> {
        let containers = self
            .docker
            .list_containers(Some(ListContainersOptionsBuilder::new().all(true).build()))
            .await?;
        let is_used = |id: &String| {
            containers
                .iter()
                .any(|container| container.image_id.as_ref() == Some(id))
        };
        let mut tags = self
            .tags(|image| image.created < before.as_second() && !is_used(&image.id))
            .await?;
        tags.retain(|tag| present.is_some_and(|recipe| *tag != self.base_tag(&recipe.base)));
        Ok(tags)
    }

    pub async fn remove_image(&self, tag: &str) -> Result<()> {
        Ok(self
            .docker
            .remove_image(tag, None::<RemoveImageOptions>, None)
            .await
            .map(drop)?)
    }

    async fn tags(&self, wanted: impl Fn(&ImageSummary) -> bool) -> Result<Vec<String>> {
        let references = [("reference", vec![self.name(""), self.name("-base")])].into();
        let images = self
            .docker
            .list_images(Some(
                ListImagesOptionsBuilder::new().filters(&references).build(),
            ))
            .await?;
        let tags = images
            .into_iter()
            .filter(wanted)
            .flat_map(|image| image.repo_tags);
        let mut tags: Vec<String> = tags.filter(|tag| tag.starts_with(&self.name(""))).collect();
        tags.sort_by_key(|tag| tag.contains("-base:"));
        Ok(tags)
    }

    /// Removes this repo's tags. The engine keeps any layer that something else uses.
    pub async fn remove_images(&self) -> Result<()> {
        for tag in self.tags(|_| true).await? {
            // Without pruning, the next build of the same Dockerfile takes seconds.
            unless_missing(
                self.docker
                    .remove_image(
                        &tag,
                        Some(RemoveImageOptions {
                            noprune: true,
                            ..Default::default()
                        }),
                        None,
                    )
                    .await,
            )?;
        }
        Ok(())
    }

    async fn make_base(
        &self,
        repo: &Path,
        base: &Base,
        tag: &str,
        progress: Progress<'_>,
    ) -> Result<()> {
        let Base::Built {
            context,
            dockerfile,
            target,
            args,
        } = base
        else {
            return self.pull(tag, progress).await;
        };
        progress("building the image from .devcontainer/ (the first time takes minutes)");
        let mut archive = Archive::new(Archive::ROOT)?
            .with_tree(repo.into(), *context, |_| true)
            .await?;
        archive.add_file(DOCKERFILE, 0o644, &Repo::open(repo)?.blob(*dockerfile)?)?;
        let options = BuildImageOptions {
            buildargs: Some(args.clone().into_iter().collect()),
            target: target.clone().unwrap_or_default(),
            networkmode: self.build_network().await?,
            ..Default::default()
        };
        self.build(tag, options, archive, progress)
            .await
            .map_err(|error| {
                problem(
                    format!("the image in .devcontainer/ does not build: {error}"),
                    "`agentlab doctor --fix` shows the whole build; mend it, commit, and approve",
                )
            })
    }

    async fn pull(&self, image: &str, progress: Progress<'_>) -> Result<()> {
        progress(&format!("pulling {image}"));
        // Asked for a name without a tag, the engine would pull every tag.
        let has_tag = image
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains([':', '@']));
        let options = CreateImageOptionsBuilder::new()
            .from_image(image)
            .tag(if has_tag { "" } else { "latest" })
            .build();
        let pulled = self
            .docker
            .create_image(Some(options), None, None)
            .try_for_each(|event| {
                let finished = event
                    .status
                    .filter(|status| status == "Pull complete")
                    .and(event.id);
                finished
                    .iter()
                    .for_each(|layer| progress(&format!("pulled layer {layer}")));
                async { Ok(()) }
            });
        pulled.await.map_err(|error| {
            let cause = text::short(&message(error), 160);
            problem(
                format!("the image {image} is not on the engine and cannot be pulled ({cause})"),
                format!("build it, or `docker pull {image}` with your login"),
            )
        })
    }

    async fn build(
        &self,
        tag: &str,
        options: BuildImageOptions,
        context: Archive,
        progress: Progress<'_>,
    ) -> Result<()> {
        // Without the repo's label, so that repos which build the same thing share it.
        let labels = Some([(ROLE_LABEL.into(), "image".into())].into());
        let options = BuildImageOptions {
            t: Some(tag.into()),
            dockerfile: DOCKERFILE.into(),
            labels,
            rm: true,
            forcerm: true,
            ..options
        };
        let mut events = self.docker.build_image(
            options,
            None,
            Some(bollard::body_try_stream(context.into_stream()?)),
        );
        while let Some(event) = events.next().await {
            let printed = event
                .map_err(|error| anyhow!("{}", text::short(&message(error), 300)))?
                .stream
                .unwrap_or_default();
            let printed = anstream::adapter::strip_str(&printed).to_string();
            let is_noise = |line: &str| {
                line.is_empty()
                    || line.starts_with("--->")
                    || line.starts_with("Removing intermediate")
            };
            printed
                .split(['\n', '\r'])
                .map(str::trim)
                .filter(|line| !is_noise(line))
                .for_each(progress);
        }
        Ok(())
    }

    async fn image_id(&self, name: &str) -> Result<Option<String>> {
        Ok(unless_missing(self.docker.inspect_image(name).await)?.and_then(|image| image.id))
    }

    fn base_tag(&self, base: &Base) -> String {
        match base {
            Base::Named(name) => name.clone(),
            Base::Built {
                context,
                dockerfile,
                target,
                args,
            } => {
                let inputs = [
                    context.to_string(),
                    dockerfile.to_string(),
                    format!("{target:?} {args:?}"),
                ];
                self.name(&format!("-base:{}", &text::digest(inputs)[..12]))
            }
        }
    }

    fn layer_tag(&self, dockerfile: &str, guest: &str) -> String {
        self.name(&format!(":{}", &text::digest([dockerfile, guest])[..12]))
    }
}

/// `AGENTLAB_GUEST`, or the file beside this program.
pub fn guest_program() -> Result<PathBuf> {
    let path = match std::env::var_os("AGENTLAB_GUEST") {
        Some(path) => path.into(),
        None => std::env::current_exe()?
            .canonicalize()?
            .with_file_name("agentlab-guest"),
    };
    let mut magic = [0; 4];
    let read = std::fs::File::open(&path)
        .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic));
    if read.is_err() || magic != *b"\x7fELF" {
        let path = path.display();
        refuse!(
            "{path} is missing, or is not a Linux program",
            "install a static Linux agentlab-guest there, or name one in AGENTLAB_GUEST"
        );
    }
    Ok(path)
}

/// Each workspace and each execution asks, so the file is read again only if it has been replaced.
fn guest_digest() -> Result<String> {
    static KNOWN: parking_lot::Mutex<Option<((u64, SystemTime), String)>> =
        parking_lot::Mutex::new(None);
    let (path, mut known) = (guest_program()?, KNOWN.lock());
    let found = std::fs::metadata(&path)?;
    let version = (found.ino(), found.modified()?);
    match &*known {
        Some((read, digest)) if *read == version => Ok(digest.clone()),
        _ => Ok(known
            .insert((version, text::digest([std::fs::read(path)?])))
            .1
            .clone()),
    }
}

fn layer(base: &str, user: User) -> String {
    let User { uid, gid } = user;
    format!(
        "FROM {base}\nUSER 0\nCOPY agentlab-guest {GUEST}\nRUN [\"{GUEST}\", \"install\", \"{uid}\", \"{gid}\"]\n\
         HEALTHCHECK NONE\nUSER {user}\n"
    )
}

fn message(error: Error) -> String {
    match error {
        Error::DockerStreamError { error: message }
        | Error::DockerResponseServerError { message, .. } => message,
        other => other.to_string(),
    }
}
