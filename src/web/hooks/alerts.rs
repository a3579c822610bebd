//! Alertmanager's webhook.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, header};
use axum::response::Response;

use super::{Acknowledgement, read_body, respond, wait_for_board};
use crate::base::problem::{ErrorKind, refuse};
use crate::base::{clock, text};
use crate::integrations::alertmanager::{Notification, Receipt, Receiver};
use crate::model::names::slug;
use crate::store::secrets::Secret;
use crate::web::AppState;

/// Alertmanager repeats a notification word for word, but never as soon as this.
const REPLAY_WINDOW: Duration = Duration::from_secs(30);

pub async fn receive(
    State(state): State<Arc<AppState>>,
    Path(template): Path<String>,
    request: Request,
) -> Response {
    respond(receive_for_template(&state, slug(&template), request).await)
}

async fn receive_for_template(
    state: &AppState,
    template: String,
    request: Request,
) -> Result<Acknowledgement> {
    let published = wait_for_board(state).await?;
    let config = &published.board.trunk.approved.config;
    let alerts = config.alerts.as_ref();
    let secret = alerts.and_then(|alerts| state.secrets.get(&alerts.secret));
    let Some((alerts, secret)) = alerts.zip(secret) else {
        refuse!(
            NotFound,
            "the config has no `alerts`, or its secret is not set"
        );
    };
    if !has_bearer_token(request.headers(), &secret) {
        refuse!(
            Unauthenticated,
            "it needs `alerts.secret` as its bearer token"
        );
    }
    let Some(template_error) = published.templates.get(&template) else {
        refuse!(
            NotFound,
            "the approved commit has no .agentlab/alerts/{template}.md"
        );
    };
    if let Some(error) = template_error {
        refuse!(Invalid, "{error}");
    }
    let body = read_body(request).await?;
    let notification = Notification::parse(&body)?;

    let mask = state.secrets.mask(config);
    let max_tasks_per_hour = alerts.per_hour;
    let state_dir = state.state_dir.clone();
    let receiving = state.state_dir.with_database(move |database| {
        let receiver = Receiver {
            database,
            template: &template,
            max_tasks_per_hour,
            mask: &mask,
            now: clock::now(),
        };
        let receipt = receiver.receive(&notification)?;
        state_dir.wake_daemon()?;
        Ok(receipt)
    });
    // Alertmanager sends it again only if the status says that the fault is ours.
    let receipt = receiving
        .await
        .map_err(|error| ErrorKind::Unavailable.wrap(error))?;
    let acknowledgement = acknowledge(receipt)?;
    state.deliveries.refuse_replay(&body, REPLAY_WINDOW)?;
    Ok(acknowledgement)
}

fn has_bearer_token(headers: &HeaderMap, secret: &Secret) -> bool {
    let header = headers.get(header::AUTHORIZATION);
    let Some(token) = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")) else {
        return false;
    };
    // Digests are compared, so that the time it takes tells nothing of the secret.
    text::digest([token.trim()]) == text::digest([secret.expose().trim()])
}

fn acknowledge(receipt: Receipt) -> Result<Acknowledgement> {
    match receipt {
        Receipt::TaskRequested => Ok(Acknowledgement::Accepted("a task is on its way")),
        Receipt::ResolutionNoted => Ok(Acknowledgement::Accepted("noted")),
        Receipt::AlreadyHasTask => Ok(Acknowledgement::NothingToDo("this group has its task")),
        Receipt::NoTask => Ok(Acknowledgement::NothingToDo("no task is about this group")),
        Receipt::Empty => refuse!(Malformed, "it has no alert of its own status"),
        Receipt::FiredAgainSince => refuse!(Conflict, "the group has fired again since"),
        Receipt::ResolvedSince => refuse!(Conflict, "these alerts have resolved since"),
        Receipt::OverHourlyLimit => refuse!(RateLimited, "`alerts.per_hour` is reached"),
    }
}
