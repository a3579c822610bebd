//! An entry under `targets`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::probes::{Drift, Preview, Verify, line_or_settings};
use super::{User, minutes};
use crate::model::calendar::Zone;
use crate::model::grants::Folder;
use crate::model::machine::{EngineUrl, Machine};
use crate::model::names::{Name, Variable};
use crate::model::project::ProjectId;
use crate::model::settings::Mount;
use crate::model::values::impl_keyword;
use crate::model::values::{List, Pattern, Span};
use crate::model::window::Window;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Whose it is. No other client's project is told of it or deployed there. Default: your own.
    pub client: Option<Name>,
    /// What a plan runs in. Default: the workspace's, without features or lifecycle commands.
    pub image: Option<String>,
    /// A Docker network: `bridge`, `host` or your own. On a cluster, `pod` or `host`. Default: `none`.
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
    /// What is [deployed](#on_change) when an approval covers a change to some paths.
    pub on_change: Option<OnChange>,
    /// The earlier [stages](../guides/stages.md), in which a change must succeed first.
    #[serde(default)]
    pub after: List<Name>,
    /// With `manual`, `approve` leaves its `on_change` to `agentlab promote`. Default: `auto`.
    #[serde(default)]
    pub promote: Promote,
    /// When things may start, such as `Sat 02:00-05:00 Europe/Paris`. Default: always.
    #[serde(default)]
    pub window: List<Window>,
    /// The people, as `allowed_signers` names them, whose signatures count here. Default: all.
    #[serde(default)]
    pub approvers: List<String>,
    /// [How many of them](../guides/quorum.md) must sign. Default: `1`.
    pub quorum: Option<NonZeroUsize>,
    /// A shell line that passes while it is healthy, or [more settings](#verify).
    #[serde(default, deserialize_with = "line_or_settings")]
    pub verify: Option<Verify>,
    /// A command that [shows what a task's work would do](#preview) here.
    #[serde(default, deserialize_with = "line_or_settings")]
    pub preview: Option<Preview>,
    /// A command that [finds changes by hand](#drift).
    #[serde(default, deserialize_with = "line_or_settings")]
    pub drift: Option<Drift>,
    /// The agent that gets a task, with the log, when something fails here. Default: none.
    pub diagnose: Option<Name>,
    /// As for an agent. Default: this machine's, whatever `workspace` says.
    pub(super) engine: Option<EngineUrl>,
    /// As for an agent.
    pub(super) certs: Option<Folder>,
    #[serde(skip)]
    pub(super) machine: Option<Machine>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnChange {
    /// The paths that it deploys. Required.
    pub paths: List<Pattern>,
    /// The shell line. Required.
    pub run: String,
    /// With `previous`, a failure deploys the last files that succeeded again. Default: `none`.
    #[serde(default)]
    pub rollback: DeployRollback,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum DeployRollback {
    #[default]
    None,
    Previous,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Promote {
    #[default]
    Auto,
    Manual,
}

impl_keyword!(DeployRollback, Promote);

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

    /// Whether one signature, by any signer, is not enough.
    pub fn has_quorum(&self) -> bool {
        !self.approvers.is_empty() || self.quorum.is_some_and(|people| people.get() > 1)
    }

    /// Whether code that runs here has any secret, folder, engine or network of the other's.
    pub fn shares_reach_with(&self, other: &Self) -> bool {
        let shares_secret = self.secrets.iter().any(|name| other.secrets.contains(name));
        let shares_folder = self.mounts.iter().any(|ours| {
            other.mounts.iter().any(|theirs| {
                let ours = Path::new(&ours.host);
                let theirs = Path::new(&theirs.host);
                ours.starts_with(theirs) || theirs.starts_with(ours)
            })
        });
        // Anybody may be on the engine's own networks, so being there opens nothing.
        let is_private = |name: &str| !["none", "bridge", "host"].contains(&name);
        let shares_network =
            self.network == other.network && self.network.as_deref().is_some_and(is_private);
        let shares_engine = match (&self.machine, &other.machine) {
            (Some(ours), Some(theirs)) => ours.address == theirs.address,
            _ => false,
        };
        shares_secret || shares_folder || shares_network || shares_engine
    }

    /// The first moment from `now` on at which something may start.
    pub fn next_open(&self, now: Timestamp, zone: &Zone) -> Option<Timestamp> {
        if self.window.is_empty() {
            return Some(now);
        }
        let windows = self.window.iter();
        windows
            .filter_map(|window| window.next_open(now, zone))
            .min()
    }

    pub fn with_read_only_mounts(mut self) -> Self {
        for mount in &mut self.mounts.0 {
            mount.read_only = true;
        }
        self
    }

    /// `None` is this machine's own engine.
    pub fn machine(&self) -> Option<Machine> {
        self.machine.clone()
    }
}
