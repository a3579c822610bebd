//! Warnings for a task that asks for more time or money than the config allows. A task can only lower them.

use super::Fault;
use super::config::Config;
use super::money::Usd;
use super::task::Task;

impl Task {
    pub fn above_limits(&self, config: &Config) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut warn = |fault: Fault| {
            if !faults.contains(&fault) {
                faults.push(fault);
            }
        };
        let may_take_it =
            |name: &str| self.assignees.is_empty() || self.assignees.iter().any(|own| own == name);
        let agents = || config.agents.iter().filter(|(name, _)| may_take_it(name));

        if let Some(asked) = self.timeout {
            let shorter = agents().filter(|(_, agent)| agent.value.timeout < asked);
            let limits: Vec<String> = shorter
                .map(|(name, agent)| format!("{} for {name}", agent.value.timeout))
                .collect();
            if !limits.is_empty() {
                let message = format!(
                    "`timeout` is {asked}, above the config's {}, which holds; raise the agent's `timeout` there",
                    limits.join(" and ")
                );
                warn(Fault::new(self.timeout_line, message));
            }
        }
        if let Some(asked) = self.budget {
            let mut compare = |limit: Option<Usd>, key: String| {
                if let Some(limit) = limit.filter(|limit| *limit < asked) {
                    let message = format!(
                        "`budget` is {asked}, above the config's {limit}, which holds; raise `{key}` there"
                    );
                    warn(Fault::new(self.budget_line, message));
                }
            };
            compare(config.budget.task, "budget.task".into());
            compare(config.budget.run, "budget.run".into());
            for (name, agent) in agents() {
                compare(
                    agent.value.budget.task,
                    format!("agents.{name}.budget.task"),
                );
                compare(agent.value.budget.run, format!("agents.{name}.budget.run"));
            }
        }
        faults
    }
}
