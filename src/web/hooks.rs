//! The forge's webhook, and what it shares with Alertmanager's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use hmac::Mac;
use parking_lot::Mutex;

use super::AppState;
use crate::app::daemon_feed::Published;
use crate::base::{http, text};
use crate::gate::Approved;

/// A push of thousands of commits lists only the first few, and a thousand alerts are a quarter of this.
const MAX_BYTES: usize = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const REMEMBERED: usize = 4096;

pub type Reply = (StatusCode, String);

/// Digests of the last bodies.
#[derive(Default)]
pub struct Deliveries(Mutex<VecDeque<(String, Instant)>>);

impl Deliveries {
    pub fn refuse_replay(&self, body: &[u8], within: Duration) -> Result<(), Reply> {
        let (digest, mut seen) = (text::digest([body]), self.0.lock());
        if seen
            .iter()
            .any(|(known, at)| *known == digest && at.elapsed() < within)
        {
            return Err(reply(StatusCode::CONFLICT, "it has been delivered before"));
        }
        seen.truncate(REMEMBERED - 1);
        seen.push_front((digest, Instant::now()));
        Ok(())
    }
}

/// Nothing in the body is believed. All that a delivery can do is bring the next fetch forward.
pub async fn pushed(State(site): State<Arc<AppState>>, request: Request) -> Result<Reply, Reply> {
    let secret = approved(&site)?
        .config
        .remote
        .webhook_secret
        .as_ref()
        .and_then(|name| site.secrets.get(name));
    let secret = secret.ok_or_else(|| {
        reply(
            StatusCode::NOT_FOUND,
            "the config has no `remote.webhook_secret`, or that secret is not set",
        )
    })?;
    let offered = [
        "x-hub-signature-256",
        "x-forgejo-signature",
        "x-gitea-signature",
    ]
    .iter()
    .find_map(|name| request.headers().get(*name));
    let signature = offered
        .and_then(|value| hex::decode(value.to_str().ok()?.trim_start_matches("sha256=")).ok());
    let signature = signature.ok_or_else(|| reply(StatusCode::UNAUTHORIZED, "it is not signed"))?;
    let body = body(request).await?;
    http::mac(secret.expose(), &body)
        .verify_slice(&signature)
        .map_err(|_| reply(StatusCode::UNAUTHORIZED, "its signature does not match"))?;
    if serde_json::from_slice::<std::collections::HashMap<String, serde::de::IgnoredAny>>(&body)
        .is_err()
    {
        return Err(reply(
            StatusCode::BAD_REQUEST,
            "it is not a JSON object; set the webhook's content type to application/json",
        ));
    }
    site.deliveries.refuse_replay(&body, Duration::MAX)?;
    site.feed.request_fetch();
    Ok(reply(StatusCode::ACCEPTED, "fetching"))
}

pub fn approved(site: &AppState) -> Result<Arc<Approved>, Reply> {
    Ok(published(site)?.board.trunk.approved.clone())
}

pub fn published(site: &AppState) -> Result<Arc<Published>, Reply> {
    site.feed
        .latest()
        .ok_or_else(|| reply(StatusCode::SERVICE_UNAVAILABLE, "the daemon is starting"))
}

pub async fn body(request: Request) -> Result<Bytes, Reply> {
    match tokio::time::timeout(
        TIMEOUT,
        axum::body::to_bytes(request.into_body(), MAX_BYTES),
    )
    .await
    {
        Ok(body) => body.map_err(|_| reply(StatusCode::PAYLOAD_TOO_LARGE, "it is over 4 MiB")),
        Err(_) => Err(reply(StatusCode::REQUEST_TIMEOUT, "it came too slowly")),
    }
}

pub fn reply(status: StatusCode, words: &str) -> Reply {
    (status, format!("{}\n", text::line(words)))
}
