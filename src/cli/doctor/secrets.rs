//! Checks that the agents' keys and the targets' secrets are set.

use super::{Grade, Report};
use crate::app::execute::check_secrets;
use crate::base::problem::problem;
use crate::model::config::{Agent, Config};
use crate::store::secrets::Secrets;

/// A missing key is only a warning, as long as some agent has all that it needs.
pub fn check_agents(report: &mut Report, config: &Config, secrets: &Secrets) {
    let has_its_keys = |agent: &Agent| {
        let keys = config.secrets_of(agent);
        keys.iter().all(|key| secrets.get(key).is_some())
    };
    let mut agents = config.agents.values();
    let any_can_work = agents.any(|agent| has_its_keys(&agent.value));
    let grade = if any_can_work {
        Grade::Warn
    } else {
        Grade::Fail
    };
    for (name, agent) in &config.agents {
        for key in config.secrets_of(&agent.value) {
            let is_set = secrets.require(&key).map(|_| format!("{key} is set"));
            report.add(&format!("key for {name}"), grade, is_set);
        }
    }
    if !any_can_work {
        let error = problem(
            "no agent has its key",
            "to use a subscription, give one `auth: login` and run `agentlab login`",
        );
        report.warn("subscriptions", error);
    }
}

pub fn check_targets(report: &mut Report, config: &Config, secrets: &Secrets) {
    for (name, target) in &config.targets {
        if !target.secrets.is_empty() {
            let are_set = check_secrets(target, secrets).map(|()| "all set".into());
            report.add(&format!("secrets for {name}"), Grade::Fail, are_set);
        }
    }
}
