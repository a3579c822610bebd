//! A conversation as each provider's API takes it, and the text of its response.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::Model;
use super::history::{Message, Speaker};
use crate::model::config::Api;

/// This includes the model's reasoning.
pub const MAX_REPLY_TOKENS: u64 = 16_000;

pub struct ModelRequest {
    pub route: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Completion {
    pub text: String,
    /// Whether the model got to the end of its reply.
    pub is_whole: bool,
}

enum Endpoint {
    AnthropicMessages,
    OpenAiResponses,
    OpenAiChatCompletions,
    GeminiGenerateContent,
}

impl Endpoint {
    fn of(model: &Model) -> Self {
        match model.provider.api {
            Api::Anthropic => Self::AnthropicMessages,
            // Other servers of OpenAI's API all have Chat Completions. Only some have Responses.
            Api::OpenAi if *model.provider.name == *"openai" => Self::OpenAiResponses,
            Api::OpenAi => Self::OpenAiChatCompletions,
            Api::Gemini => Self::GeminiGenerateContent,
        }
    }
}

pub fn request(model: &Model, instructions: &str, messages: &[Message]) -> ModelRequest {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let route;
    let body;
    match Endpoint::of(model) {
        Endpoint::AnthropicMessages => {
            headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
            route = "/v1/messages".to_owned();
            body = json!({
                "model": model.name,
                "max_tokens": MAX_REPLY_TOKENS,
                "system": instructions,
                "messages": turns(messages),
            });
        }
        Endpoint::OpenAiResponses => {
            route = "/v1/responses".to_owned();
            body = json!({
                "model": model.name,
                "instructions": instructions,
                "input": turns(messages),
                "store": false,
                "max_output_tokens": MAX_REPLY_TOKENS,
            });
        }
        Endpoint::OpenAiChatCompletions => {
            let mut turns = turns(messages);
            turns.insert(0, json!({"role": "system", "content": instructions}));
            route = "/v1/chat/completions".to_owned();
            body = json!({"model": model.name, "max_tokens": MAX_REPLY_TOKENS, "messages": turns});
        }
        Endpoint::GeminiGenerateContent => {
            let name = model.name.trim_start_matches("models/");
            route = format!("/v1beta/models/{name}:generateContent");
            body = json!({
                "systemInstruction": {"parts": [{"text": instructions}]},
                "contents": gemini_turns(messages),
                "generationConfig": {"maxOutputTokens": MAX_REPLY_TOKENS},
            });
        }
    }
    ModelRequest {
        route,
        headers,
        body,
    }
}

/// Anthropic's and OpenAI's APIs take the same shape.
fn turns(messages: &[Message]) -> Vec<Value> {
    let turn = |message: &Message| {
        let role = match message.speaker {
            Speaker::Person => "user",
            Speaker::Model => "assistant",
        };
        json!({"role": role, "content": message.text})
    };
    messages.iter().map(turn).collect()
}

fn gemini_turns(messages: &[Message]) -> Vec<Value> {
    let turn = |message: &Message| {
        let role = match message.speaker {
            Speaker::Person => "user",
            Speaker::Model => "model",
        };
        json!({"role": role, "parts": [{"text": message.text}]})
    };
    messages.iter().map(turn).collect()
}

pub fn completion(model: &Model, response: &Value) -> Completion {
    match Endpoint::of(model) {
        Endpoint::AnthropicMessages => Completion {
            text: text_of(&response["content"]),
            is_whole: is_absent_or(&response["stop_reason"], "end_turn"),
        },
        Endpoint::OpenAiResponses => Completion {
            text: items(&response["output"])
                .filter(|item| item["type"] == "message")
                .map(|message| text_of(&message["content"]))
                .collect(),
            is_whole: is_absent_or(&response["status"], "completed"),
        },
        Endpoint::OpenAiChatCompletions => {
            let choice = &response["choices"][0];
            let text = choice["message"]["content"].as_str().unwrap_or_default();
            Completion {
                text: text.to_owned(),
                is_whole: is_absent_or(&choice["finish_reason"], "stop"),
            }
        }
        Endpoint::GeminiGenerateContent => {
            let candidate = &response["candidates"][0];
            Completion {
                text: text_of(&candidate["content"]["parts"]),
                is_whole: is_absent_or(&candidate["finishReason"], "STOP"),
            }
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Joins the text of some parts, without the model's reasoning.
fn text_of(parts: &Value) -> String {
    items(parts)
        .filter(|part| part["thought"] != true)
        .filter_map(|part| part["text"].as_str())
        .collect()
}

fn is_absent_or(value: &Value, expected: &str) -> bool {
    value.is_null() || value == expected
}
