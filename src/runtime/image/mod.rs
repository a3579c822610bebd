//! Images: the user's base, plus one thin layer with the guest and a user. A workspace also gets
//! kits, which hold the vendors' CLIs and the tools that its image lacks.
//!
//! All are tagged by their content, so an image that has been built is never built again.

pub mod devcontainer;
mod docker;
mod kit;
mod layer;
mod login;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

use self::devcontainer::Additions;
pub(super) use self::docker::{BuildLocks, ImageCommand};
pub use self::kit::Cli;
pub use self::layer::guest_program;
use super::FileSource;
use crate::model::config::User;

/// Is told each line that a pull or a build prints.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// Makes images available to a [`Runtime`](super::Runtime), and removes them again.
#[async_trait]
pub trait ImageBuilder: Send + Sync {
    /// The image's tag, if it has been built.
    async fn find(&self, spec: &ImageSpec, user: User) -> Result<Option<String>>;

    /// The image's tag, after pulling and building whatever is missing.
    async fn ensure(&self, spec: &ImageSpec, user: User, progress: Progress<'_>) -> Result<String>;

    /// The image without agentlab's layer, after pulling or building it.
    async fn ensure_base(&self, spec: &ImageSpec, progress: Progress<'_>) -> Result<BaseImage>;

    /// Builds the image again under the same tag, in the hope that a create command which was put
    /// off passes now. `script` is its path in the image. If it fails again, the image stays.
    async fn retry_deferred(
        &self,
        spec: &ImageSpec,
        script: &str,
        progress: Progress<'_>,
    ) -> Result<()>;

    /// What a workspace needs to run the `clis` in an image that [`Self::ensure`] returned.
    async fn add_kits(
        &self,
        tag: &str,
        clis: &[Cli],
        progress: Progress<'_>,
    ) -> Result<WorkspaceImage>;

    /// The tags from before that time which no container uses: this repo's, apart from the base of
    /// the `present` image, and those of kits that a newer one has replaced. Layers come before
    /// bases, so they can be removed in this order.
    async fn unused(&self, present: &ImageSpec, before: Timestamp) -> Result<Vec<String>>;

    /// Fails if a container or another image needs it.
    async fn remove(&self, tag: &str) -> Result<()>;

    /// Removes this repo's tags. Returns those that stay, since a container needs their images.
    async fn remove_all(&self) -> Result<Vec<String>>;
}

/// An image on an engine, as its author made it.
#[derive(Clone, Default)]
pub struct BaseImage {
    /// What to call it in a `FROM` line. BuildKit takes no id there.
    pub name: String,
    pub id: String,
    /// Its `USER`, which is empty if it has none.
    pub user: String,
    /// Each reads `NAME=VALUE`.
    pub env: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The folders that it declares with `VOLUME`.
    pub volumes: Vec<String>,
}

pub struct WorkspaceImage {
    pub tag: String,
    /// The runtime's names for the kits that the workspace must mount, read-only.
    pub kits: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct ImageSpec {
    pub base: Base,
    /// The features and the lifecycle commands, if the image is a dev container's.
    pub additions: Option<Additions>,
    /// The environment of the containers that are made from it.
    pub env: BTreeMap<String, String>,
    /// Keys of `devcontainer.json` that have no effect.
    pub ignored: Vec<String>,
    /// The project whose files describe it. `None` if the operator's own do.
    pub owner: Option<ImageOwner>,
}

/// What keeps a project's images apart from those of other clients.
#[derive(Clone, PartialEq)]
pub struct ImageOwner {
    /// The images that the config gives only to projects which this one may not see.
    pub foreign_images: BTreeSet<String>,
}

impl ImageSpec {
    pub fn named(image: &str) -> Self {
        Self {
            base: Base::Named(image.into()),
            additions: None,
            env: BTreeMap::new(),
            ignored: Vec::new(),
            owner: None,
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Base {
    Named(String),
    Built(Build),
}

/// The inputs of a Dockerfile's build.
#[derive(Clone)]
pub struct Build {
    pub context: Arc<dyn FileSource>,
    /// A hash of the context's files, so that they are read only if a build is needed.
    pub context_id: String,
    pub dockerfile: Vec<u8>,
    /// A hash of the Dockerfile.
    pub dockerfile_id: String,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
}

impl Build {
    /// A hash of all the inputs.
    fn digest(&self) -> String {
        let options = format!("{:?} {:?}", self.target, self.args);
        crate::base::text::digest([&self.context_id, &self.dockerfile_id, &options])
    }
}

impl PartialEq for Build {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}
