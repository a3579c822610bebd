//! What the daemon serves over HTTP: the console, the API, its health, its metrics, and two webhooks.
//!
//! `routes` is the one table of all of it, and `call` is the one door.

mod account;
mod alerts;
mod api;
mod approvals;
mod call;
mod chats;
mod files;
mod hooks;
pub mod metrics;
mod openapi;
mod pages;
mod route;
mod routes;
mod streams;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::app::board::Board;
use crate::app::control_repo::{ControlRepo, RepoSnapshot};
use crate::gate::Approved;
use crate::model::names::Name;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

/// Three of the loop's polls.
const STALE: Duration = Duration::from_secs(65);

pub struct AppState {
    pub news: Mutex<News>,
    /// A forge has said that something was pushed.
    pub pushed: Notify,
    home: StateDir,
    secrets: Secrets,
    deliveries: hooks::Deliveries,
    view: watch::Sender<Option<Arc<View>>>,
    door: account::AuthState,
    streams: Arc<Semaphore>,
    /// What would stop each chat's turn.
    turns: Mutex<HashMap<Name, CancellationToken>>,
}

/// The board as the loop last settled it. No request makes the loop wait.
struct View {
    board: Arc<Board>,
    shadow: RepoSnapshot,
}

/// As of the loop's last look at the board.
#[derive(Default)]
pub struct News {
    pub at: Option<Instant>,
    pub approved: Option<Arc<Approved>>,
    pub metrics: String,
    pub digest: String,
    /// Why it has not managed to look since.
    pub trouble: Option<String>,
    /// Each alert template's name, and what is wrong with it.
    pub templates: Vec<(String, Option<String>)>,
}

impl AppState {
    pub fn new(home: StateDir, secrets: Secrets) -> Arc<Self> {
        Arc::new(Self {
            news: Mutex::default(),
            pushed: Notify::new(),
            home,
            secrets,
            deliveries: hooks::Deliveries::default(),
            view: watch::Sender::new(None),
            door: account::AuthState::default(),
            streams: Arc::new(Semaphore::new(streams::MOST)),
            turns: Mutex::default(),
        })
    }

    pub fn show_trouble(&self, trouble: String) {
        self.news.lock().trouble = Some(trouble);
        self.view.send_modify(|_| ());
    }

    pub fn show(&self, control: &ControlRepo, board: &Arc<Board>) {
        self.news.lock().trouble = None;
        self.view.send_replace(Some(Arc::new(View {
            board: board.clone(),
            shadow: control.shadow(),
        })));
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
    match site.news.lock().at.is_some_and(|at| at.elapsed() < STALE) {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the daemon cannot read its board; see its log\n",
        ),
    }
}
