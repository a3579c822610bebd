//! Pulls an image with the user's own login.

use anyhow::Result;
use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptionsBuilder;
use futures_util::StreamExt;

use super::engine_message;
use crate::base::problem::refuse;
use crate::base::text;
use crate::runtime::Progress;
use crate::runtime::docker::DockerEngine;
use crate::runtime::image::login::{self, RegistryLogin};

impl DockerEngine {
    pub(super) async fn pull(&self, image: &str, progress: Progress<'_>) -> Result<()> {
        progress(&format!("pulling {image}"));
        let registry = login::registry_of(image);
        let credentials = match login::find(registry).await {
            Ok(login) => login.map(|login| credentials(registry, login)),
            Err(error) => {
                // A public image needs no login.
                progress(&format!("pulling without a login: {error:#}"));
                None
            }
        };

        // Given a name without a tag, the engine would pull every tag.
        let last_part = image.rsplit('/').next().unwrap_or(image);
        let has_tag = last_part.contains([':', '@']);
        let options = CreateImageOptionsBuilder::new()
            .from_image(image)
            .tag(if has_tag { "" } else { "latest" })
            .build();
        let mut events = self.client.create_image(Some(options), None, credentials);
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(error) => {
                    let cause = text::short(&engine_message(error), 160);
                    refuse!(
                        "the image {image} is not on the engine and cannot be pulled ({cause})",
                        "check its name, build it, or if it is private run `docker login {registry}`"
                    );
                }
            };
            if event.status.as_deref() == Some("Pull complete")
                && let Some(layer) = event.id
            {
                progress(&format!("pulled layer {layer}"));
            }
        }
        Ok(())
    }
}

pub(super) fn credentials(registry: &str, login: RegistryLogin) -> DockerCredentials {
    let mut credentials = DockerCredentials {
        serveraddress: Some(registry.into()),
        ..Default::default()
    };
    match login {
        RegistryLogin::Password { user, password } => {
            credentials.username = Some(user);
            credentials.password = Some(password);
        }
        RegistryLogin::IdentityToken(token) => credentials.identitytoken = Some(token),
    }
    credentials
}
