//! An entry under `agents`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use indexmap::IndexMap;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::{Api, minutes, or_default};
use crate::model::egress;
use crate::model::grants::{Folder, Mounts, Wildcard};
use crate::model::machine::EngineUrl;
use crate::model::money::Budget;
use crate::model::names::{Name, RepoPath, Variable};
use crate::model::values::{List, Pattern, Span, impl_keyword};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// `claude`, `codex`, `gemini`, `acp` or `command`. Required.
    pub kind: Kind,
    /// Which model. Default: the CLI's own.
    pub model: Option<String>,
    /// One of the [providers](#providers). Default: the kind's vendor.
    pub(in crate::model) provider: Option<Name>,
    /// Or `login`, for a [subscription](../guides/subscriptions.md). Default: `key`.
    #[serde(default)]
    pub auth: Auth,
    /// The paths that it may change. Default: all that are not protected.
    pub lane: Option<List<Pattern>>,
    /// [Protected paths](../concepts/policy.md#protected-paths) that it may change, by name.
    #[serde(default)]
    pub allow: List<Pattern>,
    /// For one run. Default: `30m`.
    #[serde(default = "minutes::<30>")]
    pub timeout: Span,
    /// How long a run may be silent. Default: `10m`.
    #[serde(default = "minutes::<10>")]
    pub stall: Span,
    /// For `acp` and `command`: a list of arguments, or one line for `sh`.
    #[serde(default)]
    pub(super) command: List<String>,
    /// Variables for its process, with their values. They are not secret.
    #[serde(default, deserialize_with = "or_default")]
    pub env: BTreeMap<Variable, String>,
    /// Tasks with one of these are [routed](../concepts/routing.md#which-agent-gets-a-task) to it.
    #[serde(default)]
    pub labels: List<String>,
    /// An [image](../guides/image.md) of its own, by name. Default: the workspace's.
    pub image: Option<String>,
    /// How many workspaces it has. Default: `1`.
    #[serde(default = "one")]
    pub parallel: NonZeroUsize,
    /// Its own [budget](#budget).
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    /// Or `wait`, at a [usage limit](../concepts/failures.md#usage-limits). Default: `failover`.
    #[serde(default)]
    pub on_limit: OnLimit,
    /// Whether a task's next run [resumes its session](../concepts/sessions.md). Default: `true`.
    #[serde(default = "yes")]
    pub resume: bool,
    /// For `kind: acp`: the folder, in its home, where it keeps its sessions.
    pub sessions: Option<RepoPath>,
    /// The [hosts](../guides/grants.md#egress) that it may reach.
    #[serde(default)]
    pub egress: List<egress::Grant>,
    /// Whether its provider may [search and fetch](../guides/grants.md#the-web) for it. Default:
    /// `false`.
    #[serde(default)]
    pub web: bool,
    /// The [services](#services) that it may call.
    #[serde(default)]
    pub services: List<Name>,
    /// The tools that it may use of each [MCP server](#mcp).
    #[serde(default, deserialize_with = "or_default")]
    pub mcp: IndexMap<Name, List<Wildcard>>,
    /// Its [skills](../guides/grants.md), by their folders under `skills/`.
    #[serde(default)]
    pub skills: List<Name>,
    /// Its [folders](#mounts) on the host.
    #[serde(default, deserialize_with = "or_default")]
    pub mounts: Mounts,
    /// For its containers. Default: the workspace's.
    pub runtime: Option<String>,
    /// Its own [Docker engine](../guides/engines.md) or [cluster](../guides/kubernetes.md).
    /// Default: the workspace's.
    pub(super) engine: Option<EngineUrl>,
    /// For an engine at `tcp://`: the folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub(super) certs: Option<Folder>,
}

/// Which vendor's CLI an agent is, or how a program of the operator's choice is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Claude,
    Codex,
    Gemini,
    /// It speaks the Agent Client Protocol.
    Acp,
    Command,
}

/// Whether the broker calls the model with a key, or the CLI does with its own login.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Auth {
    #[default]
    Key,
    Login,
}

/// What becomes of an agent's tasks when it reaches a usage limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum OnLimit {
    #[default]
    Failover,
    Wait,
}

impl_keyword!(Kind, Auth, OnLimit);

impl Agent {
    /// The command line of an agent of `kind: command` or `kind: acp`.
    pub fn argv(&self) -> Vec<String> {
        self.command.as_argv()
    }

    /// The file name of the program that an agent of `kind: acp` starts.
    pub fn acp_program(&self) -> Option<&str> {
        if self.kind != Kind::Acp {
            return None;
        }
        let first_word = self.command.first()?.split_whitespace().next()?;
        first_word.rsplit('/').next()
    }
}

impl Kind {
    /// The API that this CLI speaks. A command speaks whichever its provider does.
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Claude => Some(Api::Anthropic),
            Self::Codex => Some(Api::OpenAi),
            Self::Gemini => Some(Api::Gemini),
            Self::Acp | Self::Command => None,
        }
    }

    /// Whether an agent of this kind runs the `command` of its config.
    pub fn takes_command(self) -> bool {
        matches!(self, Self::Acp | Self::Command)
    }
}

fn yes() -> bool {
    true
}

fn one() -> NonZeroUsize {
    NonZeroUsize::MIN
}
