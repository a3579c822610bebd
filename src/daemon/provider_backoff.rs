//! What providers have refused each agent lately, and so how long to leave them alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::agent_setup;
use crate::base::retry::RetryPolicy;
use crate::broker::{Cutoff, Refusal};
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::config::{Auth, Config};
use crate::model::names::{Name, Sha};
use crate::model::records::{End, Holds, Outcome, ProviderHold, agents_held_by};

#[derive(Default)]
pub struct ProviderBackoff {
    /// How many of each agent's runs in a row its provider has refused.
    refusals: BTreeMap<Name, u32>,
    /// The agents that a model has served for a whole run since they were last refused.
    served: BTreeSet<Name>,
    /// These are kept only in memory, because the next daemon may be started with a good key.
    refused_accounts: BTreeMap<Name, RefusedAccount>,
}

/// What is known of a run's end beside its record.
pub struct EndedAttempt<'a> {
    pub agent: &'a Name,
    /// The approval that it ran under. `None` if the chain no longer has that.
    pub approval: Option<Arc<Approved>>,
    pub started_at: Timestamp,
    pub cutoff: Option<Cutoff>,
}

/// A refusal of a key, an account or a model, which only a person can mend.
struct RefusedAccount {
    reason: String,
    at: Timestamp,
    /// The run had the credentials of this time.
    run_started_at: Timestamp,
    /// `None` for an agent with a login, or one whose own program is at fault.
    hold: Option<ProviderHold>,
    approval: Option<Arc<Approved>>,
    /// The agents that a later approval, up to `compared_with`, has set up in another way.
    changed_agents: BTreeSet<Name>,
    compared_with: Option<Sha>,
}

impl ProviderBackoff {
    /// Takes in how a run ended, and adds to its record when its agent may next be tried.
    ///
    /// The wait doubles each time, so a provider that names no reset, or a false one, causes no
    /// loop of retries.
    pub fn note_end(&mut self, attempt: EndedAttempt<'_>, end: &mut End, now: Timestamp) {
        let agent = attempt.agent;
        let (refusal, reason) = match &attempt.cutoff {
            Some(Cutoff::Provider(refusal, reason)) => (*refusal, reason),
            // It waits for a person too. Its run has no hold on the provider, so no other does.
            Some(Cutoff::Agent(reason)) => (Refusal::Account, reason),
            Some(Cutoff::Budget(_)) | None => {
                self.refusals.remove(agent);
                if was_served(end) {
                    self.served.insert(agent.clone());
                }
                return;
            }
        };
        let follows_served_run = self.served.remove(agent);
        if let Some(hold) = &mut end.provider_hold {
            hold.follows_served_run = follows_served_run;
        }
        end.refused_login = attempt.kind_of_login();

        let count = self.refusals.entry(agent.clone()).or_default();
        *count += 1;
        if let Some(next_try) = next_try(refusal, *count, now) {
            end.resets_at.get_or_insert(next_try);
            return;
        }
        let refused = RefusedAccount {
            reason: reason.clone(),
            at: now,
            run_started_at: attempt.started_at,
            hold: end.provider_hold.clone(),
            approval: attempt.approval,
            changed_agents: BTreeSet::new(),
            compared_with: None,
        };
        self.refused_accounts.insert(agent.clone(), refused);
    }

    /// Works out which agents this approval has changed since each refusal.
    pub fn follow(&mut self, repo: &Repo, approval: &Approved) {
        for refused in self.refused_accounts.values_mut() {
            if let Some(earlier) = &refused.approval
                && refused.compared_with != Some(approval.commit)
            {
                let changed = agent_setup::changed_agents(repo, earlier, approval);
                refused.changed_agents.extend(changed);
                refused.compared_with = Some(approval.commit);
            }
        }
    }

    /// Such agents are held until a person resumes them, changes the credentials, or approves
    /// another setup for them.
    pub fn hold_refused_agents(
        &self,
        holds: &mut Holds,
        config: &Config,
        credentials_changed_at: Option<Timestamp>,
    ) {
        for (refused_agent, refused) in &self.refused_accounts {
            let has_new_credentials = credentials_changed_at >= Some(refused.run_started_at);
            if has_new_credentials || refused.is_lifted_for(refused_agent, holds) {
                continue;
            }
            for name in agents_held_by(refused.hold.as_ref(), refused_agent, config) {
                if !refused.is_lifted_for(name, holds) {
                    holds.agents.insert(name.clone(), refused.reason.clone());
                }
            }
        }
    }
}

