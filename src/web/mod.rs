//! What the daemon serves over HTTP: its health, its metrics, and a webhook that says to fetch.

pub mod metrics;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::store::secrets::Secret;

/// Three of the loop's polls.
const STALE: Duration = Duration::from_secs(65);
/// A push of thousands of commits lists only the first few.
const LARGEST_WEBHOOK: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Site {
    pub news: Mutex<News>,
    /// A forge has said that something was pushed.
    pub pushed: Notify,
    /// The signatures of the last deliveries.
    seen: Mutex<VecDeque<Vec<u8>>>,
}

/// As of the loop's last look at the board.
#[derive(Default)]
pub struct News {
    pub at: Option<Instant>,
    pub metrics: String,
    pub webhook_secret: Option<Secret>,
}

pub async fn serve(listener: TcpListener, site: Arc<Site>) {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/hooks/git", post(pushed));
    let _ = axum::serve(listener, routes.with_state(site)).await;
}

async fn health(State(site): State<Arc<Site>>) -> impl IntoResponse {
    match site.news.lock().at.is_some_and(|at| at.elapsed() < STALE) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the daemon cannot read its board; see its log\n"),
    }
}

async fn metrics(State(site): State<Arc<Site>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], site.news.lock().metrics.clone())
}

/// Nothing in the body is believed. All that a delivery can do is bring the next fetch forward.
async fn pushed(State(site): State<Arc<Site>>, request: Request) -> impl IntoResponse {
    let Some(secret) = site.news.lock().webhook_secret.clone() else {
        return (
            StatusCode::NOT_FOUND,
            "the config has no `remote.webhook_secret`, or that secret is not set\n",
        );
    };
    let offered = ["x-hub-signature-256", "x-forgejo-signature", "x-gitea-signature"]
        .iter()
        .find_map(|name| request.headers().get(*name));
    let Some(signature) =
        offered.and_then(|value| hex::decode(value.to_str().ok()?.trim_start_matches("sha256=")).ok())
    else {
        return (StatusCode::UNAUTHORIZED, "it is not signed\n");
    };
    let body = match tokio::time::timeout(
        PATIENCE,
        axum::body::to_bytes(request.into_body(), LARGEST_WEBHOOK),
    )
    .await
    {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => return (StatusCode::PAYLOAD_TOO_LARGE, "it is too large\n"),
        Err(_) => return (StatusCode::REQUEST_TIMEOUT, "it came too slowly\n"),
    };
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.expose().trim().as_bytes());
    if !mac.is_ok_and(|mac| mac.chain_update(&body).verify_slice(&signature).is_ok()) {
        return (StatusCode::UNAUTHORIZED, "its signature does not match\n");
    }
    if serde_json::from_slice::<std::collections::HashMap<String, serde::de::IgnoredAny>>(&body).is_err() {
        return (
            StatusCode::BAD_REQUEST,
            "it is not a JSON object; set the webhook's content type to application/json\n",
        );
    }
    let mut seen = site.seen.lock();
    if seen.contains(&signature) {
        return (StatusCode::CONFLICT, "it has been delivered before\n");
    }
    seen.truncate(REMEMBERED - 1);
    seen.push_front(signature);
    site.pushed.notify_one();
    (StatusCode::ACCEPTED, "fetching\n")
}
