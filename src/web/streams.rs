//! Server-sent events. Each stream reads a file or the latest board for itself, so a slow one holds up nobody.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::AppState;
use super::call::RequestContext;
use super::route::{Answer, Nothing, Outcome, Refused};
use crate::app::board::{Board, Execution};
use crate::app::daemon_feed::Published;
use crate::app::watch::LogWatch;
use crate::base::{clock, text};
use crate::model::names::Name;
use crate::model::progress::Stage;
use crate::model::records::Run;
use crate::store::access::CredentialKind;
use crate::store::log::{Entry, Reader};

pub const MOST: usize = 256;
/// A stream starts this far from the end of its log.
const TAIL: u64 = 256 << 10;
const MAX_ENTRY: usize = 20_000;
const RECHECK: Duration = Duration::from_secs(5);

pub struct Events(Response);

/// Something that has a log.
pub trait Logged: Send + Sync + 'static {
    fn path(&mut self, call: &RequestContext) -> Outcome<PathBuf>;
    fn is_growing(&self, site: &AppState, board: &Board) -> bool;
}

#[derive(Deserialize, JsonSchema)]
pub struct OfRun {
    id: String,
    /// From 1. Default: the latest.
    run: Option<NonZeroUsize>,
    /// Of a second opinion.
    #[serde(default)]
    opinion: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfExecution {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfChat {
    session: Name,
    /// The number of the `accepted` entry.
    entry: usize,
}

/// A stream lasts only as long as the pass that opened it.
struct Ticket {
    site: Arc<AppState>,
    pass: Option<(CredentialKind, String)>,
    checked: Instant,
    _place: OwnedSemaphorePermit,
}

/// What ends a stream's wait: its log has grown, or a new board may say that it is complete.
struct LogChanges {
    log: LogWatch,
    boards: watch::Receiver<Option<Arc<Published>>>,
}

impl LogChanges {
    async fn next(&mut self) {
        tokio::select! {
            () = self.log.changed() => {}
            Ok(()) = self.boards.changed() => {}
        }
    }
}

pub fn changes(call: &RequestContext, _: Nothing) -> Outcome<Events> {
    let mut views = call.site.feed.subscribe();
    views.mark_changed();
    let events = stream::unfold(
        (Ticket::new(call)?, views),
        async |(mut ticket, mut views)| {
            views.changed().await.ok().filter(|()| ticket.is_good())?;
            Some((Event::default().event("change").data("{}"), (ticket, views)))
        },
    );
    Ok(Events::of(events))
}

pub fn log<T: Logged>(call: &RequestContext, mut subject: T) -> Outcome<Events> {
    let path = subject.path(call)?;
    let offset = path
        .metadata()
        .map_or(0, |file| file.len().saturating_sub(TAIL));
    let changes = LogChanges {
        log: call.site.logs.follow(&path),
        boards: call.site.feed.subscribe(),
    };
    let mut reader = Reader::new(path);
    reader.offset = offset;
    let entries = stream::unfold(
        Some((Ticket::new(call)?, reader, subject, changes)),
        async |state| {
            let (mut ticket, mut reader, subject, mut changes) = state?;
            while ticket.is_good() {
                // This comes before the read, so that nothing which was written before the end is missed.
                let latest = ticket.site.feed.latest()?;
                let is_growing = subject.is_growing(&ticket.site, &latest.board);
                match reader.next().ok()? {
                    Some(entry) => {
                        let entry = Entry {
                            text: text::output(&text::clipped(&entry.text, MAX_ENTRY)),
                            ..entry
                        };
                        return Some((
                            Event::default().data(serde_json::to_string(&entry).ok()?),
                            Some((ticket, reader, subject, changes)),
                        ));
                    }
                    None if !is_growing => {
                        return Some((Event::default().event("end").data("{}"), None));
                    }
                    None => changes.next().await,
                }
            }
            None
        },
    );
    let start = Event::default()
        .event("start")
        .data(serde_json::json!({"skipped_bytes": offset}).to_string());
    Ok(Events::of(futures_util::StreamExt::chain(
        stream::iter([start]),
        entries,
    )))
}

impl OfRun {
    fn find<'a>(&self, board: &'a Board) -> Option<&'a Run> {
        let task = board.get(&self.id).ok()??;
        let record = task.facts.record.as_ref()?;
        let runs = if self.opinion {
            &record.opinions
        } else {
            &record.runs
        };
        self.run
            .map_or(runs.last(), |number| runs.get(number.get() - 1))
    }
}

impl Logged for OfRun {
    fn path(&mut self, call: &RequestContext) -> Outcome<PathBuf> {
        let id = &call.card(&self.id)?.facts.id;
        self.id = id.to_string();
        let run = self.find(&call.board).ok_or_else(|| {
            Refused::new(
                404,
                format!("{id} has no such run"),
                "its history lists them",
            )
        })?;
        self.run = NonZeroUsize::new(run.number);
        Ok(call.control.log_of(id, run))
    }

    fn is_growing(&self, _: &AppState, board: &Board) -> bool {
        self.find(board).is_some_and(|run| run.end.is_none())
    }
}

impl Logged for OfExecution {
    fn path(&mut self, call: &RequestContext) -> Outcome<PathBuf> {
        let found = execution(&call.board, &self.id)?;
        Ok(call
            .control
            .home
            .execution_log(found.approval.commit, &found.entry.line))
    }

    fn is_growing(&self, _: &AppState, board: &Board) -> bool {
        execution(board, &self.id)
            .is_ok_and(|found| matches!(found.progress.state, Stage::Pending | Stage::Running))
    }
}

impl Logged for OfChat {
    fn path(&mut self, call: &RequestContext) -> Outcome<PathBuf> {
        Ok(call.control.home.chat_log(&self.session, self.entry))
    }

    fn is_growing(&self, site: &AppState, _: &Board) -> bool {
        site.home.chat_is_busy(&self.session)
    }
}

pub fn execution<'a>(board: &'a Board, id: &str) -> Outcome<&'a Execution> {
    let found = board.executions.iter().rfind(|execution| {
        id.starts_with(&execution.approval.commit.short()) && execution.id() == id
    });
    found.ok_or_else(|| Refused::new(404, "there is no such execution", "the status lists them"))
}

impl Ticket {
    fn new(call: &RequestContext) -> Outcome<Self> {
        let place = call.site.streams.clone().try_acquire_owned();
        let place = place
            .map_err(|_| Refused::new(429, format!("{MOST} streams are open"), "close some"))?;
        Ok(Self {
            site: call.site.clone(),
            pass: call.pass.clone(),
            checked: Instant::now(),
            _place: place,
        })
    }

    fn is_good(&mut self) -> bool {
        if self.checked.elapsed() < RECHECK {
            return true;
        }
        self.checked = Instant::now();
        let holder = |(kind, secret): &(CredentialKind, String)| {
            self.site
                .home
                .create_database()
                .ok()?
                .authenticate(*kind, secret, clock::now())
                .ok()?
        };
        self.pass.as_ref().and_then(holder).is_some()
    }
}

impl Events {
    fn of(events: impl futures_util::Stream<Item = Event> + Send + 'static) -> Self {
        let events = futures_util::StreamExt::map(events, Ok::<_, Infallible>);
        // The header stops nginx from holding events back.
        Self(
            (
                [("x-accel-buffering", "no")],
                Sse::new(events).keep_alive(KeepAlive::default()),
            )
                .into_response(),
        )
    }
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Answer for Events {
    const MEDIA: &str = "text/event-stream";
}
