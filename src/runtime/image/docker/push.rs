//! Pushes an image to a registry with the user's own login.

use anyhow::{Context, Result};
use bollard::query_parameters::{PushImageOptionsBuilder, TagImageOptionsBuilder};
use futures_util::StreamExt;

use super::pull::credentials;
use super::{TAG_DIGITS, engine_message};
use crate::base::problem::refuse;
use crate::base::text;
use crate::runtime::docker::DockerEngine;
use crate::runtime::image::login;

impl DockerEngine {
    /// What its images run on, such as `amd64`.
    pub(in crate::runtime) async fn processor(&self) -> Result<String> {
        let processor = self.client.version().await?.arch;
        processor.context("the engine does not say which processor it has")
    }

    /// Returns the image's name there, with its digest.
    pub(in crate::runtime) async fn push(&self, id: &str, repository: &str) -> Result<String> {
        let digits = id.trim_start_matches("sha256:");
        let tag = self.resource_name(&format!("-{}", &digits[..TAG_DIGITS]));
        let naming = TagImageOptionsBuilder::new().repo(repository).tag(&tag);
        self.client.tag_image(id, Some(naming.build())).await?;
        let digest = self.push_tag(repository, &tag).await;
        // Left in place, this second name would keep the sweep from freeing the image.
        self.remove_tag(&format!("{repository}:{tag}")).await?;
        Ok(format!("{repository}@{}", digest?))
    }

    async fn push_tag(&self, repository: &str, tag: &str) -> Result<String> {
        let registry = login::registry_of(repository);
        let login = login::find(registry).await?;
        let credentials = login.map(|login| credentials(registry, login));
        let options = PushImageOptionsBuilder::new().tag(tag).build();
        let mut events = self
            .client
            .push_image(repository, Some(options), credentials);
        let mut digest = None;
        while let Some(event) = events.next().await {
            let status = match event {
                Ok(event) => event.status.unwrap_or_default(),
                Err(error) => {
                    let cause = text::short(&engine_message(error), 200);
                    refuse!(
                        "the image cannot be pushed to {repository} ({cause})",
                        "check `registry`, or run `docker login {registry}` as the daemon's user"
                    );
                }
            };
            // The last line reads `TAG: digest: sha256:… size: N`.
            if let Some((_, rest)) = status.split_once("digest: ") {
                digest = rest.split(' ').next().map(String::from);
            }
        }
        digest.context("the engine did not say what it has pushed")
    }
}
