//! The events of Claude Code.

use jiff::Timestamp;
use serde_json::Value;

use super::{count, field, items};
use crate::agents::claims::{Billing, Claims, Refused};
use crate::agents::recorder::Recorder;
use crate::model::prices::Tokens;
use crate::store::log::Kind;

const BYTES_PER_TOKEN: u64 = 4;

pub fn decode(event: &Value, recorder: &mut Recorder) {
    match (field(event, "type"), field(event, "subtype")) {
        ("system", "init") => {
            recorder.set_session(field(event, "session_id"));
            recorder.write(Kind::Note, &format!("model {}", field(event, "model")));
        }
        ("system", "api_retry") => {
            recorder.error(&format!("retrying after {}", field(event, "error")));
        }
        ("rate_limit_event", _) => rate_limit(&event["rate_limit_info"], &mut recorder.claims),
        ("assistant" | "user", _) => message(event, recorder),
        ("result", _) => result(event, recorder),
        _ => {}
    }
}

fn rate_limit(limit: &Value, claims: &mut Claims) {
    // `overageStatus` is not read, because it may say "rejected" on a healthy turn.
    let is_using_overage = limit["isUsingOverage"] == true;
    let is_charged = is_using_overage || limit["overageInUse"] == true;
    let is_refused = limit["status"] == "rejected" && !is_using_overage;
    if is_refused {
        let second = limit["resetsAt"].as_i64();
        let reset = second.and_then(|second| Timestamp::from_second(second).ok());
        claims.refusal = Some(Refused::Limit(reset));
    } else {
        claims.refusal = None;
        claims.is_on_overage = is_charged;
    }

    let billing = if is_charged {
        Billing::Overage
    } else {
        Billing::Included
    };
    if claims.billing == Billing::Unknown {
        claims.billing = billing;
    } else if claims.billing != billing && !is_refused {
        claims.billing = Billing::Mixed;
    }
}

/// A reply of the model, or the results of its tool calls.
fn message(event: &Value, recorder: &mut Recorder) {
    let refusal = &mut recorder.claims.refusal;
    match field(event, "error") {
        "authentication_failed" => *refusal = Some(Refused::SignedOut),
        "billing_error" => *refusal = Some(Refused::NoCredit),
        "rate_limit" if refusal.is_none() => *refusal = Some(Refused::Limit(None)),
        _ => {}
    }
    let is_reply = event["type"] == "assistant";
    if is_reply {
        count_reply(&event["message"], recorder);
    } else {
        recorder.claims.end_turn();
    }

    let is_failure = event["error"].is_string();
    for block in items(&event["message"]["content"]) {
        match field(block, "type") {
            "text" if is_failure => recorder.error(field(block, "text")),
            "text" if is_reply => recorder.message(field(block, "text")),
            "thinking" => recorder.write(Kind::Thought, field(block, "thinking")),
            "tool_use" => recorder.tool_call(field(block, "name"), &block["input"]),
            "tool_result" => recorder.write(Kind::Output, &tool_output(&block["content"])),
            _ => {}
        }
    }
}

fn result(event: &Value, recorder: &mut Recorder) {
    recorder.claims.end_turn();
    if let Some(totals) = event["modelUsage"].as_object()
        && !totals.is_empty()
    {
        recorder.claims.usage.clear();
        for (model, usage) in totals {
            let cache_writes = count(usage, "cacheCreationInputTokens");
            let cache_write_1h = count(usage, "cacheCreationEphemeral1hInputTokens");
            let tokens = Tokens {
                input: count(usage, "inputTokens"),
                cached_input: count(usage, "cacheReadInputTokens"),
                cache_write: cache_writes.saturating_sub(cache_write_1h),
                cache_write_1h,
                output: count(usage, "outputTokens"),
                reasoning: 0,
            };
            recorder.set_usage_of_session(model.trim_end_matches("[1m]"), tokens);
        }
    }
    // A failed API call still has the subtype "success".
    if event["is_error"] == true {
        if matches!(event["api_error_status"].as_u64(), Some(500..600)) {
            recorder.claims.refusal.get_or_insert(Refused::Overload);
        }
        let cause = event["result"].as_str().unwrap_or(field(event, "subtype"));
        recorder.result = Some(Err(cause.into()));
    } else {
        recorder.result = Some(Ok(()));
    }
}

/// Keeps a running total, for a run that is stopped before its result gives the true one.
///
/// Each block of a reply is an event, with the reply's usage as it was before any output.
fn count_reply(reply: &Value, recorder: &mut Recorder) {
    let model = field(reply, "model");
    let mut total = recorder
        .claims
        .usage
        .get(model)
        .copied()
        .unwrap_or_default();
    if recorder.last_reply_id != field(reply, "id") {
        recorder.last_reply_id = field(reply, "id").into();
        let input = count(&reply["usage"], "input_tokens");
        let cached_input = count(&reply["usage"], "cache_read_input_tokens");
        let cache_write = count(&reply["usage"], "cache_creation_input_tokens");
        total.input = total.input.saturating_add(input);
        total.cached_input = total.cached_input.saturating_add(cached_input);
        total.cache_write = total.cache_write.saturating_add(cache_write);
    }
    // The CLI words its own errors as replies that used nothing.
    if total != Tokens::default() {
        let output = reply["content"].to_string().len() as u64 / BYTES_PER_TOKEN;
        total.output = total.output.saturating_add(output);
        recorder.set_usage(model, total);
    }
}

/// A tool's result is a string, or a list of blocks.
fn tool_output(content: &Value) -> String {
    if let Some(text) = content.as_str() {
        return text.into();
    }
    let texts: Vec<&str> = items(content)
        .iter()
        .map(|block| field(block, "text"))
        .collect();
    texts.join("\n")
}
