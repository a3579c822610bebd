//! Sends a log as events: `start`, then each entry as it is written, and at last `end`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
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

/// A stream starts this far from the end of its log,
const TAIL_BYTES: u64 = 256 << 10;
/// or further back if that holds fewer entries than this,
const MIN_TAIL_ENTRIES: usize = 50;
/// but never further than this.
const MAX_TAIL_BYTES: u64 = 8 << 20;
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
        let offset = start_of_tail(&log.path).unwrap_or(0);
        let watch = state.logs.follow(&log.path);
        let mut reader = Reader::new(log.path);
        reader.offset = offset;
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

fn start_of_tail(path: &Path) -> io::Result<u64> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let earliest = size.saturating_sub(MAX_TAIL_BYTES);
    let mut end = vec![0; (size - earliest) as usize];
    file.read_exact_at(&mut end, earliest)?;
    let entries = end.split_inclusive(|byte| *byte == b'\n').rev();
    let last_entries: usize = entries.take(MIN_TAIL_ENTRIES).map(<[u8]>::len).sum();
    Ok(size.saturating_sub(TAIL_BYTES.max(last_entries as u64)))
}

fn entry_event(mut entry: Entry) -> Result<Event> {
    // A progress bar redraws its line. Each state becomes a line, so that none can hide another.
    let lines = entry.text.replace("\r\n", "\n").replace('\r', "\n");
    entry.text = text::output(&text::clipped(
        lines.trim_start_matches('\n'),
        MAX_ENTRY_CHARS,
    ));
    Ok(Event::default().data(serde_json::to_string(&entry)?))
}
