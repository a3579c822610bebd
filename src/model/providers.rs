//! Where an agent's model calls go, and what they cost.

mod address;
mod headers;

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use self::headers::Headers;
use super::config::{Agent, Auth, Config};
use super::names::{Name, Variable};
use super::prices::Price;
use super::settings::BaseUrl;
use super::values::{Span, impl_keyword};

const DEFAULT_MAX_WAIT: Duration = Duration::from_mins(5);

#[derive(Debug, Clone)]
pub struct Provider {
    pub name: Name,
    pub api: Api,
    pub base_url: String,
    /// `None`: the server takes no key.
    pub key: Option<Variable>,
    pub headers: Headers,
    /// For how long in a row its limits and overloads are waited out.
    pub max_wait: Duration,
}

/// A provider as written: under a predefined name, what is left out keeps its predefined value.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderEntry {
    /// `anthropic`, `openai` or `gemini`.
    api: Option<Api>,
    /// [Its address](../guides/providers.md#addresses), with or without `/v1`.
    base_url: Option<BaseUrl>,
    /// The *name* of the variable that holds the key. Leave it out for a server that takes none.
    key: Option<Variable>,
    /// [More headers](../guides/providers.md#headers) for each call: `name: text`, or
    /// `name: {secret: NAME}`.
    headers: Option<Headers>,
    /// How long a run [waits out](../concepts/failures.md#usage-limits) a limit or an overload.
    /// Default: `5m`.
    max_wait: Option<Span>,
}

/// The protocols in which models are called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Api {
    Anthropic,
    OpenAi,
    Gemini,
}

impl_keyword!(Api);

/// It speaks both Anthropic's API and OpenAI's, and charges nothing.
pub const OLLAMA: &str = "ollama";
/// It speaks both too.
const OPENROUTER: &str = "openrouter";

/// A provider that needs no entry in the config.
struct Predefined {
    name: &'static str,
    api: Api,
    base_url: &'static str,
    key: Option<&'static str>,
}

/// In the order in which chat looks for their keys.
static PREDEFINED: [Predefined; 5] = [
    Predefined {
        name: "gemini",
        api: Api::Gemini,
        base_url: "https://generativelanguage.googleapis.com",
        key: Some("GEMINI_API_KEY"),
    },
    Predefined {
        name: "anthropic",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com",
        key: Some("ANTHROPIC_API_KEY"),
    },
    Predefined {
        name: "openai",
        api: Api::OpenAi,
        base_url: "https://api.openai.com",
        key: Some("OPENAI_API_KEY"),
    },
    Predefined {
        name: OLLAMA,
        api: Api::OpenAi,
        base_url: "http://127.0.0.1:11434",
        key: None,
    },
    Predefined {
        name: OPENROUTER,
        api: Api::OpenAi,
        base_url: "https://openrouter.ai/api",
        key: Some("OPENROUTER_API_KEY"),
    },
];

impl Provider {
    /// The variables that must be set to call it.
    pub fn secrets(&self) -> impl Iterator<Item = &Variable> {
        self.key.iter().chain(self.headers.secrets())
    }
}

impl Config {
    /// Where an agent's model calls go. A `command` agent has none unless it names one, and a CLI
    /// with a login makes its own.
    pub fn provider_of(&self, agent: &Agent) -> Option<Provider> {
        if agent.auth == Auth::Login {
            return None;
        }
        let name = match agent.provider.as_deref() {
            Some(name) => name,
            None => agent.kind.api()?.word(),
        };
        self.provider(&name.parse().ok()?, agent.kind.api()).ok()
    }

    /// `None`: nothing says what this model costs.
    pub fn price(&self, provider: &Provider, model: &str, at: Timestamp) -> Option<Price> {
        if *provider.name == *OLLAMA {
            return self.prices.get(model).or(Some(Price::FREE));
        }
        if model.ends_with(":free") && provider.is_openrouter() {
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

    /// Whether a call costs what the provider's reply says, where it says. The config's own price
    /// for the model comes before that.
    pub fn takes_reported_cost(&self, provider: &Provider, model: &str) -> bool {
        provider.is_openrouter() && self.prices.get(model).is_none()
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
        let predefined = PREDEFINED
            .iter()
            .filter_map(|known| known.name.parse().ok());
        let names: indexmap::IndexSet<Name> =
            predefined.chain(self.providers.keys().cloned()).collect();
        names
            .iter()
            .filter_map(|name| self.provider(name, None).ok())
            .collect()
    }

    /// `wanted` is the API that the caller speaks. It matters only for a provider that speaks two.
    pub fn provider(&self, name: &Name, wanted: Option<Api>) -> Result<Provider, String> {
        let predefined = PREDEFINED.iter().find(|known| known.name == &**name);
        let no_entry = ProviderEntry::default();
        let entry = match self.providers.get(name) {
            Some(entry) => &entry.value,
            None if predefined.is_some() => &no_entry,
            None => {
                return Err(format!(
                    "there is no provider `{name}`; add it under `providers`"
                ));
            }
        };

        let speaks_two = [OLLAMA, OPENROUTER].contains(&&**name);
        let default_api = if speaks_two && wanted == Some(Api::Anthropic) {
            wanted
        } else {
            predefined.map(|known| known.api)
        };
        let Some(api) = entry.api.or(default_api) else {
            return Err(format!("provider `{name}` needs `api`"));
        };
        let base_url = match (&entry.base_url, predefined) {
            (Some(BaseUrl(url)), _) => url.clone(),
            (None, Some(known)) => known.base_url.to_owned(),
            (None, None) => return Err(format!("provider `{name}` needs `base_url`")),
        };
        Ok(Provider {
            name: name.clone(),
            api,
            base_url,
            key: entry.key.clone().or_else(|| predefined?.key?.parse().ok()),
            headers: entry.headers.clone().unwrap_or_default(),
            max_wait: entry.max_wait.map_or(DEFAULT_MAX_WAIT, |span| span.0),
        })
    }
}
