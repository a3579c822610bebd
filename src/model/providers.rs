//! Where an agent's model calls go, and what they cost.

use jiff::Timestamp;
use serde::Deserialize;

use super::config::{Agent, Auth, Config};
use super::names::{Name, Variable};
use super::prices::Price;
use super::settings::BaseUrl;
use super::values::keywords;

#[derive(Debug, Clone)]
pub struct Provider {
    pub name: Name,
    pub api: Api,
    pub base_url: String,
    /// `None`: the server takes no key.
    pub key: Option<Variable>,
}

/// A provider as written: under a predefined name, what is left out keeps its predefined value.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderEntry {
    /// `anthropic`, `openai` or `gemini`.
    api: Option<Api>,
    /// With or without `/v1`.
    base_url: Option<BaseUrl>,
    /// The *name* of the variable that holds the key. Leave it out for a server that takes none.
    key: Option<Variable>,
}

keywords!(Api { Anthropic = "anthropic", OpenAi = "openai", Gemini = "gemini" });

/// It speaks both Anthropic's API and OpenAI's, and charges nothing.
pub const OLLAMA: &str = "ollama";

/// In the order in which chat looks for their keys.
const PREDEFINED: [(&str, Api, &str, Option<&str>); 4] = [
    (
        "gemini",
        Api::Gemini,
        "https://generativelanguage.googleapis.com",
        Some("GEMINI_API_KEY"),
    ),
    (
        "anthropic",
        Api::Anthropic,
        "https://api.anthropic.com",
        Some("ANTHROPIC_API_KEY"),
    ),
    (
        "openai",
        Api::OpenAi,
        "https://api.openai.com",
        Some("OPENAI_API_KEY"),
    ),
    (OLLAMA, Api::OpenAi, "http://127.0.0.1:11434", None),
];

impl Config {
    /// Where an agent's model calls go. A `command` agent has none unless it names one, and a CLI with a
    /// login makes its own.
    pub fn provider_of(&self, agent: &Agent) -> Option<Provider> {
        let name = agent
            .provider
            .as_deref()
            .or(agent.kind.api().map(Api::word))
            .filter(|_| agent.auth == Auth::Key)?;
        self.provider(&name.parse().ok()?, agent.kind.api()).ok()
    }

    /// `None`: nothing says what this model costs.
    pub fn price(&self, provider: &Provider, model: &str, at: Timestamp) -> Option<Price> {
        if *provider.name == *OLLAMA {
            return self.prices.get(model).or(Some(Price::FREE));
        }
        self.vendor_price(model, at)
    }

    /// What a model costs where it is not run locally.
    pub fn vendor_price(&self, model: &str, at: Timestamp) -> Option<Price> {
        self.prices
            .get(model)
            .or_else(|| Price::built_in(model, at))
    }

    /// Whether budgets in dollars can have no bearing on an agent.
    pub fn is_free(&self, agent: &Agent) -> bool {
        let model = agent.model.as_deref().unwrap_or_default();
        // No built-in price is zero on any day, so the time makes no difference.
        self.provider_of(agent).is_none_or(|provider| {
            self.price(&provider, model, Timestamp::MAX)
                .is_some_and(Price::is_free)
        })
    }

    /// The predefined ones, and then the config's own.
    pub fn all_providers(&self) -> Vec<Provider> {
        let predefined = PREDEFINED.iter().filter_map(|(name, ..)| name.parse().ok());
        let names: indexmap::IndexSet<Name> =
            predefined.chain(self.providers.keys().cloned()).collect();
        names
            .iter()
            .filter_map(|name| self.provider(name, None).ok())
            .collect()
    }

    pub fn provider(&self, name: &Name, wanted: Option<Api>) -> Result<Provider, String> {
        let predefined = PREDEFINED.iter().find(|(known, ..)| **known == **name);
        let nothing = ProviderEntry::default();
        let entry = match self.providers.get(name) {
            Some(entry) => &entry.value,
            None if predefined.is_some() => &nothing,
            None => {
                return Err(format!(
                    "there is no provider `{name}`; add it under `providers`"
                ));
            }
        };
        let missing = |key| format!("provider `{name}` needs `{key}`");
        Ok(Provider {
            name: name.clone(),
            api: (entry
                .api
                .or(wanted.filter(|api| **name == *OLLAMA && *api != Api::Gemini)))
            .or(predefined.map(|known| known.1))
            .ok_or_else(|| missing("api"))?,
            base_url: (entry.base_url.as_ref().map(|url| url.0.clone()))
                .or(predefined.map(|known| known.2.into()))
                .ok_or_else(|| missing("base_url"))?,
            key: entry.key.clone().or_else(|| predefined?.3?.parse().ok()),
        })
    }
}
