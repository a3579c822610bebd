//! Which model a chat talks to, and a conversation in each of the APIs.

use anyhow::Result;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::history::Message;
use crate::base::problem::{problem, refuse};
use crate::model::config::{Api, Config, Provider};
use crate::model::names::Name;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

/// In tokens, reasoning included.
pub(super) const MAX_REPLY: u64 = 16_000;
pub(super) const REMEMBERED: &str = "chat model";

/// What a person names in place of the config's choice.
#[derive(
    Clone,
    Default,
    PartialEq,
    clap::Args,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
pub struct Choice {
    /// Whose model [default: `chat.provider`, or else the first of gemini, anthropic and openai that has its key]
    #[arg(long, value_name = "NAME")]
    provider: Option<Name>,
    /// Which model [default: `chat.model`, or else the vendor's usual one]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

#[derive(Clone)]
pub struct Model {
    pub provider: Provider,
    pub name: String,
}

impl Choice {
    /// A session keeps the last choice that was made for it, so that a local model's chat stays local.
    pub fn model(
        &self,
        home: &StateDir,
        session: &Name,
        config: &Config,
        secrets: &Secrets,
    ) -> Result<Model> {
        let database = home.create_database()?;
        let before: Self = database
            .notes(REMEMBERED)?
            .remove(&**session)
            .unwrap_or_default();
        let choice = match (&self.provider, &self.model) {
            (None, None) => return before.resolve(config, secrets),
            (None, Some(_)) => Self {
                provider: before.provider,
                ..self.clone()
            },
            _ => self.clone(),
        };
        let model = choice.resolve(config, secrets)?;
        database.note(REMEMBERED, session, &choice).map(|()| model)
    }

    fn resolve(&self, config: &Config, secrets: &Secrets) -> Result<Model> {
        let has_key = |provider: &Provider| {
            provider
                .key
                .as_ref()
                .is_some_and(|key| secrets.get(key).is_some())
        };
        let provider = match self.provider.as_ref().or(config.chat.provider.as_ref()) {
            Some(name) => config.provider(name, None).map_err(anyhow::Error::msg)?,
            None => config.all_providers().into_iter().filter(|provider| usual_model(provider).is_some()).find(has_key).ok_or_else(|| {
                problem(
                    "chat has no model: none of GEMINI_API_KEY, ANTHROPIC_API_KEY and OPENAI_API_KEY is set",
                    "run `agentlab secret set` with one of them, or put `chat: {provider: ollama, model: NAME}` in the config",
                )
            })?,
        };
        provider
            .key
            .as_ref()
            .map(|key| secrets.require(key))
            .transpose()?;
        let configured = config
            .chat
            .model
            .as_deref()
            .filter(|_| self.provider.is_none() || self.provider == config.chat.provider);
        let Some(name) = self
            .model
            .as_deref()
            .or(configured)
            .or(usual_model(&provider))
        else {
            let name = &provider.name;
            refuse!(
                "{name} has no usual model",
                "name one with --model, or as `chat.model` in the config"
            );
        };
        Ok(Model {
            name: name.trim().into(),
            provider,
        })
    }
}

impl Model {
    pub fn describe(&self) -> String {
        format!("{} from {}", self.name, self.provider.name)
    }

    /// The route, the headers and the body.
    pub(super) fn request(&self, system: &str, messages: &[Message]) -> (String, HeaderMap, Value) {
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let role = |message: &Message, models| if message.is_models { models } else { "user" };
        let turns = messages
            .iter()
            .map(|message| json!({"role": role(message, "assistant"), "content": message.text}));
        let (route, body) = match self.provider.api {
            Api::Anthropic => {
                headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
                let messages: Vec<Value> = turns.collect();
                (
                    "/v1/messages".into(),
                    json!({"model": self.name, "max_tokens": MAX_REPLY, "system": system, "messages": messages}),
                )
            }
            Api::OpenAi if self.speaks_responses() => {
                let input: Vec<Value> = turns.collect();
                (
                    "/v1/responses".into(),
                    json!({"model": self.name, "instructions": system, "input": input, "store": false, "max_output_tokens": MAX_REPLY}),
                )
            }
            Api::OpenAi => {
                let messages: Vec<Value> = [json!({"role": "system", "content": system})]
                    .into_iter()
                    .chain(turns)
                    .collect();
                (
                    "/v1/chat/completions".into(),
                    json!({"model": self.name, "max_tokens": MAX_REPLY, "messages": messages}),
                )
            }
            Api::Gemini => {
                let turn = |message| json!({"role": role(message, "model"), "parts": [{"text": message.text}]});
                let contents: Vec<Value> = messages.iter().map(turn).collect();
                let route = format!(
                    "/v1beta/models/{}:generateContent",
                    self.name.trim_start_matches("models/")
                );
                (
                    route,
                    json!({"systemInstruction": {"parts": [{"text": system}]}, "contents": contents, "generationConfig": {"maxOutputTokens": MAX_REPLY}}),
                )
            }
        };
        (route, headers, body)
    }

    /// Its text, and whether the model got to the end of it.
    pub(super) fn read(&self, reply: &Value) -> (String, bool) {
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
        let text = |parts: &Value| -> String {
            items(parts)
                .filter(|part| part["thought"] != true)
                .filter_map(|part| Some(part["text"].as_str()?.to_owned()))
                .collect()
        };
        let ends = |reason: &Value, word: &str| reason.is_null() || reason == word;
        match self.provider.api {
            Api::Anthropic => (
                text(&reply["content"]),
                ends(&reply["stop_reason"], "end_turn"),
            ),
            Api::OpenAi if self.speaks_responses() => {
                let messages = items(&reply["output"]).filter(|item| item["type"] == "message");
                (
                    messages.map(|message| text(&message["content"])).collect(),
                    ends(&reply["status"], "completed"),
                )
            }
            Api::OpenAi => {
                let choice = &reply["choices"][0];
                (
                    choice["message"]["content"]
                        .as_str()
                        .unwrap_or_default()
                        .into(),
                    ends(&choice["finish_reason"], "stop"),
                )
            }
            Api::Gemini => {
                let candidate = &reply["candidates"][0];
                (
                    text(&candidate["content"]["parts"]),
                    ends(&candidate["finishReason"], "STOP"),
                )
            }
        }
    }

    /// Other servers of OpenAI's API all have Chat Completions, and only some have this.
    fn speaks_responses(&self) -> bool {
        *self.provider.name == *"openai"
    }
}

fn usual_model(provider: &Provider) -> Option<&'static str> {
    match &*provider.name {
        "gemini" => Some("gemini-3.5-flash"),
        "anthropic" => Some("claude-sonnet-5"),
        "openai" => Some("gpt-5.4"),
        _ => None,
    }
}
