//! The flags by which `console` and `access token` limit somebody to one client.

use anyhow::Result;

use crate::model::config::Config;
use crate::model::names::Name;
use crate::store::access::ClientLimit;

#[derive(clap::Args)]
pub struct LimitArgs {
    /// Make them a viewer of only this client's work [default: as it was, or no limit]
    #[arg(long, value_name = "NAME")]
    pub client: Option<Name>,
    /// Lift that limit
    #[arg(long, conflicts_with = "client")]
    all_clients: bool,
}

impl LimitArgs {
    pub fn resolve(&self, config: &Config) -> Result<ClientLimit> {
        if let Some(client) = &self.client {
            config.require_client(client)?;
            return Ok(ClientLimit::Only(client.clone()));
        }
        if self.all_clients {
            return Ok(ClientLimit::Lifted);
        }
        Ok(ClientLimit::Unchanged)
    }
}
