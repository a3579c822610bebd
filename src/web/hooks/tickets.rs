//! A help desk's webhook.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Path, Request, State};
use axum::response::Response;
use parking_lot::Mutex;

use super::{Acknowledgement, read_body, respond, wait_for_board};
use crate::app::daemon_feed::Published;
use crate::app::tickets::queue::{DeskQueue, MAX_QUEUED};
use crate::app::tickets::{Incoming, Intake, Template};
use crate::base::clock;
use crate::base::problem::{ErrorKind, refuse};
use crate::git::ledger;
use crate::integrations::tickets::desk;
use crate::model::names::Name;
use crate::web::AppState;

/// Tickets are queued one at a time, so that two copies of one cannot both pass for new.
static QUEUEING: Mutex<()> = Mutex::new(());

pub async fn receive(
    State(state): State<Arc<AppState>>,
    Path(desk): Path<String>,
    request: Request,
) -> Response {
    respond(receive_for_desk(state, &desk, request).await)
}

async fn receive_for_desk(
    state: Arc<AppState>,
    name: &str,
    request: Request,
) -> Result<Acknowledgement> {
    let published = wait_for_board(&state).await?;
    let config = &published.board.trunk.approved.config;
    let found = config.desks.get_key_value(name);
    let secret = found.and_then(|(_, desk)| state.secrets.get(&desk.value.secret));
    let Some(((name, settings), secret)) = found.zip(secret) else {
        refuse!(
            NotFound,
            "the config has no such desk, or its secret is not set"
        );
    };
    let header = &settings.value.header;
    let signature = request.headers().get(header.as_str());
    let Some(signature) = signature.and_then(|value| value.to_str().ok().map(String::from)) else {
        refuse!(Unauthenticated, "it has no signature in {header}");
    };
    let body = read_body(request).await?;
    if !desk::is_signed(&body, &signature, &secret) {
        refuse!(Unauthenticated, "its signature does not match");
    }
    let incoming = desk::parse(name, &settings.value, &body)?;

    let name = name.clone();
    let queueing = tokio::task::spawn_blocking(move || queue(&state, &published, &name, incoming));
    // A sender tries again only if the status says that the fault is ours.
    queueing
        .await?
        .map_err(|error| match ErrorKind::of(&error) {
            ErrorKind::Internal => ErrorKind::Unavailable.wrap(error),
            _ => error,
        })
}

fn queue(
    state: &AppState,
    published: &Published,
    desk: &Name,
    mut incoming: Incoming,
) -> Result<Acknowledgement> {
    let _turn = QUEUEING.lock();
    let control = published.repo.open()?;
    let repo = &control.repo;
    let approved = &published.board.trunk.approved;
    let database = control.database.as_ref();
    let queue = DeskQueue::of(database.context("the daemon has no database")?, desk);
    // A ticket leaves the queue only once the ledger has it, so the queue is asked first.
    if queue.has(&incoming.origin)? || ledger::taken_ticket(repo, &incoming.origin)?.is_some() {
        return Ok(Acknowledgement::NothingToDo("this ticket is taken already"));
    }
    let template = Template::of_desk(repo, approved, desk)?;
    if queue.count()? >= MAX_QUEUED {
        refuse!(
            RateLimited,
            "{MAX_QUEUED} tickets are waiting, so this one is not taken; send it again later"
        );
    }
    incoming.project = template.project;
    incoming.template = Some(template.text);
    let intake = Intake {
        repo,
        config: &approved.config,
        mask: &state.secrets.mask(&approved.config),
        now: clock::now(),
    };
    queue.add(&intake.take(incoming)?)?;
    state.state_dir.wake_daemon()?;
    Ok(Acknowledgement::Accepted("the ticket is taken"))
}
