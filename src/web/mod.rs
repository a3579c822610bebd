//! The daemon's HTTP server: the console, the API, its health, its metrics and two webhooks.
//!
//! [`routes`] lists every endpoint. A request goes through [`dispatch`], which checks who sent it,
//! parses its input, and runs its handler on a blocking thread. Handlers are therefore ordinary
//! functions, and may read git and the database.

mod api;
mod apps;
mod auth;
mod combinations;
mod context;
mod dispatch;
mod endpoint;
mod error;
mod health;
mod hooks;
mod input;
mod metrics;
mod openapi;
mod pages;
mod response;
mod routes;
mod state;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

pub use self::pages::client_report::render as render_client_report;
pub use self::state::AppState;
use crate::base::problem::ErrorKind;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    manifest-src 'self'; frame-ancestors 'none'";

/// Every response gets these, unless its handler has set the same header.
const DEFAULT_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn serve(listener: TcpListener, state: Arc<AppState>) {
    let listener = listener.tap_io(|socket| {
        // This sends a log's line as soon as it is written. If it fails, lines only come later.
        let _ = socket.set_nodelay(true);
    });
    let service = router(state).into_make_service_with_connect_info::<SocketAddr>();
    // axum retries when it cannot accept a connection, so this never returns.
    let _ = axum::serve(listener, service).await;
}

fn router(state: Arc<AppState>) -> Router {
    let mut router = Router::new();
    for endpoint in routes::all() {
        router = router.route(endpoint.path, endpoint.into_service());
    }
    router
        .method_not_allowed_fallback(method_not_allowed)
        .fallback(routes::not_found().into_service())
        .layer(axum::middleware::map_response(add_default_headers))
        // An app's requests and replies pass none of the console's own layers.
        .layer(axum::middleware::from_fn_with_state(
            state.clone(),
            apps::route,
        ))
        .with_state(state)
}

async fn add_default_headers(mut response: Response) -> Response {
    for (name, value) in DEFAULT_HEADERS {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn method_not_allowed() -> Response {
    error::json_response(&ErrorKind::Unsupported.error(
        "this route does not take that method",
        "/api/v1/openapi.json lists them",
    ))
}
