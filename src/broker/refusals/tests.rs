use jiff::SignedDuration;
use serde_json::json;

use super::ErrorKind::{BadRequest, Other, Refused, Suspected};
use super::*;

/// 2027-01-15 08:00 UTC, which is midnight in Los Angeles.
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn kind(status: u16, headers: &str, body: &Value) -> ErrorKind {
    let pairs = headers.lines().filter_map(|line| line.split_once(": "));
    let headers = pairs
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    let error = ProviderError {
        status: status.try_into().unwrap(),
        headers: &headers,
        body,
        model: "big-1",
    };
    error.kind(NOW)
}

fn limit_for(milliseconds: i64) -> ErrorKind {
    let reset = NOW + SignedDuration::from_millis(milliseconds);
    Refused(Refusal::Limit(Some(reset)))
}

fn said(message: &str) -> Value {
    json!({"message": message})
}

#[test]
fn a_reset_is_read_from_each_vendors_headers() {
    for (headers, seconds) in [
        ("retry-after: 90", 90),
        ("retry-after: Fri, 15 Jan 2027 09:00:00 GMT", 3600),
        (
            "anthropic-ratelimit-unified-status: rejected\n\
             anthropic-ratelimit-unified-reset: 1800018000",
            18_000,
        ),
        (
            "anthropic-ratelimit-unified-status: allowed\n\
             anthropic-ratelimit-unified-reset: 1800018000\nretry-after: 2",
            2,
        ),
        (
            "anthropic-ratelimit-tokens-remaining: 0\n\
             anthropic-ratelimit-tokens-reset: 2027-01-15T08:01:00Z",
            60,
        ),
        (
            "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 6m0s\n\
             x-ratelimit-reset-requests: 9h",
            360,
        ),
        (
            "x-codex-secondary-used-percent: 100.0\nx-codex-secondary-reset-at: 1800000500",
            500,
        ),
    ] {
        let expected = limit_for(seconds * 1000);
        assert_eq!(kind(429, headers, &Value::Null), expected, "{headers}");
    }
}

#[test]
fn a_reset_is_read_from_each_vendors_body() {
    let per_day = json!({"details": [
        {"violations": [{"quotaId": "RequestsPerDay"}]},
        {"retryDelay": "9s"},
    ]});
    let openrouter = json!({"metadata": {"headers": {"X-RateLimit-Reset": "1800003600000"}}});
    for (body, milliseconds) in [
        (json!({"resets_at": 1_800_007_200}), 7_200_000),
        (json!({"details": [{"retryDelay": "45s"}]}), 45_000),
        (per_day, 86_400_000),
        (openrouter, 3_600_000),
        (said("Please try again in 28ms. Visit the docs."), 28),
        (said("Please try again in 1m12.5s."), 72_500),
        (said("Please retry after 6 seconds."), 6000),
    ] {
        assert_eq!(kind(429, "", &body), limit_for(milliseconds), "{body}");
    }
}

#[test]
fn the_wait_is_what_was_asked_for_and_not_the_time_to_a_full_bucket() {
    let headers = "retry-after: 12\nanthropic-ratelimit-input-tokens-remaining: 0\n\
                   anthropic-ratelimit-input-tokens-reset: 2027-01-15T08:09:00Z";
    assert_eq!(kind(429, headers, &Value::Null), limit_for(12_000));
}

#[test]
fn a_reset_that_cannot_be_true_is_no_reset() {
    for headers in ["retry-after: 1800000090", "retry-after: NaN"] {
        let expected = Refused(Refusal::Limit(None));
        assert_eq!(kind(429, headers, &Value::Null), expected);
    }
}

#[test]
fn caps_and_empty_balances_are_no_rate_limits() {
    let tier_cap = json!({
        "type": "rate_limit_error",
        "details": {"error_code": "enforced_spend_limit_reached"},
    });
    for (status, body) in [
        (429, tier_cap),
        (429, json!({"code": "insufficient_quota"})),
        (429, json!({"code": "project_spend_limit_exceeded"})),
        (200, json!({"code": "credit_balance_exhausted"})),
        (402, json!({"type": "billing_error"})),
        (400, said("Your credit balance is too low")),
        (400, said("Your project has exceeded its spending cap.")),
        (403, said("Key limit exceeded")),
    ] {
        let expected = Refused(Refusal::NoCredit);
        assert_eq!(kind(status, "", &body), expected, "{body}");
    }
    assert_eq!(kind(402, "retry-after: 3", &Value::Null), limit_for(3000));
}

#[test]
fn each_other_error_is_blamed_on_the_right_party() {
    let bad_key = json!({"details": [{"reason": "API_KEY_INVALID"}]});
    let per_model = json!({"details": [{"violations": [{"quotaId": "RequestsPerModel"}]}]});
    let overload = Refused(Refusal::Overload(None));
    let model_limit = Refused(Refusal::ModelLimit(None));
    for (status, body, expected) in [
        (401, Value::Null, Refused(Refusal::Key)),
        (400, bad_key, Refused(Refusal::Key)),
        (
            200,
            json!({"code": "rate_limit_exceeded"}),
            Refused(Refusal::Limit(None)),
        ),
        (429, per_model, model_limit),
        (429, said("Rate limit reached for big-1"), model_limit),
        (
            429,
            said("Quota exceeded for metric: m, limit: 0, model: big"),
            Refused(Refusal::Model),
        ),
        (529, json!({"type": "overloaded_error"}), overload),
        (200, json!({"code": "server_is_overloaded"}), overload),
        (200, json!({"code": 503}), overload),
        (
            400,
            said("anthropic-workspace-id is required"),
            Suspected(Refusal::Account),
        ),
        (403, Value::Null, Suspected(Refusal::Account)),
        (404, said("model: big-1"), Suspected(Refusal::Model)),
        (
            400,
            said("Unknown parameter: 'credit balance'"),
            Suspected(Refusal::NoCredit),
        ),
        (400, said("prompt is over the token limit"), BadRequest),
        (429, said("Request too large for big-1"), BadRequest),
        (403, said("Your input was flagged"), BadRequest),
        (200, json!({"code": "context_length_exceeded"}), BadRequest),
        (500, Value::Null, ErrorKind::ServerError),
        (504, Value::Null, ErrorKind::ServerError),
        (408, Value::Null, Other),
        (200, said("It broke."), Other),
    ] {
        let headers = "anthropic-ratelimit-unified-overage-status: rejected";
        assert_eq!(kind(status, headers, &body), expected, "{status} {body}");
    }
}
