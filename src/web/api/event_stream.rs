//! Server-sent events. Each stream has a task of its own, so a slow reader holds up nobody else.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::names::Name;
use crate::store::StateDir;
use crate::web::auth::Credential;
use crate::web::context::RequestContext;
use crate::web::response::DocumentedResponse;

const MAX_STREAMS: usize = 256;
const MAX_UNSENT_EVENTS: usize = 16;
const CREDENTIAL_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Limits how many streams are open at once.
pub struct StreamSlots(Arc<Semaphore>);

impl Default for StreamSlots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_STREAMS)))
    }
}

impl StreamSlots {
    fn take(&self) -> Result<OwnedSemaphorePermit> {
        match self.0.clone().try_acquire_owned() {
            Ok(slot) => Ok(slot),
            Err(_) => refuse!(RateLimited, "{MAX_STREAMS} streams are open", "close some"),
        }
    }
}

/// The response. It keeps its slot until the reader has had every event, or has gone.
pub struct EventStream {
    events: mpsc::Receiver<Event>,
    _slot: OwnedSemaphorePermit,
}

impl EventStream {
    /// Runs `produce` in the background. The stream ends when that returns, with an error or not.
    pub fn spawn<F>(
        context: &RequestContext,
        produce: impl FnOnce(EventSender) -> F,
    ) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let slot = context.state.stream_slots.take()?;
        let credential = context.caller.credential.clone();
        let (sender, events) = mpsc::channel(MAX_UNSENT_EVENTS);
        let producing = produce(EventSender {
            events: sender.clone(),
            state_dir: context.state.state_dir.clone(),
            credential: credential.context("a stream needs a credential")?,
            checked_at: Instant::now(),
            client: context.caller.client().cloned(),
        });
        tokio::spawn(async move {
            tokio::select! {
                _ = producing => {}
                () = sender.closed() => {}
            }
        });
        Ok(Self {
            events,
            _slot: slot,
        })
    }
}

impl IntoResponse for EventStream {
    fn into_response(self) -> Response {
        let events = stream::unfold(self, async |mut stream: Self| {
            let event = stream.events.recv().await?;
            Some((event, stream))
        });
        let body = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
        // The header stops nginx from holding events back.
        ([("x-accel-buffering", "no")], body).into_response()
    }
}

impl DocumentedResponse for EventStream {
    const MEDIA_TYPE: &str = "text/event-stream";
}

pub struct EventSender {
    events: mpsc::Sender<Event>,
    state_dir: StateDir,
    credential: Credential,
    checked_at: Instant,
    /// The limit that the reader had when the stream was opened.
    client: Option<Name>,
}

impl EventSender {
    /// Waits while the reader is behind. It fails if the reader has gone, or has lost its access.
    pub async fn send(&mut self, event: Event) -> Result<()> {
        self.check_credential().await?;
        Ok(self.events.send(event).await?)
    }

    /// Sends an event that has only a name.
    pub async fn signal(&mut self, name: &str) -> Result<()> {
        self.send(Event::default().event(name).data("{}")).await
    }

    /// A stream lasts only as long as the credential that opened it, and under the same limit.
    pub async fn check_credential(&mut self) -> Result<()> {
        if self.checked_at.elapsed() < CREDENTIAL_CHECK_INTERVAL {
            return Ok(());
        }
        self.checked_at = Instant::now();
        let credential = self.credential.clone();
        let owner = self
            .state_dir
            .with_database(move |database| credential.owner(database, clock::now()));
        if owner
            .await?
            .is_none_or(|member| member.client != self.client)
        {
            refuse!(Unauthenticated, "the credential is no longer valid");
        }
        Ok(())
    }
}
