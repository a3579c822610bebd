//! The checks that a supervisor or a load balancer polls.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use super::AppState;

/// The loop polls three times in this time, even if nothing wakes it.
const MAX_BOARD_AGE: Duration = Duration::from_secs(65);

/// A loop that has not come round in this time is stuck, and only a restart will help it.
const MAX_SILENCE: Duration = Duration::from_secs(600);

pub async fn check_alive(State(state): State<Arc<AppState>>) -> (StatusCode, &'static str) {
    let active_at = state.feed.active_at();
    if active_at.is_some_and(|time| time.elapsed() > MAX_SILENCE) {
        return (StatusCode::SERVICE_UNAVAILABLE, "the daemon is stuck\n");
    }
    (StatusCode::OK, "ok\n")
}

pub async fn check(State(state): State<Arc<AppState>>) -> (StatusCode, &'static str) {
    let latest = state.feed.latest();
    if latest.is_some_and(|latest| latest.at.elapsed() < MAX_BOARD_AGE) {
        return (StatusCode::OK, "ok\n");
    }
    let message = "the daemon is standing by, or cannot read its board; see its log\n";
    (StatusCode::SERVICE_UNAVAILABLE, message)
}
