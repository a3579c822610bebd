//! `.agentlab/config.yaml`.

mod vet;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::calendar::Zone;
use super::console::{Chat, Console};
use super::edges::{Alerts, Channel, EngineUrl, Forge, Machine};
use super::egress;
use super::grants::{Folder, Guards, McpServer, Mounts, Service, Wildcard};
use super::money::Budget;
use super::names::{Name, RepoPath, Variable};
use super::prices::Prices;
use super::providers::ProviderEntry;
pub use super::providers::{Api, Provider};
pub use super::settings::User;
use super::settings::{Mount, Remote, TaskFolder, Version};
use super::values::{Bytes, Cpus, List, Pattern, Span, keywords};
use super::{Fault, decode, layout, yaml};

#[derive(Debug, Deserialize)]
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
    /// [Model servers](#providers), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub(super) providers: IndexMap<Name, Spanned<ProviderEntry>>,
    /// [Agents](#agents), by name and in order of preference. Required.
    pub agents: IndexMap<Name, Spanned<Agent>>,
    /// [Places where approved code runs](#targets), by name.
    #[serde(default, deserialize_with = "or_default")]
    pub targets: IndexMap<Name, Target>,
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
    /// How long [the sweep](../guides/maintenance.md#the-sweep) leaves what is finished. Default: `30d`.
    #[serde(default = "minutes::<43_200>")]
    pub keep: Span,
    /// [Submodules and LFS files](../guides/image.md#submodules-and-lfs) that the work can do without.
    #[serde(default)]
    pub omit: List<Pattern>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Review {
    /// How many tasks may wait for you before no new one starts. Default: no cap.
    pub queue: Option<NonZeroUsize>,
    /// How often a failing check or a finding goes back to the agent. Default: `2`.
    pub rounds: usize,
    /// The agents that may give a second opinion.
    pub by: Option<Spanned<List<Name>>>,
}

#[derive(Debug, Deserialize)]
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
    /// Any image with git and sh. Default: built from `.devcontainer/`.
    pub image: Option<String>,
    /// For each container, targets' included. Default: `4g`.
    pub memory: Bytes,
    /// Processes and threads, likewise. Default: `1024`.
    pub pids: std::num::NonZeroU32,
    /// What one run may write, and what a workspace may keep: see [Limits](../concepts/workspaces.md#limits). Default: `20g`.
    pub disk: Bytes,
    /// The cores that a workspace may keep busy, or all of the engine's if it has fewer. Default: `2`.
    pub cpus: Cpus,
    /// Such as [`gvisor`](../guides/containment.md#gvisor). Default: the engine's.
    pub runtime: Option<String>,
    /// A shell line that [installs dependencies](../guides/image.md#dependencies) in each checkout.
    pub setup: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// `claude`, `codex`, `gemini` or `command`. Required.
    pub kind: Kind,
    /// Which model. Default: the CLI's own.
    pub model: Option<String>,
    /// One of the [providers](#providers). Default: the kind's vendor.
    pub(super) provider: Option<Name>,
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
    /// For `kind: command`: a list of arguments, or one line for `sh`.
    #[serde(default)]
    command: List<String>,
    /// Tasks with one of these are [routed](../concepts/routing.md#which-agent-gets-a-task) to it.
    #[serde(default)]
    pub labels: List<String>,
    /// How many workspaces it has. Default: `1`.
    #[serde(default = "one")]
    pub parallel: NonZeroUsize,
    /// Its own [budget](#budget).
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    /// Or `wait`, at a [usage limit](../concepts/failures.md#usage-limits). Default: `failover`.
    #[serde(default)]
    pub on_limit: OnLimit,
    /// The [hosts](../guides/grants.md#egress) that it may reach.
    #[serde(default)]
    pub egress: List<egress::Grant>,
    /// Whether its provider may [search and fetch](../guides/grants.md#the-web) for it. Default: `false`.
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
    /// [Its own Docker engine](../guides/engines.md). Default: this machine's.
    engine: Option<EngineUrl>,
    /// For an engine at `tcp://`: the folder of `ca.pem`, `cert.pem` and `key.pem`.
    certs: Option<Folder>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// What a plan runs in. Default: the workspace's.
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
    engine: Option<EngineUrl>,
    /// As for an agent.
    certs: Option<Folder>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnChange {
    pub paths: List<Pattern>,
    pub run: String,
}

