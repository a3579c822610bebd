//! Takes a request to its handler: checks the caller, reads the input, and reports any error.
//!
//! Git and the database are used only on blocking threads, because the runtime's few workers carry
//! the agents' model streams.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::auth::{Access, Caller, header_text};
use super::context::RequestContext;
use super::error::{json_response, status_of};
use super::input::RawInput;
use super::{AppState, pages};
use crate::app::daemon_feed::Published;
use crate::base::clock;
use crate::base::problem::{ErrorKind, refuse};

const MAX_JSON_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BOARD_TIMEOUT: Duration = Duration::from_secs(10);

/// A handler, wrapped so that the types of its input and its output no longer show.
pub type Handler = Arc<dyn Fn(&RequestContext, &RawInput) -> Result<Response> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ErrorFormat {
    Page,
    Json,
}

impl ErrorFormat {
    fn for_request(request: &Request, access: Access) -> Self {
        let is_for_programs =
            request.uri().path().starts_with("/api/") || access == Access::ViewerOrLoopback;
        if request.method() == Method::GET && !is_for_programs {
            Self::Page
        } else {
            Self::Json
        }
    }
}

pub async fn dispatch(
    state: Arc<AppState>,
    access: Access,
    handler: Handler,
    request: Request,
) -> Response {
    let format = ErrorFormat::for_request(&request, access);
    let (context, input) = match accept(state, access, request).await {
        Ok(accepted) => accepted,
        Err(error) => return error_response(&error, format, None),
    };
    let handling = spawn_blocking(move || match handler(&context, &input) {
        Ok(response) => response,
        Err(error) => error_response(&error, format, Some(&context)),
    });
    match handling.await {
        Ok(response) => response,
        Err(panic) => error_response(&ErrorKind::Internal.wrap(panic.into()), format, None),
    }
}

/// The body is read only once the caller is known to be allowed.
async fn accept(
    state: Arc<AppState>,
    access: Access,
    request: Request,
) -> Result<(RequestContext, RawInput)> {
    let (mut head, body) = request.into_parts();
    let published = wait_for_board(&state).await?;
    let mut input = RawInput::from_address(&mut head).await;
    let takes_json = head.method == Method::POST;
    let context = spawn_blocking(move || authorize(state, &published, access, &head)).await??;
    if takes_json {
        input.set_json(read_json_body(body).await?);
    } else {
        context.unread_body.set(body);
    }
    Ok((context, input))
}

/// This waits only while the daemon is starting.
pub async fn wait_for_board(state: &AppState) -> Result<Arc<Published>> {
    let mut boards = state.feed.subscribe();
    let _ = timeout(FIRST_BOARD_TIMEOUT, boards.wait_for(Option::is_some)).await;
    match state.feed.latest() {
        Some(published) => Ok(published),
        None => refuse!(
            Unavailable,
            "the daemon is standing by, or has not read its board yet",
            "see its log"
        ),
    }
}

fn authorize(
    state: Arc<AppState>,
    published: &Published,
    access: Access,
    head: &Parts,
) -> Result<RequestContext> {
    let control = published.repo.open()?;
    let mut board = published.board.clone();
    let now = clock::now();
    let caller = Caller::authorize(&control, &board.trunk.approved.config, access, head, now)?;
    if let Some(client) = caller.client() {
        board = Arc::new(board.for_client(client)?);
    }
    let content_length = header_text(head, header::CONTENT_LENGTH.as_str());
    Ok(RequestContext {
        state,
        board,
        control,
        now,
        caller,
        unread_body: Cell::default(),
        content_length: content_length.and_then(|length| length.parse().ok()),
    })
}

async fn read_json_body(body: Body) -> Result<Bytes> {
    match timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_JSON_BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => refuse!(
            TooLarge,
            "the request is over 1 MiB",
            "shorten it, or upload it to an agent's intake"
        ),
        Err(_) => refuse!(TooSlow, "the request came too slowly", "send it again"),
    }
}

/// With a `context`, a page reads the database, so that must be called on a blocking thread.
fn error_response(
    error: &anyhow::Error,
    format: ErrorFormat,
    context: Option<&RequestContext>,
) -> Response {
    if format == ErrorFormat::Json {
        return json_response(error);
    }
    let page = if ErrorKind::of(error) == ErrorKind::Unauthenticated {
        pages::sign_in::in_place_of_page()
    } else {
        pages::error::page(context, error)
    };
    (status_of(error), page).into_response()
}
