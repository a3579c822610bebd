//! What the daemon serves over HTTP: the console, the API, its health, its metrics, and two webhooks.
//!
//! `routes` is the one table of all of it, and `call` is the one door.

mod account;
mod alerts;
mod api;
mod approvals;
mod call;
mod chats;
mod error;
mod files;
mod hooks;
mod metrics;
mod openapi;
mod pages;
mod route;
mod routes;
mod streams;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::app::daemon_feed::DaemonFeed;
use crate::app::watch::LogWatcher;
use crate::model::names::Name;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

/// Three of the loop's polls.
const STALE: Duration = Duration::from_secs(65);

pub struct AppState {
    feed: Arc<DaemonFeed>,
    home: StateDir,
    secrets: Secrets,
    deliveries: hooks::Deliveries,
    logs: LogWatcher,
    door: account::AuthState,
    streams: Arc<Semaphore>,
    /// What would stop each chat's turn.
    turns: Mutex<HashMap<Name, CancellationToken>>,
}

impl AppState {
    pub fn new(home: StateDir, secrets: Secrets, feed: Arc<DaemonFeed>) -> Arc<Self> {
        Arc::new(Self {
            feed,
            home,
            secrets,
            deliveries: hooks::Deliveries::default(),
            logs: LogWatcher::default(),
            door: account::AuthState::default(),
            streams: Arc::new(Semaphore::new(streams::MOST)),
            turns: Mutex::default(),
        })
    }
}

pub async fn serve(listener: TcpListener, site: Arc<AppState>) {
    let routes = routes::all()
        .into_iter()
        .fold(Router::new(), |router, route| {
            router.route(route.path, route.service())
        });
    let routes = routes
        .method_not_allowed_fallback(wrong_method)
        .fallback(routes::nowhere().service())
        .layer(axum::middleware::map_response(harden))
        .with_state(site);
    // A log's line is sent as soon as it is written.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let _ = axum::serve(
        listener,
        routes.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await;
}

async fn harden(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                          form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn wrong_method() -> impl IntoResponse {
    let refused = route::Refused::new(
        405,
        "this route does not take that method",
        "/api/v1/openapi.json lists them",
    );
    (refused.0, route::Json(refused.words()))
}

async fn health(State(site): State<Arc<AppState>>) -> impl IntoResponse {
    match site
        .feed
        .latest()
        .is_some_and(|latest| latest.at.elapsed() < STALE)
    {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the daemon cannot read its board; see its log\n",
        ),
    }
}
