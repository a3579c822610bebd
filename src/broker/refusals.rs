//! What a provider's error means, and when a limit ends. No I/O.

use hyper::StatusCode;
use hyper::header::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::calendar::Zone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// A rate limit or a usage window, and its end if the reply gives one.
    Limit(Option<Timestamp>),
    /// Only paying ends it.
    NoCredit,
    Key,
}

/// A reset further off than any vendor's window is a misread unit, and must not park an agent for years.
pub const FURTHEST_RESET: SignedDuration = SignedDuration::from_hours(32 * 24);

/// `error` is the object under the reply's `error` key. One that arrives in mid-stream has the status 200.
pub fn classify(
    status: StatusCode,
    headers: &HeaderMap,
    error: &Value,
    now: Timestamp,
) -> Option<Refusal> {
    let is = |words: &[&str]| {
        ["type", "code", "status"]
            .iter()
            .filter_map(|key| error[key].as_str())
            .any(|word| words.contains(&word))
    };
    let message = error["message"].as_str().unwrap_or_default().to_lowercase();
    // Anthropic marks these two with nothing but their wording.
    let wants_money = status == StatusCode::BAD_REQUEST
        && (message.contains("credit balance") || message.contains("api usage limits"));
    if status == StatusCode::UNAUTHORIZED
        || details(error).any(|detail| detail["reason"] == "API_KEY_INVALID")
    {
        Some(Refusal::Key)
    } else if status == StatusCode::PAYMENT_REQUIRED
        || wants_money
        || is(&["insufficient_quota", "billing_error"])
    {
        Some(Refusal::NoCredit)
    } else if status == StatusCode::TOO_MANY_REQUESTS
        || is(&[
            "rate_limit_error",
            "rate_limit_exceeded",
            "usage_limit_reached",
            "RESOURCE_EXHAUSTED",
        ])
    {
        Some(Refusal::Limit(
            reset(headers, error, now).filter(|reset| *reset <= now + FURTHEST_RESET),
        ))
    } else {
        None
    }
}

/// The latest of the resets that the reply names, since every limit that is used up must end.
fn reset(headers: &HeaderMap, error: &Value, now: Timestamp) -> Option<Timestamp> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name: &str| header(name)?.parse::<f64>().ok();
    let after = |seconds: f64| {
        now.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?)
            .ok()
    };
    let after_text = |text: &str| now.checked_add(text.parse::<SignedDuration>().ok()?).ok();
    let at = |epoch: f64| Timestamp::from_second(epoch as i64).ok();

    let mut resets = vec![
        error["resets_at"].as_f64().and_then(at),
        error["resets_in_seconds"].as_f64().and_then(after),
        number("retry-after").and_then(after),
        number("retry-after-ms").and_then(|milliseconds| after(milliseconds / 1e3)),
        header("retry-after").and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date)
                .ok()
        }),
    ];
    if header("anthropic-ratelimit-unified-status").is_none_or(|status| status == "rejected") {
        resets.push(number("anthropic-ratelimit-unified-reset").and_then(at));
    }
    for window in ["primary", "secondary"] {
        if number(&format!("x-codex-{window}-used-percent")) >= Some(100.0) {
            resets.push(number(&format!("x-codex-{window}-reset-at")).and_then(at));
        }
    }
    for kind in ["requests", "tokens", "input-tokens", "output-tokens"] {
        if header(&format!("anthropic-ratelimit-{kind}-remaining")) == Some("0") {
            resets.push(
                header(&format!("anthropic-ratelimit-{kind}-reset"))
                    .and_then(|time| time.parse().ok()),
            );
        }
        if header(&format!("x-ratelimit-remaining-{kind}")) == Some("0") {
            resets.push(header(&format!("x-ratelimit-reset-{kind}")).and_then(after_text));
        }
    }
    for detail in details(error) {
        resets.push(detail["retryDelay"].as_str().and_then(after_text));
        let mut quotas = detail["violations"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|quota| &quota["quotaId"]);
        // Gemini's days end at midnight on America's west coast, whatever delay it suggests.
        if quotas.any(|id| id.as_str().is_some_and(|id| id.contains("PerDay"))) {
            resets.push(
                "America/Los_Angeles"
                    .parse::<Zone>()
                    .ok()
                    .map(|zone| zone.day(now).1),
            );
        }
    }
    resets.into_iter().flatten().max()
}

fn details(error: &Value) -> impl Iterator<Item = &Value> {
    error["details"].as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// 2027-01-15 08:00 UTC, which is midnight in Los Angeles.
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn refusal(status: u16, headers: &str, error: Value) -> Option<Refusal> {
        let pairs = headers.lines().filter_map(|line| line.split_once(": "));
        let headers = pairs
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        classify(status.try_into().unwrap(), &headers, &error, NOW)
    }

    #[test]
    fn each_vendors_reset_time_is_read() {
        let per_day = json!({"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "9s"}]});
        for (headers, error, seconds) in [
            ("retry-after: 90", json!({}), Some(90)),
            (
                "retry-after: Fri, 15 Jan 2027 09:00:00 GMT",
                json!({}),
                Some(3600),
            ),
            (
                "anthropic-ratelimit-unified-status: rejected\nanthropic-ratelimit-unified-reset: 1800018000",
                json!({}),
                Some(18_000),
            ),
            (
                "anthropic-ratelimit-unified-status: allowed\nanthropic-ratelimit-unified-reset: 1800018000\nretry-after: 2",
                json!({}),
                Some(2),
            ),
            (
                "anthropic-ratelimit-tokens-remaining: 0\nanthropic-ratelimit-tokens-reset: 2027-01-15T08:01:00Z",
                json!({}),
                Some(60),
            ),
            (
                "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s\nx-ratelimit-reset-requests: 9h",
                json!({}),
                Some(360),
            ),
            (
                "x-codex-secondary-used-percent: 100.0\nx-codex-secondary-reset-at: 1800000500",
                json!({}),
                Some(500),
            ),
            (
                "",
                json!({"type": "usage_limit_reached", "resets_at": 1_800_007_200}),
                Some(7200),
            ),
            ("", json!({"details": [{"retryDelay": "45s"}]}), Some(45)),
            ("", per_day, Some(86_400)),
            ("retry-after: 1800000090", json!({}), None),
            ("retry-after: NaN", Value::Null, None),
        ] {
            let expected =
                Refusal::Limit(seconds.map(|seconds| NOW + SignedDuration::from_secs(seconds)));
            assert_eq!(refusal(429, headers, error), Some(expected), "{headers}");
        }
    }

    #[test]
    fn credit_and_keys_are_told_from_limits_and_from_other_errors() {
        for (status, error, expected) in [
            (
                429,
                json!({"code": "insufficient_quota"}),
                Some(Refusal::NoCredit),
            ),
            (
                400,
                json!({"message": "Your credit balance is too low"}),
                Some(Refusal::NoCredit),
            ),
            (
                400,
                json!({"details": [{"reason": "API_KEY_INVALID"}]}),
                Some(Refusal::Key),
            ),
            (401, Value::Null, Some(Refusal::Key)),
            (
                200,
                json!({"code": "rate_limit_exceeded"}),
                Some(Refusal::Limit(None)),
            ),
            (529, json!({"type": "overloaded_error"}), None),
            (
                400,
                json!({"message": "prompt is over the token limit"}),
                None,
            ),
        ] {
            assert_eq!(
                refusal(
                    status,
                    "anthropic-ratelimit-unified-overage-status: rejected",
                    error
                ),
                expected
            );
        }
    }
}
