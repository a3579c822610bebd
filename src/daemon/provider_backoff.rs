//! What providers have refused each agent lately, and so how long to leave them alone.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::base::retry::RetryPolicy;
use crate::broker::{Cutoff, Refusal};
use crate::model::names::Name;
use crate::model::records::Holds;

#[derive(Default)]
pub struct ProviderBackoff {
    /// How many of each agent's runs in a row its provider has refused.
    refusals: BTreeMap<Name, u32>,
    /// These are kept only in memory, because the next daemon may be started with a good key.
    refused_keys: BTreeMap<Name, RefusedKey>,
}

struct RefusedKey {
    reason: String,
    at: Timestamp,
}

impl ProviderBackoff {
    /// Takes in how a run ended, and returns when its agent may next be tried.
    ///
    /// The wait doubles each time, so a provider that names no reset, or a false one, causes no
    /// loop of retries.
    pub fn note_end(
        &mut self,
        agent: &Name,
        cutoff: Option<Cutoff>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Some(Cutoff::Provider(refusal, reason)) = cutoff else {
            self.refusals.remove(agent);
            return None;
        };
        let count = self.refusals.entry(agent.clone()).or_default();
        *count += 1;
        let next_try = |policy: RetryPolicy| policy.next_try(*count, now);
        match refusal {
            Refusal::Limit(Some(reset)) => Some(reset.max(next_try(RetryPolicy::LIMIT_WITH_RESET))),
            Refusal::Limit(None) => Some(next_try(RetryPolicy::LIMIT_WITHOUT_RESET)),
            Refusal::NoCredit => Some(next_try(RetryPolicy::NO_CREDIT)),
            Refusal::Key => {
                let refused = RefusedKey { reason, at: now };
                self.refused_keys.insert(agent.clone(), refused);
                None
            }
        }
    }

    /// Such an agent is held until a person resumes it or changes the credentials.
    pub fn hold_agents_with_refused_keys(
        &self,
        holds: &mut Holds,
        credentials_changed_at: Option<Timestamp>,
    ) {
        for (agent, refused) in &self.refused_keys {
            let has_new_credentials = credentials_changed_at.is_some_and(|time| time >= refused.at);
            if !has_new_credentials && !holds.is_resumed_since(agent, refused.at) {
                holds.agents.insert(agent.clone(), refused.reason.clone());
            }
        }
    }
}
