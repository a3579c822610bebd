//! The events of Gemini CLI.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{contains_any, count, field};
use crate::agents::claims::Refused;
use crate::agents::recorder::Recorder;
use crate::base::clock;
use crate::model::prices::Tokens;
use crate::store::log::Kind;

const LIMIT_PHRASES: [&str; 4] = [
    "quota",
    "resource_exhausted",
    "exhausted your",
    "rate limit",
];

/// What comes before the error with which it gives up as it starts.
const FATAL_PREFIX: &str = "An unexpected critical error occurred: ";
/// The errors for a Workspace account with no project, and for a personal account.
const ACCOUNT_PHRASES: [&str; 2] = ["GOOGLE_CLOUD_PROJECT", "Gemini Code Assist"];

pub fn decode(event: &Value, recorder: &mut Recorder) {
    match field(event, "type") {
        "init" => {
            recorder.set_session(field(event, "session_id"));
            recorder.write(Kind::Note, &format!("model {}", field(event, "model")));
        }
        "message" if event["role"] == "assistant" => {
            recorder.message_piece(field(event, "content"));
        }
        "tool_use" => recorder.tool_call(field(event, "tool_name"), &event["parameters"]),
        "tool_result" if event["status"] == "error" => {
            recorder.write(Kind::Error, field(&event["error"], "message"));
        }
        "tool_result" => recorder.write(Kind::Output, field(event, "output")),
        "error" => recorder.error(field(event, "message")),
        "result" => result(event, recorder),
        _ => {}
    }
}

pub fn decode_error(line: &str, recorder: &mut Recorder) {
    if let Some(cause) = line.strip_prefix(FATAL_PREFIX)
        && contains_any(cause, &ACCOUNT_PHRASES)
    {
        recorder.claims.refusal = Some(Refused::Account);
        recorder.result = Some(Err(cause.into()));
    }
}

fn result(event: &Value, recorder: &mut Recorder) {
    let cause = event["error"]["message"]
        .as_str()
        .or(recorder.last_error.as_deref())
        .unwrap_or("no reason given");
    recorder.claims.refusal = refusal(&cause.to_lowercase());
    if event["status"] == "success" {
        recorder.result = Some(Ok(()));
    } else {
        recorder.result = Some(Err(cause.into()));
    }
    if let Some(models) = event["stats"]["models"].as_object() {
        for (model, usage) in models {
            recorder.set_usage(model, tokens(usage));
        }
    }
}

fn tokens(usage: &Value) -> Tokens {
    let prompt = count(usage, "input_tokens");
    let cached_input = count(usage, "cached");
    // `output_tokens` leaves out the thinking, which the total has.
    let visible_output = count(usage, "output_tokens");
    let output = count(usage, "total_tokens")
        .saturating_sub(prompt)
        .max(visible_output);
    Tokens {
        input: prompt.saturating_sub(cached_input),
        cached_input,
        output,
        reasoning: output - visible_output,
        ..Tokens::default()
    }
}

/// Gemini CLI reports a limit only in prose. `message` is in lower case.
fn refusal(message: &str) -> Option<Refused> {
    let reset = end_of_limit(message);
    if reset.is_some() || contains_any(message, &LIMIT_PHRASES) {
        return Some(Refused::Limit(reset));
    }
    if contains_any(message, &["is overloaded", "high demand"]) {
        return Some(Refused::Overload);
    }
    None
}

/// Reads "retry after 30s" or "reset after 2h10m".
fn end_of_limit(message: &str) -> Option<Timestamp> {
    let (_, rest) = message
        .split_once("retry after ")
        .or(message.split_once("reset after "))?;
    let word = rest.split([' ', '\n', ']']).next()?;
    let wait: SignedDuration = word.trim_end_matches('.').parse().ok()?;
    clock::now().checked_add(wait).ok()
}
