//! Reads each API's usage object into the one form of [`Tokens`].

use serde_json::Value;

use crate::model::config::Api;
use crate::model::prices::Tokens;

/// `None`: the object lacks the one count that this API always gives.
pub fn tokens(api: Api, usage: &Value) -> Option<Tokens> {
    match api {
        Api::Anthropic => anthropic(usage),
        Api::OpenAi => openai(usage),
        Api::Gemini => gemini(usage),
    }
}

fn anthropic(usage: &Value) -> Option<Tokens> {
    let cache_writes = count(&usage["cache_creation_input_tokens"]);
    let cache_write_1h = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
    Some(Tokens {
        input: count(&usage["input_tokens"]),
        cached_input: count(&usage["cache_read_input_tokens"]),
        cache_write: cache_writes.saturating_sub(cache_write_1h),
        cache_write_1h,
        output: usage["output_tokens"].as_u64()?,
        reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
    })
}

/// Each count has one name in Responses, and another in Chat Completions.
fn openai(usage: &Value) -> Option<Tokens> {
    let either = |first: &Value, second: &Value| first.as_u64().or(second.as_u64());
    let prompt_detail = |key: &str| {
        let in_responses = &usage["input_tokens_details"][key];
        either(in_responses, &usage["prompt_tokens_details"][key])
    };
    let prompt = either(&usage["input_tokens"], &usage["prompt_tokens"])?;
    let cached_input = prompt_detail("cached_tokens").unwrap_or(0);
    let cache_write = prompt_detail("cache_write_tokens").unwrap_or(0);
    let output = either(&usage["output_tokens"], &usage["completion_tokens"]);
    let reasoning = either(
        &usage["output_tokens_details"]["reasoning_tokens"],
        &usage["completion_tokens_details"]["reasoning_tokens"],
    );
    Some(Tokens {
        input: prompt
            .saturating_sub(cached_input)
            .saturating_sub(cache_write),
        cached_input,
        cache_write,
        cache_write_1h: 0,
        output: output.unwrap_or(0),
        reasoning: reasoning.unwrap_or(0),
    })
}

fn gemini(usage: &Value) -> Option<Tokens> {
    let prompt = usage["promptTokenCount"]
        .as_u64()?
        .saturating_add(count(&usage["toolUsePromptTokenCount"]));
    let cached_input = count(&usage["cachedContentTokenCount"]);
    let reasoning = count(&usage["thoughtsTokenCount"]);
    Some(Tokens {
        input: prompt.saturating_sub(cached_input),
        cached_input,
        output: count(&usage["candidatesTokenCount"]).saturating_add(reasoning),
        reasoning,
        ..Tokens::default()
    })
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
