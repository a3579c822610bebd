//! Sends a log as events: `start`, then each entry as it is written, and at last `end`.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::response::sse::Event;
use serde_json::json;
use tokio::task::spawn_blocking;

use super::sources::{FoundLog, LogWriter};
use crate::app::watch::LogWatch;
use crate::base::text;
use crate::store::log::{Entry, Reader};
use crate::web::AppState;
use crate::web::api::event_stream::EventSender;

/// A stream starts this far from the end of its log.
const TAIL_BYTES: u64 = 256 << 10;
/// About this much is read at a time, and is kept in memory until the client takes it.
const BATCH_BYTES: u64 = 64 << 10;
const MAX_ENTRY_CHARS: usize = 20_000;

pub struct LogFollower {
    state: Arc<AppState>,
    writer: LogWriter,
    reader: Reader,
    watch: LogWatch,
}

struct Batch {
    events: Vec<Event>,
    next: NextStep,
}

enum NextStep {
    ReadMore,
    WaitForMore,
    End,
}

impl LogFollower {
    pub fn new(state: Arc<AppState>, log: FoundLog) -> Self {
        let size = log.path.metadata().map_or(0, |file| file.len());
        let watch = state.logs.follow(&log.path);
        let mut reader = Reader::new(log.path);
        reader.offset = size.saturating_sub(TAIL_BYTES);
        Self {
            state,
            writer: log.writer,
            reader,
            watch,
        }
    }

    pub async fn send_to(mut self, mut sender: EventSender) -> Result<()> {
        let mut boards = self.state.feed.subscribe();
        let start = json!({"skipped_bytes": self.reader.offset});
        let start = Event::default().event("start").data(start.to_string());
        sender.send(start).await?;
        loop {
            let batch;
            (self, batch) = self.read_on_blocking_thread().await?;
            for event in batch.events {
                sender.send(event).await?;
            }
            match batch.next {
                NextStep::ReadMore => {}
                NextStep::End => return sender.signal("end").await,
                NextStep::WaitForMore => {
                    // A new board may say that the log is complete.
                    tokio::select! {
                        () = self.watch.changed() => {}
                        Ok(()) = boards.changed() => {}
                    }
                    sender.check_credential().await?;
                }
            }
        }
    }

    async fn read_on_blocking_thread(mut self) -> Result<(Self, Batch)> {
        let reading = spawn_blocking(move || {
            let batch = self.read_batch()?;
            Ok((self, batch))
        });
        reading.await?
    }

    fn read_batch(&mut self) -> Result<Batch> {
        // This is asked before the read, so that the last entries before the end are not missed.
        let latest = self.state.feed.latest().context("there is no board")?;
        let may_grow = self.writer.is_active(&latest.board, &self.state.state_dir);

        let end_of_batch = self.reader.offset + BATCH_BYTES;
        let mut events = Vec::new();
        let next = loop {
            if self.reader.offset >= end_of_batch {
                break NextStep::ReadMore;
            }
            match self.reader.next()? {
                Some(entry) => events.push(entry_event(entry)?),
                None if may_grow => break NextStep::WaitForMore,
                None => break NextStep::End,
            }
        };
        Ok(Batch { events, next })
    }
}

fn entry_event(mut entry: Entry) -> Result<Event> {
    entry.text = text::output(&text::clipped(&entry.text, MAX_ENTRY_CHARS));
    Ok(Event::default().data(serde_json::to_string(&entry)?))
}