keywords!(Kind { Claude = "claude", Codex = "codex", Gemini = "gemini", Command = "command" });
keywords!(#[derive(Default)] Auth { #[default] Key = "key", Login = "login" });
keywords! {
    #[derive(Default)]
    OnLimit {
        #[default]
        Failover = "failover",
        Wait = "wait",
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let text = decode(bytes)?;
        // First, so that a newer file is refused for its version and not for a key that it adds.
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "version")]
            _version: Option<Version>,
        }
        yaml::parse::<Option<Versioned>>(&text)?;

        let config: Self = yaml::parse(&text)?;
        config.vet(&text)?;
        Ok(config)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.get(name).map(|agent| &agent.value)
    }

    pub fn require_agent(&self, name: &str) -> anyhow::Result<&Agent> {
        self.agent(name).ok_or_else(|| {
            let known = self
                .agents
                .keys()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(", ");
            crate::base::problem::problem(
                format!("the approved config has no agent `{name}`"),
                format!("choose from {known}; a new one needs `agentlab approve --trunk` first"),
            )
        })
    }

    /// The variables that must be set for an agent to work.
    pub fn secrets_of(&self, agent: &Agent) -> Vec<Variable> {
        let services = agent
            .services
            .iter()
            .flat_map(|name| &self.services[name].value.secret);
        let servers = agent.mcp.keys().map(|name| &self.mcp[name].value);
        let granted =
            services.chain(servers.flat_map(|server| server.secrets.iter().chain(&server.secret)));
        self.provider_of(agent)
            .and_then(|provider| provider.key)
            .into_iter()
            .chain(granted.cloned())
            .collect()
    }

    pub fn all_secrets(&self) -> Vec<Variable> {
        let mut names: Vec<Variable> = self
            .agents
            .values()
            .flat_map(|agent| self.secrets_of(&agent.value))
            .collect();
        names.extend(
            self.all_providers()
                .into_iter()
                .filter_map(|provider| provider.key),
        );
        names.extend(
            self.services
                .values()
                .filter_map(|service| service.value.secret.clone()),
        );
        names.extend(
            self.mcp
                .values()
                .flat_map(|server| server.value.secrets.iter().chain(&server.value.secret))
                .cloned(),
        );
        names.extend(
            self.targets
                .values()
                .flat_map(|target| target.secrets.iter())
                .cloned(),
        );
        names.extend(
            self.edge_secrets()
                .into_iter()
                .map(|(_, name)| name.clone()),
        );
        names
    }

    /// Those of the webhooks, the forge and the channels, each with what it is for.
    pub fn edge_secrets(&self) -> Vec<(String, &Variable)> {
        let fixed = [
            ("remote", self.remote.webhook_secret.as_ref()),
            (
                "forge",
                self.forge.as_ref().map(|forge| &forge.value.secret),
            ),
            ("alerts", self.alerts.as_ref().map(|alerts| &alerts.secret)),
        ];
        let channels = self
            .channels
            .iter()
            .map(|(name, channel)| (&**name, channel.value.secret.as_ref()));
        fixed
            .into_iter()
            .chain(channels)
            .filter_map(|(what, name)| Some((what.into(), name?)))
            .collect()
    }

    /// `None`, here and below, is this machine's own engine.
    pub fn machine_of(&self, agent: &str) -> Option<Machine> {
        let Agent { engine, certs, .. } = self.agent(agent)?;
        Machine::of(engine.as_ref(), certs.as_ref()).ok()?
    }

    pub fn machines(&self) -> BTreeSet<Option<Machine>> {
        self.agents
            .keys()
            .map(|name| self.machine_of(name))
            .chain(self.targets.values().map(Target::machine))
            .collect()
    }

    /// Whether an agent may change a path, apart from its task's handoff.
    pub fn may_change(&self, agent: &Agent, path: &str) -> bool {
        let in_lane = || {
            layout::is_within(path, layout::PLANS)
                || self.shared.matches(path)
                || agent.lane.as_ref().is_none_or(|lane| lane.matches(path))
        };
        agent.allow.matches(path) || !self.is_protected(path) && in_lane()
    }

    pub fn in_task_folder(&self, path: &str) -> bool {
        self.tasks
            .iter()
            .any(|folder| layout::is_within(path, &folder.0))
    }

    /// A regular file at such a path changes without approval, because it is only ever a request.
    pub fn is_task_path(&self, path: &str) -> bool {
        self.in_task_folder(path) && layout::is_markdown(path) && !layout::is_protected(path)
    }

    pub fn is_protected(&self, path: &str) -> bool {
        let folded = layout::fold(path);
        let is_in_skill =
            |skill: &Name| layout::is_within(&folded, &format!("{}/{skill}", layout::SKILLS));
        layout::is_protected(path)
            || self
                .tasks
                .iter()
                .any(|folder| layout::is_within(&folded, &layout::fold(&folder.0)))
            || self.guards.protect.matches(path)
            || self.guards.protect.matches(&folded)
            || self
                .agents
                .values()
                .flat_map(|agent| agent.value.skills.iter())
                .any(is_in_skill)
    }
}

impl Agent {
    pub fn argv(&self) -> Vec<String> {
        self.command.as_argv()
    }
}

impl Target {
    /// All that it gives a plan, in brackets.
    pub fn reach(&self) -> String {
        let mut reach = vec![format!(
            "network {}",
            self.network.as_deref().unwrap_or("none")
        )];
        reach.extend(
            self.machine()
                .map(|machine| format!("at {}", machine.address)),
        );
        reach.extend(self.secrets.iter().map(|secret| format!("secret {secret}")));
        reach.extend(self.mounts.iter().map(|mount| {
            format!(
                "{} {}",
                if mount.read_only { "reads" } else { "writes" },
                mount.host
            )
        }));
        format!("({})", reach.join(", "))
    }

    pub fn machine(&self) -> Option<Machine> {
        Machine::of(self.engine.as_ref(), self.certs.as_ref()).ok()?
    }
}

impl Kind {
    pub fn api(self) -> Option<Api> {
        match self {
            Self::Claude => Some(Api::Anthropic),
            Self::Codex => Some(Api::OpenAi),
            Self::Gemini => Some(Api::Gemini),
            Self::Command => None,
        }
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            image: None,
            runtime: None,
            setup: None,
            memory: Bytes(4 << 30),
            disk: Bytes(20 << 30),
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

fn one() -> NonZeroUsize {
    NonZeroUsize::MIN
}

fn minutes<const N: u64>() -> Span {
    Span(Duration::from_secs(N * 60))
}

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
