//! `.agentlab/config.yaml`.

mod agent;
mod clis;
mod kubernetes;
mod machines;
mod paths;
mod probes;
mod project;
mod secrets;
mod separation;
mod target;
mod tickets;
mod validate;
mod validate_projects;
mod validate_targets;

use std::num::NonZeroUsize;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_saphyr::Spanned;

pub use self::agent::{Agent, Auth, Kind, OnLimit};
pub use self::clis::{CliVersion, Clis};
pub use self::kubernetes::Kubernetes;
pub use self::probes::Verify;
use self::project::{Client, ProjectScope};
pub use self::project::{Deliver, Project};
pub use self::separation::OffLimits;
pub use self::target::{DeployRollback, OnChange, Promote, Target};
pub use self::tickets::{Desk, ImapUrl, IssueTickets, Mailbox};
use super::calendar::Zone;
use super::console::{Chat, Console};
use super::grants::{Folder, Guards, McpServer, Service};
use super::integrations::{Alerts, Channel, Forge};
use super::machine::{EngineUrl, Registry};
use super::money::Budget;
use super::names::{Name, RepoPath};
use super::prices::Prices;
use super::providers::ProviderEntry;
pub use super::providers::{Api, Provider};
pub use super::settings::Remote;
pub use super::settings::User;
use super::settings::{TaskFolder, Version};
use super::values::{Bytes, Cpus, List, Pattern, Span};
use super::{Fault, decode, yaml};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// `1`. Required.
    #[serde(rename = "version")]
    _version: Version,
    /// The task folders. `agentlab task` writes to the first. Default: `[tasks]`.
    #[serde(default = "default_tasks")]
    pub tasks: List<TaskFolder>,
    /// Paths in every agent's lane. Default: `["state/**"]`.
    #[serde(default = "default_shared")]
    pub shared: List<Pattern>,
    /// What [every container](#workspace) is like.
    #[serde(default, deserialize_with = "or_default")]
    pub workspace: Workspace,
    /// Where images are pushed for a [cluster](../guides/kubernetes.md), such as
    /// `registry.example.com/agentlab`.
    registry: Option<Registry>,
    /// What [every pod](#kubernetes) on a cluster is like.
    #[serde(default, deserialize_with = "or_default")]
    kubernetes: Kubernetes,
    /// The [versions of the vendors' CLIs](#clis).
    #[serde(default, deserialize_with = "or_default")]
    pub clis: Clis,
    /// [Model servers](#providers), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub(super) providers: IndexMap<Name, Spanned<ProviderEntry>>,
    /// [Agents](#agents), by name and in order of preference. Required.
    pub agents: IndexMap<Name, Spanned<Agent>>,
    /// [Places where approved code runs](#targets), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub targets: IndexMap<Name, Target>,
    /// [Other repos that agents work on](#projects), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub projects: IndexMap<Name, Spanned<Project>>,
    /// [Those whom the projects belong to](#clients), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub clients: IndexMap<Name, Spanned<Client>>,
    /// [Help desks](#desks) that post tickets, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub desks: IndexMap<Name, Spanned<Desk>>,
    /// [Mailboxes](#mailboxes) whose mail becomes proposals, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub mailboxes: IndexMap<Name, Spanned<Mailbox>>,
    /// Runs at once, of all agents together. Default: no cap.
    pub parallel: Option<NonZeroUsize>,
    /// Where a budget's day begins, and what a schedule's hours mean. Default: `UTC`.
    #[serde(default)]
    pub timezone: Zone,
    /// The [budget](#budget) of all agents together.
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    /// [Prices](#prices), by model. Default: a built-in table.
    #[serde(default, deserialize_with = "or_default")]
    pub(super) prices: Prices,
    /// [Shell lines](../guides/checks.md) that run after an agent, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub checks: IndexMap<Name, String>,
    /// [What comes before your review](#review).
    #[serde(default, deserialize_with = "or_default")]
    pub review: Review,
    /// For [failures](#retry) that may not happen again.
    #[serde(default, deserialize_with = "or_default")]
    pub retry: Retry,
    /// [APIs that the host calls](#services) for an agent, by name.
    #[serde(default, deserialize_with = "or_default")]
    pub services: IndexMap<Name, Spanned<Service>>,
    /// [MCP servers](#mcp), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub mcp: IndexMap<Name, Spanned<McpServer>>,
    /// [Denied commands and protected paths](#guards).
    #[serde(default, deserialize_with = "or_default")]
    pub guards: Guards,
    /// How the daemon [keeps up with a remote](#remote).
    #[serde(default, deserialize_with = "or_default")]
    pub remote: Remote,
    /// Where [pull requests](#forge) are opened.
    pub forge: Option<Spanned<Forge>>,
    /// [Alerts that open tasks](#alerts).
    pub alerts: Option<Alerts>,
    /// [Notifications](#channels), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub channels: IndexMap<Name, Spanned<Channel>>,
    /// [The console](#console).
    #[serde(default, deserialize_with = "or_default")]
    pub console: Console,
    /// [Chat](#chat).
    #[serde(default, deserialize_with = "or_default")]
    pub chat: Chat,
    /// How long [the sweep](../guides/maintenance.md#the-sweep) leaves what is finished. Default:
    /// `30d`.
    #[serde(default = "thirty_days")]
    pub keep: Span,
    /// [Submodules and LFS files](../guides/submodules-and-lfs.md) that the work can do
    /// without.
    #[serde(default)]
    pub omit: List<Pattern>,
    #[serde(skip)]
    pub scope: Option<ProjectScope>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Review {
    /// How many tasks may wait for you before no new one starts. Default: no cap.
    pub queue: Option<NonZeroUsize>,
    /// How often a failing check or a finding goes back to the agent. Default: `2`.
    pub rounds: usize,
    /// How often work that [conflicts](../guides/review.md#conflicts) goes back to its agent.
    /// Default: `3`.
    pub updates: usize,
    /// The agents that may give a second opinion.
    pub by: Option<Spanned<List<Name>>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Retry {
    /// How many more runs a task gets. Default: `2`.
    pub times: usize,
    /// Before the first. Each later wait is four times the last. Default: `30s`.
    pub wait: Span,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Workspace {
    /// Any Linux image, by name. Default: built from `.devcontainer/`.
    pub image: Option<String>,
    /// The `NAME` of `.devcontainer/NAME/devcontainer.json`, to choose among several dev containers.
    pub devcontainer: Option<String>,
    /// For each container, targets' included. Default: `4g`.
    pub memory: Bytes,
    /// Processes and threads, likewise. Default: `1024`.
    pub pids: std::num::NonZeroU32,
    /// What one run may write, and what a workspace may keep: see
    /// [Limits](../concepts/workspaces.md#limits). Default: `20g`.
    pub disk: Bytes,
    /// The cores that a workspace may keep busy, or all of the engine's if it has fewer. Default:
    /// `2`.
    pub cpus: Cpus,
    /// The size of `/dev/shm`, which browsers and databases use. It counts as memory. Default: `1g`.
    pub shm: Bytes,
    /// Such as [`gvisor`](../guides/containment.md#gvisor), or on a cluster a runtime class.
    /// Default: the engine's.
    pub runtime: Option<String>,
    /// The [engine](../guides/engines.md#more-than-one-machine) or cluster of each agent that names
    /// none. Default: this machine's.
    engine: Option<EngineUrl>,
    /// As for an agent.
    certs: Option<Folder>,
    /// A shell line that [installs dependencies](../guides/image.md#dependencies) in each checkout.
    pub setup: Option<String>,
    /// How to start the [app](#app), so that a branch can be [seen running](../guides/open.md).
    pub app: Option<App>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// A shell line that starts it and keeps running.
    pub run: String,
    /// The port on which it serves HTTP. It is given this as `$PORT`.
    pub port: std::num::NonZeroU16,
}

impl Config {
    /// The projects for which an agent may propose tasks. In a project, that is only its own.
    pub fn projects_open_to(&self, agent: &Name) -> Vec<Name> {
        if let Some(project) = &self.scope {
            return vec![project.id.name.clone()];
        }
        let open = self
            .projects
            .iter()
            .filter(|(_, project)| project.value.admits(agent));
        open.map(|(name, _)| name.clone()).collect()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        // The version is read first, so that a newer file is refused for its version and not for a
        // key that it adds.
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "version")]
            _version: Option<Version>,
        }
        yaml::parse::<Option<Versioned>>(&text)?;

        let mut config: Self = yaml::parse(&text)?;
        config.locate_targets();
        config.validate(&text)?;
        Ok(config)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name).map(|agent| &agent.value)
    }

    pub fn require_agent(&self, name: &str) -> anyhow::Result<&Agent> {
        self.agent(name).ok_or_else(|| {
            let names: Vec<&str> = self.agents.keys().map(|name| &**name).collect();
            let known = names.join(", ");
            crate::base::problem::problem(
                format!("the approved config has no agent `{name}`"),
                format!("choose from {known}; a new one needs `agentlab approve --trunk` first"),
            )
        })
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            image: None,
            devcontainer: None,
            runtime: None,
            engine: None,
            certs: None,
            setup: None,
            app: None,
            memory: Bytes(4 << 30),
            disk: Bytes(20 << 30),
            shm: Bytes(1 << 30),
            cpus: Cpus {
                billionths: 2_000_000_000,
            },
            pids: const { std::num::NonZeroU32::new(1024).expect("not zero") },
        }
    }
}

impl Default for Review {
    fn default() -> Self {
        Self {
            queue: None,
            rounds: 2,
            updates: 3,
            by: None,
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            times: 2,
            wait: Span(Duration::from_secs(30)),
        }
    }
}

/// A section whose every line is commented out is empty, not wrong.
fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    section: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(section)?.unwrap_or_default())
}

fn default_tasks() -> List<TaskFolder> {
    List(vec![TaskFolder(RepoPath::root().child("tasks"))])
}

fn default_shared() -> List<Pattern> {
    List("state/**".parse().into_iter().collect())
}

fn thirty_days() -> Span {
    Span(Duration::from_hours(30 * 24))
}

fn minutes<const N: u64>() -> Span {
    Span(Duration::from_secs(N * 60))
}

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
