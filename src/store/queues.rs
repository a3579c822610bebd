//! Two queues that outlast a restart: the inbox of requests to commit, and the outbox of messages
//! to send.
//!
//! A request is open until it is committed or refused. Its key and outcome are then kept, so that
//! it is not taken twice.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::{Database, from_json};
use crate::model::names::Sha;

/// The kind of the notes that say why an open request is not committed yet.
const DELAY_NOTES: &str = "delayed request";

/// A request that is neither committed nor refused yet.
pub struct OpenRequest<T> {
    pub key: String,
    pub request: T,
    pub received_at: Timestamp,
    /// The commit that was last made for it.
    pub attempt: Option<Sha>,
    /// Why trunk did not take that commit.
    pub delay: Option<String>,
}

impl Database {
    /// Adds a request to the inbox. Returns `false` if one with this key was received before.
    pub fn receive(&self, key: &str, request: &impl Serialize, now: Timestamp) -> Result<bool> {
        let added = self.execute(
            "INSERT OR IGNORE INTO inbox (key, at, request) VALUES (?, ?, ?)",
            params![key, now.as_second(), serde_json::to_string(request)?],
        )?;
        Ok(added == 1)
    }

    /// As [`Self::receive`], but a request that is sent again while it is open is committed only
    /// once. Returns the key under which it is open.
    pub fn receive_unless_waiting(
        &self,
        key: &str,
        request: &impl Serialize,
        now: Timestamp,
    ) -> Result<String> {
        self.atomically(|| {
            let earlier_key: Option<String> = self.query_first(
                "SELECT key FROM inbox WHERE request IS NOT NULL AND request = ? ORDER BY at",
                [serde_json::to_string(request)?],
                |row| Ok(row.get(0)?),
            )?;
            let is_new = self.receive(key, request, now)?;
            if is_new && let Some(earlier_key) = earlier_key {
                self.close_request(key, &Err("the same request was waiting already".into()))?;
                return Ok(earlier_key);
            }
            Ok(key.to_owned())
        })
    }

    /// Whether a request with this key is open, or ever was.
    pub fn has_received(&self, key: &str) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM inbox WHERE key = ?)";
        Ok(self
            .connection()
            .query_row(query, [key], |row| row.get(0))?)
    }

    /// Returns the task's id, or why nothing was committed, or `None` while the request is open.
    pub fn outcome(&self, key: &str) -> Result<Option<Result<String, String>>> {
        let query = "SELECT outcome FROM inbox WHERE key = ? AND request IS NULL";
        self.query_first(query, [key], |row| from_json(row, 0))
    }

    /// Returns the keys that match a glob and were received since a time, oldest first.
    pub fn received(&self, pattern: &str, since: Timestamp) -> Result<Vec<String>> {
        self.query_all(
            "SELECT key FROM inbox WHERE key GLOB ? AND at >= ? ORDER BY rowid",
            params![pattern, since.as_second()],
            |row| Ok(row.get(0)?),
        )
    }

    /// Returns the open requests, oldest first.
    pub fn open_requests<T: DeserializeOwned>(&self) -> Result<Vec<OpenRequest<T>>> {
        let mut delays = self.notes(DELAY_NOTES)?;
        let query = "SELECT key, request, attempt, at FROM inbox WHERE request IS NOT NULL
                     ORDER BY at, rowid";
        self.query_all(query, [], |row| {
            let key: String = row.get(0)?;
            let attempt: Option<String> = row.get(2)?;
            Ok(OpenRequest {
                request: from_json(row, 1)?,
                attempt: attempt.and_then(|commit| commit.parse().ok()),
                received_at: Timestamp::from_second(row.get(3)?)?,
                delay: delays.remove(&key),
                key,
            })
        })
    }

    /// Returns why trunk has not taken an open request, if it has been tried.
    pub fn delay(&self, key: &str) -> Result<Option<String>> {
        self.find_note(DELAY_NOTES, key)
    }

    pub fn note_delay(&self, key: &str, cause: &str) -> Result<()> {
        self.note(DELAY_NOTES, key, &cause)
    }

    /// Records the commit that was made for a request. Call this before trunk moves, so that a
    /// crash cannot get the request committed twice.
    pub fn attempt_request(&self, key: &str, commit: Sha) -> Result<()> {
        let values = params![commit.to_string(), key];
        self.execute("UPDATE inbox SET attempt = ? WHERE key = ?", values)?;
        Ok(())
    }

    pub fn close_request(&self, key: &str, outcome: &Result<String, String>) -> Result<()> {
        self.forget(DELAY_NOTES, key)?;
        self.execute(
            "UPDATE inbox SET request = NULL, outcome = ? WHERE key = ?",
            params![serde_json::to_string(outcome)?, key],
        )?;
        Ok(())
    }

    pub fn add_to_outbox(
        &self,
        channel: &str,
        message: &impl Serialize,
        now: Timestamp,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO outbox (channel, at, message) VALUES (?, ?, ?)",
            params![channel, now.as_second(), serde_json::to_string(message)?],
        )?;
        Ok(())
    }

    /// Counts the unsent messages of each channel.
    pub fn backlog(&self) -> Result<BTreeMap<String, u32>> {
        let query = "SELECT channel, count(*) FROM outbox GROUP BY channel";
        self.query_all(query, [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Returns a channel's unsent messages with their ids, oldest first.
    pub fn unsent<T: DeserializeOwned>(&self, channel: &str) -> Result<Vec<(i64, T)>> {
        let query = "SELECT id, message FROM outbox WHERE channel = ? ORDER BY id";
        self.query_all(query, [channel], |row| {
            Ok((row.get(0)?, from_json(row, 1)?))
        })
    }

    pub fn mark_sent(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = ?", [id])?;
        Ok(())
    }

    /// Deletes the messages that were queued before a time, and returns how many there were.
    pub fn drop_unsent(&self, before: Timestamp) -> Result<usize> {
        self.execute("DELETE FROM outbox WHERE at < ?", [before.as_second()])
    }
}
