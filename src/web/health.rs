//! The check that a supervisor or a load balancer polls.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use super::AppState;

/// The loop polls three times in this time, even if nothing wakes it.
const MAX_BOARD_AGE: Duration = Duration::from_secs(65);

pub async fn check(State(state): State<Arc<AppState>>) -> (StatusCode, &'static str) {
    let latest = state.feed.latest();
    if latest.is_some_and(|latest| latest.at.elapsed() < MAX_BOARD_AGE) {
        return (StatusCode::OK, "ok\n");
    }
    let message = "the daemon cannot read its board; see its log\n";
    (StatusCode::SERVICE_UNAVAILABLE, message)
}
