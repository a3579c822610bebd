//! Calls a project's forge from a visit's thread, and leaves it alone for a while after a failure.

use anyhow::{Result, anyhow, bail};
use tokio::runtime::Handle;

use crate::base::http::DeliveryError;
use crate::base::{clock, text};
use crate::daemon::delivery_backoff::DeliveryBackoff;
use crate::integrations::forge::{Api, Cache, ProjectPulls};
use crate::model::integrations::Forge;
use crate::model::names::Name;
use crate::store::secrets::Secrets;

/// What one visit's calls leave for the next.
#[derive(Default)]
pub struct ForgeMemory {
    /// A digest of the address and the token that the rest is about.
    key: String,
    cache: Cache,
    backoff: DeliveryBackoff,
}

pub struct ProjectForge<'a> {
    /// What the log calls it.
    subject: String,
    /// The error says that the token is not set.
    api: Result<Api, DeliveryError>,
    memory: &'a mut ForgeMemory,
    was_called: bool,
    /// The failure of this visit that keeps its other calls from being made.
    failure: Option<DeliveryError>,
}

impl<'a> ProjectForge<'a> {
    pub fn new(
        project: &Name,
        forge: &Forge,
        secrets: &Secrets,
        memory: &'a mut ForgeMemory,
    ) -> Self {
        let api = secrets.require(&forge.secret).map(|token| {
            // A new token or address is tried at once.
            let key = text::digest([forge.api().as_str(), token.expose()]);
            if memory.key != key {
                *memory = ForgeMemory {
                    key,
                    ..ForgeMemory::default()
                };
            }
            Api::new(forge.clone(), token, std::mem::take(&mut memory.cache))
        });
        Self {
            subject: format!("{project}'s forge"),
            api: api.map_err(DeliveryError::from),
            memory,
            was_called: false,
            failure: None,
        }
    }

    /// While the forge is being left alone, this fails at once with the cause.
    pub fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(ProjectPulls<'_>) -> Result<T, DeliveryError>,
    ) -> Result<T> {
        if let Some(failure) = &self.failure {
            bail!("{}", failure.cause);
        }
        if let Some(cause) = self.memory.backoff.cause_of_wait(clock::now()) {
            bail!("{cause}");
        }
        let api = match &mut self.api {
            Ok(api) => api,
            Err(error) => bail!("{}", error.cause),
        };
        self.was_called = true;
        Handle::current()
            .block_on(call(ProjectPulls { api }))
            .map_err(|error| {
                let cause = anyhow!("{}", error.cause);
                // One pull request that is refused must not hold the others.
                if !error.is_particular {
                    self.failure = Some(error);
                }
                cause
            })
    }

    /// Keeps the replies for the next visit, and starts or ends the wait.
    pub fn finish(self) {
        if let Ok(api) = self.api {
            self.memory.cache = api.cache;
        }
        if self.was_called {
            let result = self.failure.map_or(Ok(()), Err);
            let backoff = &mut self.memory.backoff;
            backoff.finish(&self.subject, result, clock::now());
        }
    }
}
