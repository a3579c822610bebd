//! Warnings for a task that asks for more time or money than the config allows. A task can only
//! lower those limits.

use super::Fault;
use super::config::{Agent, Config};
use super::names::Name;
use super::spend::Spender;
use super::task::Task;

impl Task {
    pub fn above_limits(&self, config: &Config) -> Vec<Fault> {
        let mut faults = Vec::new();
        if let Some(fault) = self.timeout_above_limit(config) {
            faults.push(fault);
        }
        faults.extend(self.budget_above_limits(config));
        faults
    }

    fn timeout_above_limit(&self, config: &Config) -> Option<Fault> {
        let asked = self.timeout?;
        let limits: Vec<String> = self
            .possible_agents(config)
            .filter(|(_, agent)| agent.timeout < asked)
            .map(|(name, agent)| format!("{} for {name}", agent.timeout))
            .collect();
        if limits.is_empty() {
            return None;
        }
        let message = format!(
            "`timeout` is {asked}, above the config's {}, which holds; \
             raise the agent's `timeout` there",
            limits.join(" and ")
        );
        Some(Fault::new(self.timeout_line as usize, message))
    }

    fn budget_above_limits(&self, config: &Config) -> Vec<Fault> {
        let Some(asked) = self.budget else {
            return Vec::new();
        };
        let mut spenders = vec![Spender::All];
        for (name, _) in self.possible_agents(config) {
            spenders.push(Spender::Agent(name.clone()));
        }
        if let Some(name) = &self.project
            && let Some(project) = config.project_id(name)
        {
            spenders.extend(Spender::of_project(&project));
        }

        let mut faults = Vec::new();
        for spender in spenders {
            let section = spender.budget_key();
            let budget = spender.budget(config);
            for (key, limit) in [("task", budget.task), ("run", budget.run)] {
                if let Some(limit) = limit
                    && limit < asked
                {
                    let message = format!(
                        "`budget` is {asked}, above the config's {limit}, which holds; \
                         raise `{section}.{key}` there"
                    );
                    faults.push(Fault::new(self.budget_line as usize, message));
                }
            }
        }
        faults
    }

    /// The agents that the task names, or all of them if it names none.
    fn possible_agents<'a>(
        &'a self,
        config: &'a Config,
    ) -> impl Iterator<Item = (&'a Name, &'a Agent)> {
        let may_take_it =
            |name: &str| self.assignees.is_empty() || self.assignees.iter().any(|own| own == name);
        config
            .agents
            .iter()
            .filter(move |(name, _)| may_take_it(name))
            .map(|(name, agent)| (name, &agent.value))
    }
}
