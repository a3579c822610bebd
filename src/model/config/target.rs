//! An entry under `targets`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{User, minutes};
use crate::model::grants::Folder;
use crate::model::machine::{EngineUrl, Machine};
use crate::model::names::{Name, Variable};
use crate::model::project::ProjectId;
use crate::model::settings::Mount;
use crate::model::values::{List, Pattern, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Whose it is. No other client's project is told of it or deployed there. Default: your own.
    pub client: Option<Name>,
    /// What a plan runs in. Default: the workspace's, without features or lifecycle commands.
    pub image: Option<String>,
    /// A Docker network: `bridge`, `host` or your own. Default: `none`.
    pub network: Option<String>,
    /// `"UID:GID"`. Default: the daemon's.
    pub user: Option<User>,
    /// The names of variables.
    #[serde(default)]
    pub secrets: List<Variable>,
    /// Variables that are not secret, with their values.
    #[serde(default)]
    pub env: BTreeMap<Variable, String>,
    /// `/on/host:/in/container`, with `:ro` for read-only.
    #[serde(default)]
    pub mounts: List<Mount>,
    /// For the steps, and again for the rollback. Default: `15m`.
    #[serde(default = "minutes::<15>")]
    pub timeout: Span,
    /// `paths`, and the shell line to `run` when an approval covers one of them.
    pub on_change: Option<OnChange>,
    /// As for an agent. Default: this machine's.
    pub(super) engine: Option<EngineUrl>,
    /// As for an agent.
    pub(super) certs: Option<Folder>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnChange {
    pub paths: List<Pattern>,
    pub run: String,
}

impl Target {
    /// Whether this project's tasks may write plans for it.
    pub fn serves(&self, project: &ProjectId) -> bool {
        self.client.is_none() || self.client == project.client
    }

    /// Lists the network, engine, secrets and mounts that a plan gets here, in brackets.
    pub fn reach(&self) -> String {
        let network = self.network.as_deref().unwrap_or("none");
        let mut parts = vec![format!("network {network}")];
        if let Some(machine) = self.machine() {
            parts.push(format!("at {}", machine.address));
        }
        for secret in self.secrets.iter() {
            parts.push(format!("secret {secret}"));
        }
        for mount in self.mounts.iter() {
            let verb = if mount.read_only { "reads" } else { "writes" };
            parts.push(format!("{verb} {}", mount.host));
        }
        format!("({})", parts.join(", "))
    }

    /// `None` is this machine's own engine.
    pub fn machine(&self) -> Option<Machine> {
        Machine::of(self.engine.as_ref(), self.certs.as_ref()).ok()?
    }
}
