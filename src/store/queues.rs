//! What must outlast a restart on its way in or out: requests to relay, messages to send, and notes on both.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Database;
use crate::documents::names::Sha;

impl Database {
    /// `false`: one with this key has been received before.
    pub fn receive(&self, key: &str, request: &impl Serialize, now: Timestamp) -> Result<bool> {
        let values = params![key, now.as_second(), serde_json::to_string(request)?];
        Ok(self.0.execute("INSERT OR IGNORE INTO inbox (key, at, request) VALUES (?, ?, ?)", values)? == 1)
    }

    /// `None`: it was never received.
    pub fn is_relayed(&self, key: &str) -> Result<Option<bool>> {
        Ok(self
            .0
            .query_row("SELECT request IS NULL FROM inbox WHERE key = ?", [key], |row| row.get(0))
            .optional()?)
    }

    /// The task's id, or why nothing was committed. `None`: it is still open.
    pub fn outcome(&self, key: &str) -> Result<Option<Result<String, String>>> {
        let mut query =
            self.0.prepare_cached("SELECT outcome FROM inbox WHERE key = ? AND request IS NULL")?;
        let outcome: Option<String> = query.query_row([key], |row| row.get(0)).optional()?;
        Ok(outcome.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// The keys that match a glob and were received since then, oldest first.
    pub fn received(&self, pattern: &str, since: Timestamp) -> Result<Vec<String>> {
        let mut query =
            self.0.prepare_cached("SELECT key FROM inbox WHERE key GLOB ? AND at >= ? ORDER BY rowid")?;
        Ok(query
            .query_map(params![pattern, since.as_second()], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// The oldest that is open, with its key and the commit that was last made for it.
    pub fn next_request<T: DeserializeOwned>(&self) -> Result<Option<(String, T, Option<Sha>)>> {
        let mut query = self.0.prepare_cached(
            "SELECT key, request, attempt FROM inbox WHERE request IS NOT NULL ORDER BY at, rowid",
        )?;
        let row = query.query_row([], |row| <(String, String, Option<String>)>::try_from(row)).optional()?;
        let Some((key, request, attempt)) = row else { return Ok(None) };
        Ok(Some((key, serde_json::from_str(&request)?, attempt.and_then(|commit| commit.parse().ok()))))
    }

    /// On disk before trunk moves, so that no request is committed twice.
    pub fn attempt_request(&self, key: &str, commit: Sha) -> Result<()> {
        Ok(self
            .0
            .execute("UPDATE inbox SET attempt = ? WHERE key = ?", [&commit.to_string(), key])
            .map(drop)?)
    }

    pub fn close_request(&self, key: &str, outcome: &Result<String, String>) -> Result<()> {
        let values = [&serde_json::to_string(outcome)?, key];
        Ok(self.0.execute("UPDATE inbox SET request = NULL, outcome = ? WHERE key = ?", values).map(drop)?)
    }

    pub fn post(&self, channel: &str, message: &impl Serialize, now: Timestamp) -> Result<()> {
        let values = params![channel, now.as_second(), serde_json::to_string(message)?];
        Ok(self.0.execute("INSERT INTO outbox (channel, at, message) VALUES (?, ?, ?)", values).map(drop)?)
    }

    /// How many wait for each channel.
    pub fn backlog(&self) -> Result<BTreeMap<String, u32>> {
        let mut query = self.0.prepare_cached("SELECT channel, count(*) FROM outbox GROUP BY channel")?;
        Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// Oldest first.
    pub fn unsent<T: DeserializeOwned>(&self, channel: &str) -> Result<Vec<(i64, T)>> {
        let mut query = self.0.prepare("SELECT id, message FROM outbox WHERE channel = ? ORDER BY id")?;
        let rows = query.query_map([channel], |row| <(i64, String)>::try_from(row))?;
        rows.map(|row| row.map(|(id, message)| Ok((id, serde_json::from_str(&message)?)))?).collect()
    }

    pub fn mark_sent(&self, id: i64) -> Result<()> {
        Ok(self.0.execute("DELETE FROM outbox WHERE id = ?", [id]).map(drop)?)
    }

    /// Returns how many there were.
    pub fn drop_unsent(&self, before: Timestamp) -> Result<usize> {
        Ok(self.0.execute("DELETE FROM outbox WHERE at < ?", [before.as_second()])?)
    }

    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>> {
        let mut query = self.0.prepare_cached("SELECT key, value FROM notes WHERE kind = ?")?;
        let rows = query.query_map([kind], |row| <(String, String)>::try_from(row))?;
        rows.map(|row| row.map(|(key, value)| Ok((key, serde_json::from_str(&value)?)))?).collect()
    }

    pub fn note(&self, kind: &str, key: &str, value: &impl Serialize) -> Result<()> {
        Ok(self
            .0
            .execute("REPLACE INTO notes VALUES (?, ?, ?)", [kind, key, &serde_json::to_string(value)?])
            .map(drop)?)
    }

    pub fn forget(&self, kind: &str, key: &str) -> Result<()> {
        Ok(self.0.execute("DELETE FROM notes WHERE kind = ? AND key = ?", [kind, key]).map(drop)?)
    }

    /// All of its writes, or none.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.0, rusqlite::TransactionBehavior::Immediate)?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }
}
