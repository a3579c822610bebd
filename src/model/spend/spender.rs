//! Those whose spending is added up, and who may have a budget.

use std::fmt;

use crate::model::config::Config;
use crate::model::money::Budget;
use crate::model::names::Name;
use crate::model::project::ProjectId;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spender {
    /// All agents together.
    All,
    Agent(Name),
    /// All of a client's projects together.
    Client(Name),
    /// What a project cost under another client is not counted.
    Project(ProjectId),
}

impl Spender {
    /// The project's client, if it has one, and then the project.
    pub fn of_project(project: &ProjectId) -> impl Iterator<Item = Self> + use<> {
        let client = project.client.clone().map(Self::Client);
        client.into_iter().chain([Self::Project(project.clone())])
    }

    pub fn is_client_or_project(&self) -> bool {
        matches!(self, Self::Client(_) | Self::Project(_))
    }

    /// It has no limits if the config does not have this spender.
    pub fn budget(&self, config: &Config) -> Budget {
        let budget = match self {
            Self::All => Some(config.budget),
            Self::Agent(name) => config.agent(name).map(|agent| agent.budget),
            Self::Client(name) => config.clients.get(name).map(|client| client.value.budget),
            Self::Project(id) => config.project(&id.name).map(|project| project.budget),
        };
        budget.unwrap_or_default()
    }

    /// Where its budget is in the config.
    pub fn budget_key(&self) -> String {
        match self {
            Self::All => "budget".into(),
            Self::Agent(name) => format!("agents.{name}.budget"),
            Self::Client(name) => format!("clients.{name}.budget"),
            Self::Project(id) => format!("projects.{}.budget", id.name),
        }
    }
}

impl fmt::Display for Spender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("all agents"),
            Self::Agent(name) => write!(formatter, "{name}"),
            Self::Client(name) => write!(formatter, "client {name}"),
            Self::Project(id) => write!(formatter, "project {}", id.name),
        }
    }
}
