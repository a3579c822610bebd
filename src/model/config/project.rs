//! An entry under `projects` or `clients`, and the config as a project's runs see it.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::{Agent, Config, IssueTickets, OffLimits, Workspace, or_default};
use crate::base::problem::problem;
use crate::base::text;
use crate::model::egress;
use crate::model::grants::Mounts;
use crate::model::integrations::Forge;
use crate::model::money::Budget;
use crate::model::names::Name;
use crate::model::project::{Author, BranchName, GitUrl, ProjectId};
use crate::model::values::{Bytes, Cpus, List, Pattern, impl_keyword};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    /// Where git fetches it from and pushes to, with this machine's own credentials. Required.
    pub url: GitUrl,
    /// The branch that work starts from and goes to. Default: the remote's own.
    pub branch: Option<BranchName>,
    /// Whose it is. Default: nobody's, and it is kept apart from every other project.
    pub client: Option<Name>,
    /// Or `merge`: see [Delivery](../guides/delivery.md). Default: `pull_request`.
    #[serde(default)]
    pub deliver: Deliver,
    /// `NAME <ADDRESS>`, for the commits that it gets. Default: git's user where you approve.
    pub author: Option<Author>,
    /// The agents that may see it. Default: all.
    pub agents: Option<List<Name>>,
    /// Documents of the control repo that its runs read after the read order.
    #[serde(default)]
    pub reading: List<String>,
    /// What [its containers](#a-projects-workspace) are like.
    #[serde(default, deserialize_with = "or_default")]
    pub workspace: ProjectWorkspace,
    /// Shell lines that run after an agent, by name. The control repo's do not run here.
    #[serde(default, deserialize_with = "or_default")]
    pub checks: IndexMap<Name, String>,
    /// The paths that agents may change. Default: all that are not protected.
    pub lane: Option<List<Pattern>>,
    /// [Protected paths](../concepts/policy.md#protected-paths) that agents may change, by name.
    #[serde(default)]
    pub allow: List<Pattern>,
    /// Its submodules and LFS files that the work can do without.
    #[serde(default)]
    pub omit: List<Pattern>,
    /// Hosts that its runs may reach, beside their agent's own.
    #[serde(default)]
    pub egress: List<egress::Grant>,
    /// Which of their agent's services its runs may call. Default: none.
    #[serde(default)]
    pub services: List<Name>,
    /// Which of their agent's MCP servers its runs may use. Default: none.
    #[serde(default)]
    pub mcp: List<Name>,
    /// Its own [folders](#mounts) on the host. It has none of an agent's.
    #[serde(default, deserialize_with = "or_default")]
    pub mounts: Mounts,
    /// Its own [budget](#budget).
    #[serde(default, deserialize_with = "or_default")]
    pub budget: Budget,
    /// Where its [pull requests](#forge) are opened. Default: only a branch is pushed.
    pub forge: Option<Forge>,
    /// Which issues on that forge are [tickets](#a-projects-tickets). Default: none.
    pub tickets: Option<IssueTickets>,
    #[serde(skip)]
    config_of_runs: OnceLock<Arc<Config>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProjectWorkspace {
    /// Any Linux image, by name. Default: built from the project's dev container.
    pub image: Option<String>,
    /// Which of the project's dev containers, if it has several.
    pub devcontainer: Option<String>,
    /// A shell line that installs dependencies in each checkout.
    pub setup: Option<String>,
    /// How to start its [app](#app).
    pub app: Option<super::App>,
    /// The memory of each container. Default: as in [`workspace`](#workspace).
    pub memory: Option<Bytes>,
    /// Its processes and threads. Default: as in `workspace`.
    pub pids: Option<NonZeroU32>,
    /// What one run may write. Default: as in `workspace`.
    pub disk: Option<Bytes>,
    /// The cores that it may keep busy. Default: as in `workspace`.
    pub cpus: Option<Cpus>,
    /// The size of `/dev/shm`. Default: as in `workspace`.
    pub shm: Option<Bytes>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Client {
    /// The [budget](#budget) of all of its projects together.
    #[serde(deserialize_with = "or_default")]
    pub budget: Budget,
    /// Whether [its viewers](../guides/console.md#a-viewer-of-one-client) see costs and budgets.
    /// Default: `false`.
    pub show_costs: bool,
}

/// How signed work reaches a project.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Deliver {
    #[default]
    PullRequest,
    Merge,
}

impl_keyword!(Deliver);

