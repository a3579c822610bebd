//! What must outlast a restart on its way in or out: requests to relay, messages to send, and notes on both.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Database;
use crate::model::names::Sha;

const DELAYED: &str = "delayed request";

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
    /// `false`: one with this key has been received before.
    pub fn receive(&self, key: &str, request: &impl Serialize, now: Timestamp) -> Result<bool> {
        let values = params![key, now.as_second(), serde_json::to_string(request)?];
        Ok(self.0.execute(
            "INSERT OR IGNORE INTO inbox (key, at, request) VALUES (?, ?, ?)",
            values,
        )? == 1)
    }

    /// `None`: it was never received.
    pub fn is_relayed(&self, key: &str) -> Result<Option<bool>> {
        Ok(self
            .0
            .query_row(
                "SELECT request IS NULL FROM inbox WHERE key = ?",
                [key],
                |row| row.get(0),
            )
            .optional()?)
    }

    /// The task's id, or why nothing was committed. `None`: it is still open.
    pub fn outcome(&self, key: &str) -> Result<Option<Result<String, String>>> {
        let mut query = self
            .0
            .prepare_cached("SELECT outcome FROM inbox WHERE key = ? AND request IS NULL")?;
        let outcome: Option<String> = query.query_row([key], |row| row.get(0)).optional()?;
        Ok(outcome
            .map(|json| serde_json::from_str(&json))
            .transpose()?)
    }

    /// The keys that match a glob and were received since then, oldest first.
    pub fn received(&self, pattern: &str, since: Timestamp) -> Result<Vec<String>> {
        let mut query = self
            .0
            .prepare_cached("SELECT key FROM inbox WHERE key GLOB ? AND at >= ? ORDER BY rowid")?;
        Ok(query
            .query_map(params![pattern, since.as_second()], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// As [`Self::receive`], but the same request sent again while it is open is committed only once.
    ///
    /// Returns the key under which it is open.
    pub fn receive_unless_waiting(
        &self,
        key: &str,
        request: &impl Serialize,
        now: Timestamp,
    ) -> Result<String> {
        self.atomically(|| {
            let query =
                "SELECT key FROM inbox WHERE request IS NOT NULL AND request = ? ORDER BY at";
            let twin: Option<String> = self
                .0
                .query_row(query, [serde_json::to_string(request)?], |row| row.get(0))
                .optional()?;
            let is_new = self.receive(key, request, now)?;
            match twin {
                Some(twin) if is_new => {
                    self.close_request(key, &Err("the same request was waiting already".into()))?;
                    Ok(twin)
                }
                _ => Ok(key.into()),
            }
        })
    }

    /// Oldest first.
    pub fn open_requests<T: DeserializeOwned>(&self) -> Result<Vec<OpenRequest<T>>> {
        let mut query = self.0.prepare_cached(
            "SELECT key, request, attempt, at FROM inbox WHERE request IS NOT NULL ORDER BY at, rowid",
        )?;
        let mut rows = query.query([])?;
        let mut delays = self.notes(DELAYED)?;
        let mut requests = Vec::new();
        while let Some(row) = rows.next()? {
            let key: String = row.get(0)?;
            requests.push(OpenRequest {
                request: serde_json::from_str(&row.get::<_, String>(1)?)?,
                attempt: row
                    .get::<_, Option<String>>(2)?
                    .and_then(|commit| commit.parse().ok()),
                received_at: Timestamp::from_second(row.get(3)?)?,
                delay: delays.remove(&key),
                key,
            });
        }
        Ok(requests)
    }

    /// Why trunk has not taken that open request, if it has been tried.
    pub fn delay(&self, key: &str) -> Result<Option<String>> {
        Ok(self.notes(DELAYED)?.remove(key))
    }

    pub fn note_delay(&self, key: &str, cause: &str) -> Result<()> {
        self.note(DELAYED, key, &cause)
    }

    /// On disk before trunk moves, so that no request is committed twice.
    pub fn attempt_request(&self, key: &str, commit: Sha) -> Result<()> {
        Ok(self
            .0
            .execute(
                "UPDATE inbox SET attempt = ? WHERE key = ?",
                [&commit.to_string(), key],
            )
            .map(drop)?)
    }

    pub fn close_request(&self, key: &str, outcome: &Result<String, String>) -> Result<()> {
        self.forget(DELAYED, key)?;
        let values = [&serde_json::to_string(outcome)?, key];
        Ok(self
            .0
            .execute(
                "UPDATE inbox SET request = NULL, outcome = ? WHERE key = ?",
                values,
            )
            .map(drop)?)
    }

    pub fn post(&self, channel: &str, message: &impl Serialize, now: Timestamp) -> Result<()> {
        let values = params![channel, now.as_second(), serde_json::to_string(message)?];
        Ok(self
            .0
            .execute(
                "INSERT INTO outbox (channel, at, message) VALUES (?, ?, ?)",
                values,
            )
            .map(drop)?)
    }

    /// How many wait for each channel.
    pub fn backlog(&self) -> Result<BTreeMap<String, u32>> {
        let mut query = self
            .0
            .prepare_cached("SELECT channel, count(*) FROM outbox GROUP BY channel")?;
        Ok(query
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    /// Oldest first.
    pub fn unsent<T: DeserializeOwned>(&self, channel: &str) -> Result<Vec<(i64, T)>> {
        let mut query = self
            .0
            .prepare("SELECT id, message FROM outbox WHERE channel = ? ORDER BY id")?;
        let rows = query.query_map([channel], |row| <(i64, String)>::try_from(row))?;
        rows.map(|row| row.map(|(id, message)| Ok((id, serde_json::from_str(&message)?)))?)
            .collect()
    }

    pub fn mark_sent(&self, id: i64) -> Result<()> {
        Ok(self
            .0
            .execute("DELETE FROM outbox WHERE id = ?", [id])
            .map(drop)?)
    }

    /// Returns how many there were.
    pub fn drop_unsent(&self, before: Timestamp) -> Result<usize> {
        Ok(self
            .0
            .execute("DELETE FROM outbox WHERE at < ?", [before.as_second()])?)
    }

    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>> {
        let mut query = self
            .0
            .prepare_cached("SELECT key, value FROM notes WHERE kind = ?")?;
        let rows = query.query_map([kind], |row| <(String, String)>::try_from(row))?;
        rows.map(|row| row.map(|(key, value)| Ok((key, serde_json::from_str(&value)?)))?)
            .collect()
    }

    pub fn note(&self, kind: &str, key: &str, value: &impl Serialize) -> Result<()> {
        Ok(self
            .0
            .execute(
                "REPLACE INTO notes VALUES (?, ?, ?)",
                [kind, key, &serde_json::to_string(value)?],
            )
            .map(drop)?)
    }

    pub fn forget(&self, kind: &str, key: &str) -> Result<()> {
        Ok(self
            .0
            .execute("DELETE FROM notes WHERE kind = ? AND key = ?", [kind, key])
            .map(drop)?)
    }

    /// All of its writes, or none.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = rusqlite::Transaction::new_unchecked(
            &self.0,
            rusqlite::TransactionBehavior::Immediate,
        )?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }
}
