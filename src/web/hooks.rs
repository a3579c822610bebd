//! The forge's webhook, and what it shares with Alertmanager's. Both answer with a line of text.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use hmac::Mac;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::AppState;
use super::error::{ErrorBody, status_of};
use crate::app::daemon_feed::Published;
use crate::base::problem::refuse;
use crate::base::{http, text};

/// A push of thousands of commits lists only the first few, and a thousand alerts take a quarter of
/// this.
const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REMEMBERED_DELIVERIES: usize = 4096;
const SIGNATURE_HEADERS: [&str; 3] = [
    "x-hub-signature-256",
    "x-forgejo-signature",
    "x-gitea-signature",
];

/// The answer to a delivery that is not refused.
pub enum Acknowledgement {
    /// The daemon will act on it.
    Accepted(&'static str),
    NothingToDo(&'static str),
}

/// The latest deliveries, newest first.
#[derive(Default)]
pub struct Deliveries(Mutex<VecDeque<Delivery>>);

struct Delivery {
    body_digest: String,
    at: Instant,
}

impl Deliveries {
    /// Records a delivery, unless the same body was delivered within that time.
    pub fn refuse_replay(&self, body: &[u8], within: Duration) -> Result<()> {
        let body_digest = text::digest([body]);
        let mut deliveries = self.0.lock();
        let is_replay = deliveries
            .iter()
            .any(|earlier| earlier.body_digest == body_digest && earlier.at.elapsed() < within);
        if is_replay {
            refuse!(Conflict, "it has been delivered before");
        }
        deliveries.truncate(MAX_REMEMBERED_DELIVERIES - 1);
        deliveries.push_front(Delivery {
            body_digest,
            at: Instant::now(),
        });
        Ok(())
    }
}

pub async fn pushed(State(state): State<Arc<AppState>>, request: Request) -> Response {
    respond(receive_push(&state, request).await)
}

/// Nothing in the body is believed. All that a delivery can do is bring the next fetch forward.
async fn receive_push(state: &AppState, request: Request) -> Result<Acknowledgement> {
    let published = published(state)?;
    let secret_name = &published.board.trunk.approved.config.remote.webhook_secret;
    let Some(secret) = secret_name
        .as_ref()
        .and_then(|name| state.secrets.get(name))
    else {
        refuse!(
            NotFound,
            "the config has no `remote.webhook_secret`, or that secret is not set"
        );
    };
    let Some(signature) = signature(request.headers()) else {
        refuse!(Unauthenticated, "it is not signed");
    };
    let body = read_body(request).await?;
    if http::mac(secret.expose(), &body)
        .verify_slice(&signature)
        .is_err()
    {
        refuse!(Unauthenticated, "its signature does not match");
    }
    if serde_json::from_slice::<HashMap<String, IgnoredAny>>(&body).is_err() {
        refuse!(
            Malformed,
            "it is not a JSON object; set the webhook's content type to application/json"
        );
    }
    state.deliveries.refuse_replay(&body, Duration::MAX)?;
    state.feed.request_fetch();
    Ok(Acknowledgement::Accepted("fetching"))
}

fn signature(headers: &HeaderMap) -> Option<Vec<u8>> {
    let header = SIGNATURE_HEADERS
        .iter()
        .find_map(|name| headers.get(*name))?;
    hex::decode(header.to_str().ok()?.trim_start_matches("sha256=")).ok()
}

pub fn published(state: &AppState) -> Result<Arc<Published>> {
    match state.feed.latest() {
        Some(published) => Ok(published),
        None => refuse!(Unavailable, "the daemon is starting"),
    }
}

pub async fn read_body(request: Request) -> Result<Bytes> {
    let reading = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES);
    match timeout(BODY_TIMEOUT, reading).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(_)) => refuse!(TooLarge, "it is over 4 MiB"),
        Err(_) => refuse!(TooSlow, "it came too slowly"),
    }
}

pub fn respond(outcome: Result<Acknowledgement>) -> Response {
    let (status, line) = match outcome {
        Ok(Acknowledgement::Accepted(line)) => (StatusCode::ACCEPTED, line.to_owned()),
        Ok(Acknowledgement::NothingToDo(line)) => (StatusCode::OK, line.to_owned()),
        Err(error) => (status_of(&error), ErrorBody::of(&error).error),
    };
    (status, format!("{line}\n")).into_response()
}
