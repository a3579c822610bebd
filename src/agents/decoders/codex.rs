//! The events of Codex CLI.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::Value;

use super::{contains_any, count, field, items};
use crate::agents::claims::Refused;
use crate::agents::recorder::Recorder;
use crate::base::clock;
use crate::model::prices::Tokens;
use crate::store::log::Kind;

pub fn decode(event: &Value, recorder: &mut Recorder) {
    match field(event, "type") {
        "thread.started" => recorder.set_session(field(event, "thread_id")),
        "item.started" => item_started(&event["item"], recorder),
        "item.completed" => item_completed(&event["item"], recorder),
        // An error need not be fatal. `turn.failed` follows one that is.
        "error" => recorder.error(field(event, "message")),
        "turn.completed" => {
            // The event does not name the model.
            recorder.set_usage_of_session("codex", tokens(&event["usage"]));
            recorder.result = Some(Ok(()));
        }
        "turn.failed" => {
            let message = field(&event["error"], "message");
            recorder.claims.refusal = refusal(&message.to_lowercase(), clock::now());
            recorder.result = Some(Err(message.into()));
        }
        _ => {}
    }
}

fn item_started(item: &Value, recorder: &mut Recorder) {
    match field(item, "type") {
        "command_execution" => recorder.tool_call("shell", item),
        "mcp_tool_call" => recorder.tool_call(field(item, "tool"), &item["arguments"]),
        _ => {}
    }
}

fn item_completed(item: &Value, recorder: &mut Recorder) {
    match field(item, "type") {
        "command_execution" => recorder.write(Kind::Output, field(item, "aggregated_output")),
        "file_change" => {
            for change in items(&item["changes"]) {
                recorder.tool_call(field(change, "kind"), change);
            }
        }
        "agent_message" => recorder.message(field(item, "text")),
        "reasoning" => recorder.write(Kind::Thought, field(item, "text")),
        "error" => recorder.error(field(item, "message")),
        _ => {}
    }
}

fn tokens(usage: &Value) -> Tokens {
    let cached_input = count(usage, "cached_input_tokens");
    Tokens {
        input: count(usage, "input_tokens").saturating_sub(cached_input),
        cached_input,
        output: count(usage, "output_tokens"),
        reasoning: count(usage, "reasoning_output_tokens"),
        ..Tokens::default()
    }
}

/// Codex reports a limit or a bad login only in prose. `message` is in lower case.
fn refusal(message: &str, now: Timestamp) -> Option<Refused> {
    if contains_any(message, &["out of credits", "spend cap", "quota exceeded"]) {
        return Some(Refused::NoCredit);
    }
    if contains_any(
        message,
        &["at capacity", "high demand", "unexpected status 5"],
    ) {
        return Some(Refused::Overload);
    }
    if contains_any(message, &["usage limit", "status: 429"]) {
        return Some(Refused::Limit(end_of_limit(message, now)));
    }
    if contains_any(message, &["status 401", "sign in again", "log in again"]) {
        return Some(Refused::SignedOut);
    }
    None
}

/// Reads "try again at 6:15 pm." or "try again at jan 2nd, 2027 12:05 am."
fn end_of_limit(message: &str, now: Timestamp) -> Option<Timestamp> {
    let (_, rest) = message.split_once("try again at ")?;
    let mut when = rest.trim_end_matches('.').to_owned();
    for ordinal in ["st,", "nd,", "rd,", "th,"] {
        when = when.replace(ordinal, ",");
    }
    let time = match DateTime::strptime("%b %d, %Y %I:%M %p", &when) {
        Ok(time) => time,
        Err(_) => {
            let today = now.to_zoned_datetime(TimeZone::UTC).date();
            today.to_datetime(Time::strptime("%I:%M %p", &when).ok()?)
        }
    };
    let minute = time.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp();
    // The seconds are left off, so the limit may last to the end of that minute.
    minute.checked_add(1.minute()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_limit_is_read_from_its_prose() {
        let now = "2026-12-25T10:00Z".parse().unwrap();
        for (when, expected) in [
            ("6:15 pm", "2026-12-25T18:16Z"),
            ("jan 2nd, 2027 12:05 am", "2027-01-02T00:06Z"),
            ("dawn", ""),
        ] {
            let message = format!("you’ve hit your usage limit. upgrade, or try again at {when}.");
            assert_eq!(
                refusal(&message, now),
                Some(Refused::Limit(expected.parse().ok()))
            );
        }
    }
}
