//! The forge's webhook, which says that something was pushed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::Response;
use hmac::Mac;
use serde::de::IgnoredAny;

use super::{Acknowledgement, read_body, respond, wait_for_board};
use crate::base::http;
use crate::base::problem::refuse;
use crate::web::AppState;

const SIGNATURE_HEADERS: [&str; 3] = [
    "x-hub-signature-256",
    "x-forgejo-signature",
    "x-gitea-signature",
];

pub async fn receive(State(state): State<Arc<AppState>>, request: Request) -> Response {
    respond(receive_push(&state, request).await)
}

/// Nothing in the body is believed. All that a delivery can do is bring the next fetch forward.
async fn receive_push(state: &AppState, request: Request) -> Result<Acknowledgement> {
    let published = wait_for_board(state).await?;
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
