//! What an image says about the container that is made from it.

use std::time::Duration;

use anyhow::Result;
use bollard::models::ImageConfig;

use crate::model::compose::Healthcheck;
use crate::runtime::docker::DockerEngine;
use crate::runtime::services::ImageHints;

pub(in crate::runtime) struct ImageCommand {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    /// It is empty for root.
    pub user: String,
}

impl DockerEngine {
    pub(in crate::runtime) async fn command_of(&self, image: &str) -> Result<ImageCommand> {
        let config = self.config_of(image).await?;
        Ok(ImageCommand {
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: config.cmd.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
        })
    }

    pub(in crate::runtime) async fn hints_of(&self, image: &str) -> Result<ImageHints> {
        let config = self.config_of(image).await?;
        let mut ports = Vec::new();
        for port in config.exposed_ports.unwrap_or_default() {
            ports.extend(port.trim_end_matches("/tcp").parse::<u16>());
        }
        let health = config.healthcheck.unwrap_or_default();
        let healthcheck = Healthcheck {
            test: health.test,
            interval: duration_of(health.interval),
            timeout: duration_of(health.timeout),
            start_period: duration_of(health.start_period),
            retries: health.retries.and_then(|count| count.try_into().ok()),
        };
        Ok(ImageHints { ports, healthcheck })
    }

    async fn config_of(&self, image: &str) -> Result<ImageConfig> {
        let found = self.client.inspect_image(image).await?;
        Ok(found.config.unwrap_or_default())
    }
}

/// The engine counts in nanoseconds, and has 0 for the default.
fn duration_of(nanoseconds: Option<i64>) -> Option<Duration> {
    let nanoseconds = nanoseconds.filter(|count| *count > 0)?;
    Some(Duration::from_nanos(nanoseconds.unsigned_abs()))
}
