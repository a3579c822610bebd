//! What providers have refused each agent lately, and so how long to leave them alone.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::base::retry::RetryPolicy;
use crate::broker::{Cutoff, Refusal};
use crate::model::names::Name;
use crate::model::records::Holds;

#[derive(Default)]
pub struct ProviderBackoff {
    /// How many runs in a row a limit has stopped.
    streaks: BTreeMap<Name, u32>,
    /// Only in memory: the next daemon may be started with a good one.
    refused_keys: BTreeMap<Name, (String, Timestamp)>,
}

impl ProviderBackoff {
    /// Takes in how a run ended, and returns when its agent may next be tried.
    ///
    /// The wait doubles each time, so a provider that names no reset, or a false one, causes no retry loop.
    pub fn note(
        &mut self,
        agent: &Name,
        cutoff: Option<Cutoff>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let streak = self.streaks.remove(agent).unwrap_or(0);
        let Some(Cutoff::Provider(refusal, cause)) = cutoff else {
            return None;
        };
        self.streaks.insert(agent.clone(), streak + 1);
        let after = |policy: RetryPolicy| policy.next_try(streak + 1, now);
        match refusal {
            Refusal::Limit(Some(reset)) => Some(reset.max(after(RetryPolicy::LIMIT_WITH_RESET))),
            Refusal::Limit(None) => Some(after(RetryPolicy::LIMIT_WITHOUT_RESET)),
            Refusal::NoCredit => Some(after(RetryPolicy::NO_CREDIT)),
            Refusal::Key => {
                self.refused_keys.insert(agent.clone(), (cause, now));
                None
            }
        }
    }

    pub fn add_to(&self, holds: &mut Holds, credentials_changed_at: Option<Timestamp>) {
        for (agent, (reason, at)) in &self.refused_keys {
            if !holds.is_resumed_since(agent, *at) && credentials_changed_at < Some(*at) {
                holds.agents.insert(agent.clone(), reason.clone());
            }
        }
    }
}
