//! The part of an approval that decides whether an agent can reach its model at all.

use std::collections::BTreeSet;

use crate::agents;
use crate::app::containers;
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::config::{Agent, Api, Auth, CliVersion, Kind};
use crate::model::names::{Name, Variable};
use crate::model::records::ProviderHold;
use crate::runtime::ImageSpec;

#[derive(PartialEq)]
struct AgentSetup<'a> {
    kind: Kind,
    auth: Auth,
    model: Option<&'a str>,
    command: Vec<String>,
    env: Vec<(&'a Variable, &'a String)>,
    /// It has the provider's name, and a digest of its address, key name and headers.
    provider: Option<ProviderHold>,
    api: Option<Api>,
    cli_version: Option<CliVersion>,
    /// `None` if the approval does not describe a usable one.
    image: Option<ImageSpec>,
    /// `workspace.setup`, which may install the agent's program.
    setup: Option<&'a str>,
}

impl<'a> AgentSetup<'a> {
    fn read(repo: &Repo, approval: &'a Approved, agent: &'a Agent) -> Self {
        let config = &approval.config;
        let cli = agents::cli_of(agent);
        Self {
            kind: agent.kind,
            auth: agent.auth,
            model: agent.model.as_deref(),
            command: agent.argv(),
            env: agent.env.iter().collect(),
            provider: ProviderHold::on_provider_of(agent, config),
            api: config.provider_of(agent).map(|provider| provider.api),
            cli_version: cli.map(|spec| containers::cli_version(config, spec)),
            image: containers::image_spec(repo, &approval.sources(), agent.image.as_deref()).ok(),
            setup: config.workspace.setup.as_deref(),
        }
    }
}

/// The agents that both approvals have, and that the later one sets up in another way.
pub fn changed_agents(repo: &Repo, earlier: &Approved, later: &Approved) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    for (name, agent) in &later.config.agents {
        let Some(earlier_agent) = earlier.config.agent(name) else {
            continue;
        };
        let before = AgentSetup::read(repo, earlier, earlier_agent);
        let after = AgentSetup::read(repo, later, &agent.value);
        if before != after {
            names.insert(name.clone());
        }
    }
    names
}
