//! Keeps a project's dev container from starting from an image that holds another client's files.
//!
//! An engine gives any build every image that it has. Each name is looked up there, so all the
//! spellings of one image are known.

use anyhow::Result;
use bollard::models::ImageInspect;

use crate::base::problem::refuse;
use crate::model::Fault;
use crate::model::dockerfile::Dockerfile;
use crate::model::image_name;
use crate::runtime::docker::{DockerEngine, Product, ROLE_LABEL, unless_missing};
use crate::runtime::image::{Base, Build, ImageOwner};

impl DockerEngine {
    pub(super) async fn require_apart(&self, owner: &ImageOwner, base: &Base) -> Result<()> {
        let names = match base {
            Base::Named(name) => vec![name.clone()],
            Base::Built(build) => {
                self.require_own_caches(build)?;
                match Dockerfile::parse(&build.dockerfile) {
                    Ok(Some(dockerfile)) => dockerfile.images(&build.args),
                    Ok(None) => refuse!(
                        "its Dockerfile has a `syntax` of its own, so its images cannot be checked",
                        "build the image yourself, and name it as the project's `workspace.image`"
                    ),
                    Err(Fault { message, .. }) => {
                        refuse!(
                            "its Dockerfile cannot be read: {message}",
                            "mend it in the project"
                        )
                    }
                }
            }
        };
        for name in names {
            if let Some(image) = self.look_up(&name).await?
                && let Some(what) = self.why_foreign(owner, &name, &image).await?
            {
                refuse!(
                    "its dev container names {name}, which is {what}",
                    "name another image there, or give the project a `workspace.image`"
                );
            }
        }
        Ok(())
    }

    /// Podman's builder has one set of caches for all builds.
    fn require_own_caches(&self, build: &Build) -> Result<()> {
        let has_cache_mount = String::from_utf8_lossy(&build.dockerfile).contains("type=cache");
        if self.product == Product::Podman && has_cache_mount {
            refuse!(
                "its Dockerfile mounts a cache, which Podman would share with other projects",
                "build the image yourself, and name it as the project's `workspace.image`"
            );
        }
        Ok(())
    }

    async fn why_foreign(
        &self,
        owner: &ImageOwner,
        name: &str,
        image: &ImageInspect,
    ) -> Result<Option<&'static str>> {
        let labels = image.config.as_ref().and_then(|own| own.labels.as_ref());
        if labels.is_some_and(|labels| labels.contains_key(ROLE_LABEL)) {
            return Ok(Some("an image that agentlab built for some repo"));
        }
        let id = image.id.as_deref().unwrap_or_default();
        if without_algorithm(id).starts_with(without_algorithm(name)) {
            return Ok(Some("the id of an image on the engine, and not a name"));
        }
        // Two clients may well use one image from a registry.
        if image.repo_digests.iter().flatten().next().is_some() {
            return Ok(None);
        }
        for foreign_name in &owner.foreign_images {
            let foreign = self.look_up(foreign_name).await?;
            if foreign.is_some_and(|foreign| foreign.id == image.id) {
                return Ok(Some(
                    "the `workspace.image` of a project that it may not see",
                ));
            }
        }
        Ok(None)
    }

    async fn look_up(&self, name: &str) -> Result<Option<ImageInspect>> {
        if !image_name::is_valid(name) {
            return Ok(None);
        }
        unless_missing(self.client.inspect_image(name).await)
    }
}

fn without_algorithm(id: &str) -> &str {
    id.trim_start_matches("sha256:")
}
