//! Where each agent's and each target's containers run. `None` is this machine's own engine.

use std::collections::BTreeSet;

use super::{Agent, Config, Target};
use crate::model::grants::Folder;
use crate::model::machine::{CLUSTER_NETWORKS, EngineUrl, Machine, MachineKeys};

impl Config {
    pub fn machine_of(&self, agent: &str) -> Option<Machine> {
        self.locate_agent(self.agent(agent)?).ok()?
    }

    pub fn is_on_cluster(&self, agent: &str) -> bool {
        self.machine_of(agent)
            .is_some_and(|machine| machine.is_cluster())
    }

    /// Where `workspace` says, for an agent that names no engine.
    pub fn default_machine(&self) -> Result<Option<Machine>, String> {
        self.locate(
            self.workspace.engine.as_ref(),
            self.workspace.certs.as_ref(),
        )
    }

    /// Every engine that an agent or a target uses.
    pub fn machines(&self) -> BTreeSet<Option<Machine>> {
        let of_agents = self.agents.keys().map(|name| self.machine_of(name));
        of_agents
            .chain(self.targets.values().map(Target::machine))
            .collect()
    }

    /// A target that is wrong gets no machine, and [`Self::check_target_engine`] refuses it.
    pub(super) fn locate_targets(&mut self) {
        for index in 0..self.targets.len() {
            let target = &self.targets[index];
            let machine = self.locate(target.engine.as_ref(), target.certs.as_ref());
            self.targets[index].machine = machine.unwrap_or_default();
        }
    }

    pub(super) fn check_target_engine(&self, target: &Target) -> Result<(), String> {
        let machine = self.locate(target.engine.as_ref(), target.certs.as_ref())?;
        if machine.is_some_and(|machine| machine.is_cluster())
            && let Some(network) = &target.network
            && !CLUSTER_NETWORKS.contains(&network.as_str())
        {
            return Err("on a cluster, `network` is `none`, `pod` or `host`".into());
        }
        Ok(())
    }

    pub(super) fn check_agent_engine(&self, agent: &Agent) -> Result<(), String> {
        let mounts_host_folders = agent.mounts.scratch.is_some() || agent.mounts.intake.is_some();
        if self.locate_agent(agent)?.is_some() && mounts_host_folders {
            return Err(
                "`scratch` and `intake` are folders of the daemon's machine, which its \
                        `engine` cannot mount"
                    .into(),
            );
        }
        Ok(())
    }

    fn locate_agent(&self, agent: &Agent) -> Result<Option<Machine>, String> {
        if agent.engine.is_none() && agent.certs.is_none() {
            return self.default_machine();
        }
        self.locate(agent.engine.as_ref(), agent.certs.as_ref())
    }

    fn locate(
        &self,
        engine: Option<&EngineUrl>,
        certs: Option<&Folder>,
    ) -> Result<Option<Machine>, String> {
        Machine::of(MachineKeys {
            engine,
            certs,
            registry: self.registry.as_ref(),
            kubernetes: &self.kubernetes,
        })
    }
}