/// Marks a config as the one that a project's runs see.
#[derive(Debug, Clone)]
pub struct ProjectScope {
    pub id: ProjectId,
    pub lane: Option<List<Pattern>>,
    pub off_limits: OffLimits,
}

impl Config {
    pub fn project(&self, name: &str) -> Option<&Project> {
        self.projects.get(name).map(|project| &project.value)
    }

    pub fn project_id(&self, name: &str) -> Option<ProjectId> {
        let (name, project) = self.projects.get_key_value(name)?;
        Some(ProjectId {
            name: name.clone(),
            client: project.value.client.clone(),
        })
    }

    /// The control repo's forge, and then each project's.
    pub fn forges(&self) -> impl Iterator<Item = &Forge> {
        let own = self.forge.iter().map(|forge| &forge.value);
        let projects = self.projects.values();
        own.chain(projects.filter_map(|project| project.value.forge.as_ref()))
    }

    /// Whether the name stands for the same repo, of the same client, in both configs.
    pub fn has_same_project(&self, other: &Self, name: &str) -> bool {
        match (self.project(name), other.project(name)) {
            (Some(ours), Some(theirs)) => ours.url == theirs.url && ours.client == theirs.client,
            _ => false,
        }
    }

    pub fn require_project(&self, name: &str) -> anyhow::Result<&Project> {
        self.project(name).ok_or_else(|| {
            problem(
                format!("the approved config has no project `{}`", text::line(name)),
                self.hint_for_unknown_project(name),
            )
        })
    }

    pub fn hint_for_unknown_project(&self, name: &str) -> String {
        let names = || self.projects.keys().map(|known| &**known);
        if self.client_names().iter().any(|client| ***client == *name) {
            return format!(
                "that is a client; the projects are {}",
                text::some_of(names())
            );
        }
        match text::nearest(name, names()) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "`agentlab project list` has them; a new one needs `agentlab approve --trunk`"
                .into(),
        }
    }

    /// The config as this project's runs see it. Its workspace, checks and paths are the
    /// project's, and it has nothing of any other client's.
    ///
    /// It does not name every secret, so a mask is made from the whole config.
    pub fn for_project(&self, name: &str) -> Option<&Arc<Self>> {
        let id = self.project_id(name)?;
        let project = self.project(name)?;
        let make = || Arc::new(self.narrowed_to(id, project));
        Some(project.config_of_runs.get_or_init(make))
    }

    fn narrowed_to(&self, id: ProjectId, project: &Project) -> Self {
        let mut config = self.clone();
        config.projects = IndexMap::new();
        config.tasks = List::default();
        config.shared = List::default();
        config.workspace = project.workspace.within(&self.workspace);
        config.checks = project.checks.clone();
        config.omit = project.omit.clone();
        config.targets.retain(|_, target| target.serves(&id));
        for target in config.targets.values_mut() {
            target.on_change = None;
        }
        config.agents.retain(|name, _| project.admits(name));
        for agent in config.agents.values_mut() {
            project.narrow(&mut agent.value);
        }
        if let Some(reviewers) = &mut config.review.by {
            reviewers.value.0.retain(|name| project.admits(name));
        }
        config.review.by.take_if(|by| by.value.is_empty());
        config.scope = Some(ProjectScope {
            off_limits: self.off_limits_to(&id.name),
            id,
            lane: project.lane.clone(),
        });
        config
    }
}

impl Project {
    pub fn admits(&self, agent: &Name) -> bool {
        self.agents
            .as_ref()
            .is_none_or(|names| names.contains(agent))
    }

    /// An agent's lane and `allow` are paths of the control repo, and what it mounts or calls would
    /// be a place for clients to meet.
    fn narrow(&self, agent: &mut Agent) {
        agent.lane = None;
        agent.allow = self.allow.clone();
        agent.egress.0.extend_from_slice(&self.egress);
        agent.services.0.retain(|name| self.services.contains(name));
        agent.mcp.retain(|name, _| self.mcp.contains(name));
        agent.mounts = self.mounts.clone();
    }
}

impl ProjectWorkspace {
    fn within(&self, general: &Workspace) -> Workspace {
        Workspace {
            image: self.image.clone(),
            devcontainer: self.devcontainer.clone(),
            setup: self.setup.clone(),
            app: self.app.clone(),
            memory: self.memory.unwrap_or(general.memory),
            pids: self.pids.unwrap_or(general.pids),
            disk: self.disk.unwrap_or(general.disk),
            cpus: self.cpus.unwrap_or(general.cpus),
            shm: self.shm.unwrap_or(general.shm),
            ..general.clone()
        }
    }
}
