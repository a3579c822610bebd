//! Which agents a provider's refusal of one of them holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::model::config::{Agent, Config, Provider};
use crate::model::names::Name;

/// What a provider has refused to serve. It is stored: fields may be added, never changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderHold {
    pub provider: Name,
    /// A digest of the provider's address, key name and headers. A change to them ends the hold.
    pub settings: String,
    /// If only one model is held, the agent's `model`, or its kind if it names none.
    pub model: Option<String>,
    /// The refusal looked as if it would soon pass, and named no end that proved true.
    pub is_open_ended: bool,
    /// The provider had served a run of this agent since it last refused one.
    #[serde(default)]
    pub follows_served_run: bool,
}

impl ProviderHold {
    /// A hold on all that use this agent's provider. `None` if the agent has no provider.
    pub fn on_provider_of(agent: &Agent, config: &Config) -> Option<Self> {
        let provider = config.provider_of(agent)?;
        Some(Self {
            settings: digest_of_settings(&provider),
            provider: provider.name,
            model: None,
            is_open_ended: false,
            follows_served_run: false,
        })
    }

    pub fn narrow_to_model_of(&mut self, agent: &Agent) {
        self.model = Some(model_of(agent).into());
    }

    fn covers(&self, agent: &Agent, config: &Config) -> bool {
        let Some(provider) = config.provider_of(agent) else {
            return false;
        };
        let held_model = self.model.as_deref();
        provider.name == self.provider
            && held_model.is_none_or(|model| model == model_of(agent))
            && digest_of_settings(&provider) == self.settings
    }
}

/// The agents that are held because `refused` was. With no `hold`, that is only itself.
pub fn agents_held_by<'a>(
    hold: Option<&ProviderHold>,
    refused: &Name,
    config: &'a Config,
) -> Vec<&'a Name> {
    let mut names = Vec::new();
    for (name, agent) in &config.agents {
        let is_held = match hold {
            Some(hold) => hold.covers(&agent.value, config),
            None => name == refused,
        };
        if is_held {
            names.push(name);
        }
    }
    names
}

/// Agents of one kind that name no model share that kind's default.
fn model_of(agent: &Agent) -> &str {
    agent.model.as_deref().unwrap_or(agent.kind.word())
}

fn digest_of_settings(provider: &Provider) -> String {
    let mut settings = vec![provider.base_url.as_str()];
    settings.extend(provider.secrets().map(|name| &**name));
    for (name, source) in &provider.headers.0 {
        settings.extend([name.as_str(), source.text.as_str()]);
    }
    text::digest(settings)
}