impl EndedAttempt<'_> {
    /// The agent's kind, if it ran with a login.
    fn kind_of_login(&self) -> Option<String> {
        let agent = self.approval.as_ref()?.config.agent(self.agent)?;
        match agent.auth {
            Auth::Login => Some(agent.kind.word().into()),
            Auth::Key => None,
        }
    }
}

impl RefusedAccount {
    fn is_lifted_for(&self, agent: &Name, holds: &Holds) -> bool {
        self.changed_agents.contains(agent) || holds.is_resumed_since(agent, self.at)
    }
}

/// When to try again after this many refusals in a row. `None` if only a person can mend it.
fn next_try(refusal: Refusal, refusals: u32, now: Timestamp) -> Option<Timestamp> {
    let after = |policy: RetryPolicy| policy.next_try(refusals, now);
    match refusal {
        Refusal::Limit(reset) | Refusal::ModelLimit(reset) | Refusal::Overload(reset) => {
            Some(match reset {
                Some(reset) => reset.max(after(RetryPolicy::LIMIT_WITH_RESET)),
                None => after(RetryPolicy::LIMIT_WITHOUT_RESET),
            })
        }
        Refusal::Unreachable | Refusal::ServerError => {
            Some(after(RetryPolicy::LIMIT_WITHOUT_RESET))
        }
        Refusal::NoCredit => Some(after(RetryPolicy::NO_CREDIT)),
        Refusal::Key | Refusal::Account | Refusal::Model => None,
    }
}

/// Whether a run called a model and came to its own end.
fn was_served(end: &End) -> bool {
    let has_called_a_model = end.usage.values().any(|usage| usage.requests > 0);
    let outcomes = [Outcome::Finished, Outcome::Answered, Outcome::Asked];
    has_called_a_model && outcomes.contains(&end.outcome)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spend::Usage;
    use crate::planner::decide::fixture::name;

    fn config() -> Config {
        Config::parse(b"version: 1\nagents: {claude: {kind: claude}}").unwrap()
    }

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    /// Ends a run that lasted from the 10th second to the 20th.
    fn end_run(backoff: &mut ProviderBackoff, refusal: Option<Refusal>) -> End {
        let config = config();
        let agent = name("claude");
        let mut end = End::new(Outcome::Finished, "");
        let usage = Usage {
            requests: 1,
            ..Usage::default()
        };
        end.usage.insert("model".into(), usage);
        if refusal.is_some() {
            end.outcome = Outcome::Limited;
            end.provider_hold = ProviderHold::on_provider_of(&config.agents[&agent].value, &config);
        }
        let attempt = EndedAttempt {
            agent: &agent,
            approval: None,
            started_at: second(10),
            cutoff: refusal.map(|refusal| Cutoff::Provider(refusal, "no".into())),
        };
        backoff.note_end(attempt, &mut end, second(20));
        end
    }

    #[test]
    fn only_the_first_refusal_after_a_served_run_follows_it() {
        let mut backoff = ProviderBackoff::default();
        end_run(&mut backoff, None);
        let first = end_run(&mut backoff, Some(Refusal::ServerError));
        let next = end_run(&mut backoff, Some(Refusal::ServerError));
        assert!(first.provider_hold.unwrap().follows_served_run);
        assert!(!next.provider_hold.unwrap().follows_served_run);
    }

    #[test]
    fn a_key_that_was_replaced_during_its_run_holds_no_agent() {
        let mut backoff = ProviderBackoff::default();
        end_run(&mut backoff, Some(Refusal::Key));
        let held_agents = |key_changed_at: i64| {
            let mut holds = Holds::default();
            backoff.hold_refused_agents(&mut holds, &config(), Some(second(key_changed_at)));
            holds.agents.len()
        };
        assert_eq!(held_agents(5), 1);
        assert_eq!(held_agents(15), 0);
    }
}
