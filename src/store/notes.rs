//! Small facts that must outlast a restart: pauses, the daemon's address, and notes, which are JSON
//! values filed by kind and key.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::{Database, from_json, parsed};
use crate::model::pause::Pause;

impl Database {
    /// Returns every note of one kind, by key.
    pub fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<BTreeMap<String, T>> {
        let query = "SELECT key, value FROM notes WHERE kind = ?";
        self.query_all(query, [kind], |row| Ok((row.get(0)?, from_json(row, 1)?)))
    }

    pub fn count_notes(&self, kind: &str) -> Result<usize> {
        let query = "SELECT count(*) FROM notes WHERE kind = ?";
        let count = self.query_first(query, [kind], |row| Ok(row.get::<_, u32>(0)?))?;
        Ok(count.unwrap_or(0) as usize)
    }

    pub fn find_note<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let query = "SELECT value FROM notes WHERE kind = ? AND key = ?";
        self.query_first(query, [kind, key], |row| from_json(row, 0))
    }

    /// Adds or replaces a note.
    pub fn note(&self, kind: &str, key: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value)?;
        self.execute("REPLACE INTO notes VALUES (?, ?, ?)", [kind, key, &json])?;
        Ok(())
    }

    /// Deletes a note, if there is one.
    pub fn forget(&self, kind: &str, key: &str) -> Result<()> {
        self.execute("DELETE FROM notes WHERE kind = ? AND key = ?", [kind, key])?;
        Ok(())
    }

    /// Returns where the daemon last listened.
    pub fn address(&self) -> Result<Option<SocketAddr>> {
        let note: Option<Option<SocketAddr>> = self.find_note("daemon", "address")?;
        Ok(note.flatten())
    }

    pub fn set_address(&self, address: Option<SocketAddr>) -> Result<()> {
        self.note("daemon", "address", &address)
    }

    /// Returns the latest pause or resumption of each agent.
    pub fn pauses(&self) -> Result<BTreeMap<String, Pause>> {
        self.query_all("SELECT agent, paused, at FROM pauses", [], |row| {
            let pause = Pause {
                paused: row.get(1)?,
                at: parsed(row, 2)?,
            };
            Ok((row.get(0)?, pause))
        })
    }

    pub fn set_pause(&self, agent: &str, pause: Pause) -> Result<()> {
        let values = params![agent, pause.paused, pause.at.to_string()];
        self.execute("REPLACE INTO pauses VALUES (?, ?, ?)", values)?;
        Ok(())
    }
}
