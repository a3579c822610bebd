//! What a provider's error means, and when a limit ends. No I/O.

use hyper::StatusCode;
use hyper::header::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::calendar::Zone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// A rate limit or a usage window, and its end if the reply gives one.
    Limit(Option<Timestamp>),
    /// Only paying ends it.
    NoCredit,
    /// The key is missing or wrong.
    Key,
}

/// A reset further off than any vendor's window is a misread unit, and must not park an agent for
/// years.
pub const FURTHEST_RESET: SignedDuration = SignedDuration::from_hours(32 * 24);

const CREDIT_CODES: [&str; 2] = ["insufficient_quota", "billing_error"];
const LIMIT_CODES: [&str; 4] = [
    "rate_limit_error",
    "rate_limit_exceeded",
    "usage_limit_reached",
    "RESOURCE_EXHAUSTED",
];

/// `error` is the object under the reply's `error` key. One that arrives in mid-stream has the
/// status 200.
pub fn classify(
    status: StatusCode,
    headers: &HeaderMap,
    error: &Value,
    now: Timestamp,
) -> Option<Refusal> {
    if is_bad_key(status, error) {
        Some(Refusal::Key)
    } else if is_out_of_credit(status, error) {
        Some(Refusal::NoCredit)
    } else if status == StatusCode::TOO_MANY_REQUESTS || has_code(error, &LIMIT_CODES) {
        let reset = latest_reset(headers, error, now);
        Some(Refusal::Limit(
            reset.filter(|reset| *reset <= now + FURTHEST_RESET),
        ))
    } else {
        None
    }
}

fn is_bad_key(status: StatusCode, error: &Value) -> bool {
    status == StatusCode::UNAUTHORIZED
        || details(error).any(|detail| detail["reason"] == "API_KEY_INVALID")
}

fn is_out_of_credit(status: StatusCode, error: &Value) -> bool {
    if status == StatusCode::PAYMENT_REQUIRED || has_code(error, &CREDIT_CODES) {
        return true;
    }
    // Anthropic marks these two with nothing but their wording.
    let message = error["message"].as_str().unwrap_or_default().to_lowercase();
    status == StatusCode::BAD_REQUEST
        && (message.contains("credit balance") || message.contains("api usage limits"))
}

/// Each vendor has its own key for the code of an error.
fn has_code(error: &Value, codes: &[&str]) -> bool {
    ["type", "code", "status"]
        .iter()
        .filter_map(|key| error[key].as_str())
        .any(|code| codes.contains(&code))
}

/// The latest of the resets that the reply names, since every limit that is used up must end.
fn latest_reset(headers: &HeaderMap, error: &Value, now: Timestamp) -> Option<Timestamp> {
    let in_headers = resets_in_headers(headers, now);
    let in_error = resets_in_error(error, now);
    in_headers.into_iter().chain(in_error).flatten().max()
}

/// One item for each place where a reset may be, with `None` if it is not there.
fn resets_in_headers(headers: &HeaderMap, now: Timestamp) -> Vec<Option<Timestamp>> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name: &str| header(name)?.parse::<f64>().ok();

    let mut resets = vec![
        number("retry-after").and_then(|seconds| after_seconds(now, seconds)),
        number("retry-after-ms").and_then(|milliseconds| after_seconds(now, milliseconds / 1e3)),
        header("retry-after").and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()),
    ];
    if header("anthropic-ratelimit-unified-status").is_none_or(|status| status == "rejected") {
        resets.push(number("anthropic-ratelimit-unified-reset").and_then(from_epoch));
    }
    for window in ["primary", "secondary"] {
        let used = number(&format!("x-codex-{window}-used-percent"));
        if used.is_some_and(|percent| percent >= 100.0) {
            resets.push(number(&format!("x-codex-{window}-reset-at")).and_then(from_epoch));
        }
    }
    for kind in ["requests", "tokens", "input-tokens", "output-tokens"] {
        if header(&format!("anthropic-ratelimit-{kind}-remaining")) == Some("0") {
            let time = header(&format!("anthropic-ratelimit-{kind}-reset"));
            resets.push(time.and_then(|time| time.parse().ok()));
        }
        if header(&format!("x-ratelimit-remaining-{kind}")) == Some("0") {
            let delay = header(&format!("x-ratelimit-reset-{kind}"));
            resets.push(delay.and_then(|delay| after_delay(now, delay)));
        }
    }
    resets
}

/// As [`resets_in_headers`], for the error in the body.
fn resets_in_error(error: &Value, now: Timestamp) -> Vec<Option<Timestamp>> {
    let seconds = error["resets_in_seconds"].as_f64();
    let mut resets = vec![
        error["resets_at"].as_f64().and_then(from_epoch),
        seconds.and_then(|seconds| after_seconds(now, seconds)),
    ];
    for detail in details(error) {
        let delay = detail["retryDelay"].as_str();
        resets.push(delay.and_then(|delay| after_delay(now, delay)));
        // Gemini's days end at midnight on America's west coast, whatever delay it suggests.
        if is_daily_quota(detail)
            && let Ok(zone) = "America/Los_Angeles".parse::<Zone>()
        {
            let midnight = zone.day(now).end;
            resets.push(Some(midnight));
        }
    }
    resets
}

fn is_daily_quota(detail: &Value) -> bool {
    let violations = detail["violations"].as_array().into_iter().flatten();
    violations
        .filter_map(|violation| violation["quotaId"].as_str())
        .any(|id| id.contains("PerDay"))
}

fn details(error: &Value) -> impl Iterator<Item = &Value> {
    error["details"].as_array().into_iter().flatten()
}

fn after_seconds(now: Timestamp, seconds: f64) -> Option<Timestamp> {
    let delay = SignedDuration::try_from_secs_f64(seconds).ok()?;
    now.checked_add(delay).ok()
}

/// `delay` is text such as `6m0s`.
fn after_delay(now: Timestamp, delay: &str) -> Option<Timestamp> {
    now.checked_add(delay.parse::<SignedDuration>().ok()?).ok()
}

fn from_epoch(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_second(seconds as i64).ok()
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
        let per_day = json!({"details": [
            {"violations": [{"quotaId": "RequestsPerDay"}]},
            {"retryDelay": "9s"},
        ]});
        for (headers, error, seconds) in [
            ("retry-after: 90", json!({}), Some(90)),
            (
                "retry-after: Fri, 15 Jan 2027 09:00:00 GMT",
                json!({}),
                Some(3600),
            ),
            (
                "anthropic-ratelimit-unified-status: rejected\nanthropic-ratelimit-unified-reset: \
                 1800018000",
                json!({}),
                Some(18_000),
            ),
            (
                "anthropic-ratelimit-unified-status: allowed\nanthropic-ratelimit-unified-reset: \
                 1800018000\nretry-after: 2",
                json!({}),
                Some(2),
            ),
            (
                "anthropic-ratelimit-tokens-remaining: 0\nanthropic-ratelimit-tokens-reset: \
                 2027-01-15T08:01:00Z",
                json!({}),
                Some(60),
            ),
            (
                "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s\n\
                 x-ratelimit-reset-requests: 9h",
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
