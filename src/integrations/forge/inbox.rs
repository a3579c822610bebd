//! Puts what people have asked for on one pull request in the daemon's inbox, once each.

use anyhow::Result;

use crate::app::submit::requests::{Relayed, Request};
use crate::base::clock;
use crate::model::integrations::Forge;
use crate::store::StateDir;

pub(super) struct PullInbox {
    state_dir: StateDir,
    /// It begins the key of each of the pull request's events.
    address: String,
}

impl PullInbox {
    pub fn new(state_dir: &StateDir, forge: &Forge, number: u64) -> Self {
        Self {
            state_dir: state_dir.clone(),
            address: format!("{}/pulls/{number}", forge.api()),
        }
    }

    pub async fn has_received(&self, event: &str) -> Result<bool> {
        let key = self.key(event);
        self.state_dir
            .with_database(move |database| database.has_received(&key))
            .await
    }

    /// Whether the event's request has been committed or refused.
    pub async fn has_handled(&self, event: &str) -> Result<bool> {
        let key = self.key(event);
        let outcome = self
            .state_dir
            .with_database(move |database| database.outcome(&key))
            .await?;
        Ok(outcome.is_some())
    }

    /// Does nothing if a request for this event has been received before.
    pub async fn receive(&self, event: &str, request: Request, by: String) -> Result<()> {
        let key = self.key(event);
        let relayed = Relayed {
            request,
            by,
            reply_to: None,
            seen: None,
        };
        self.state_dir
            .with_database(move |database| database.receive(&key, &relayed, clock::now()))
            .await?;
        Ok(())
    }

    fn key(&self, event: &str) -> String {
        format!("{} {event}", self.address)
    }
}
