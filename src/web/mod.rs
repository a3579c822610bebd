//! What the daemon serves over HTTP: its health, its metrics, and the webhooks of a forge and of Alertmanager.

mod alerts;
mod hooks;
pub mod metrics;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::gate::Approved;
use crate::store::Home;
use crate::store::secrets::Secrets;

/// Three of the loop's polls.
const STALE: Duration = Duration::from_secs(65);

pub struct Site {
    pub news: Mutex<News>,
    /// A forge has said that something was pushed.
    pub pushed: Notify,
    home: Home,
    secrets: Secrets,
    deliveries: hooks::Deliveries,
}

/// As of the loop's last look at the board.
#[derive(Default)]
pub struct News {
    pub at: Option<Instant>,
    pub approved: Option<Arc<Approved>>,
    pub metrics: String,
    pub digest: String,
    /// Each alert template's name, and what is wrong with it.
    pub templates: Vec<(String, Option<String>)>,
}

impl Site {
    pub fn new(home: Home, secrets: Secrets) -> Arc<Self> {
        Arc::new(Self {
            news: Mutex::default(),
            pushed: Notify::new(),
            home,
            secrets,
            deliveries: hooks::Deliveries::default(),
        })
    }
}

pub async fn serve(listener: TcpListener, site: Arc<Site>) {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route("/hooks/git", post(hooks::pushed))
        .route("/hooks/alerts/{template}", post(alerts::receive));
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
