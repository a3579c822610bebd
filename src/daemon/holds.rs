//! What, on this machine, keeps tasks, agents and targets from working.

use anyhow::Result;
use jiff::Timestamp;

use super::{Daemon, database_of};
use crate::app::execute;
use crate::base::problem::one_line;
use crate::gate::Approved;
use crate::model::config::{Agent, Config};
use crate::model::names::Name;
use crate::model::records::Holds;
use crate::store::secrets::Secrets;

const CANNOT_CLAIM: &str = "a plan starts only once the remote has accepted the claim to it, and \
                            the ledger cannot be pushed there; the daemon's log says why";

const CANNOT_RENEW: &str = "a standby may take over, so a run starts only once the remote has \
                            accepted it, and pushes there fail; the daemon's log says why";

impl Daemon {
    /// Where several causes hold one agent or target, the last one here is the one that is shown.
    pub(super) fn current_holds(&mut self, approval: &Approved, now: Timestamp) -> Result<Holds> {
        let config = &approval.config;
        let secrets = &self.options.secrets;
        let mut holds = Holds {
            pauses: database_of(&self.control)?.pauses()?,
            tasks: self.schedule.lasting_errors_of_tasks(),
            ..Holds::default()
        };

        self.workspaces.retry_if_resumed(&holds);
        self.workspaces.add_failures(&mut holds, now);
        self.projects.add_failures(&mut holds);
        self.tickets.add_holds(config, &mut holds);
        holds.agents = holds.workspaces.clone();
        let credentials_changed_at = self.control.state_dir.credentials_changed_at();
        let providers = &mut self.runs.providers;
        providers.follow(&self.control.repo, approval);
        providers.hold_refused_agents(&mut holds, config, credentials_changed_at);
        for (name, agent) in &config.agents {
            if let Err(error) = require_secrets(config, &agent.value, secrets) {
                holds.agents.insert(name.clone(), one_line(&error));
            }
        }

        let has_failed_to_renew =
            self.integrations.remote.error().is_some() && self.may_have_been_replaced();
        if has_failed_to_renew || self.cannot_get_runs_accepted() {
            for name in config.agents.keys() {
                holds.agents.insert(name.clone(), CANNOT_RENEW.into());
            }
        }

        holds.targets = self.executions.failures_by_target(now);
        for (name, target) in &config.targets {
            if let Err(error) = execute::check_secrets(target, secrets) {
                holds.targets.insert(name.clone(), one_line(&error));
            } else if self.integrations.remote.is_ledger_stuck() {
                holds.targets.insert(name.clone(), CANNOT_CLAIM.into());
            }
        }
        Ok(holds)
    }
}

pub fn agents_with_their_keys(config: &Config, secrets: &Secrets) -> Vec<Name> {
    let mut names = Vec::new();
    for (name, agent) in &config.agents {
        if require_secrets(config, &agent.value, secrets).is_ok() {
            names.push(name.clone());
        }
    }
    names
}

fn require_secrets(config: &Config, agent: &Agent, secrets: &Secrets) -> Result<()> {
    for name in config.secrets_of(agent).iter() {
        secrets.require(name)?;
    }
    Ok(())
}
