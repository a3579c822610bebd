//! Each chat's history, which is only ever added to, and its logs.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::{Database, from_json, parsed};
use super::state_dir::{StateDir, is_locked, lock_unless_held};
use crate::base::problem::refuse;
use crate::model::names::Name;

impl Database {
    /// Returns each chat's name with the time of its last entry, the latest first.
    pub fn chats(&self) -> Result<Vec<(Name, Timestamp)>> {
        let query = "SELECT session, max(at) AS last FROM chats GROUP BY session
                     ORDER BY last DESC";
        self.query_all(query, [], |row| {
            let last_entry_at = Timestamp::from_second(row.get(1)?).unwrap_or_default();
            Ok((parsed(row, 0)?, last_entry_at))
        })
    }

    /// Returns a chat's entries, oldest first.
    pub fn chat<T: DeserializeOwned>(&self, session: &str) -> Result<Vec<T>> {
        let query = "SELECT entry FROM chats WHERE session = ? ORDER BY number";
        self.query_all(query, [session], |row| from_json(row, 0))
    }

    /// Returns the time of a chat's first entry. It fails for a chat with none.
    pub fn chat_began(&self, session: &str) -> Result<Timestamp> {
        let query = "SELECT min(at) FROM chats WHERE session = ?";
        let second = self
            .connection()
            .query_row(query, [session], |row| row.get(0))?;
        Ok(Timestamp::from_second(second)?)
    }

    pub fn add_to_chat(&self, session: &str, entry: &impl Serialize, now: Timestamp) -> Result<()> {
        self.execute(
            "INSERT INTO chats SELECT ?1, count(*), ?2, ?3 FROM chats WHERE session = ?1",
            params![session, now.as_second(), serde_json::to_string(entry)?],
        )?;
        Ok(())
    }
}

impl StateDir {
    /// The path of the log of what was done in answer to the entry with this number.
    pub fn chat_log(&self, session: &Name, number: usize) -> PathBuf {
        self.chat_folder(session).join(format!("{number}.jsonl"))
    }

    /// Locks a chat until the result is dropped. It is held for one turn at a time, so that a chat
    /// can move between a terminal and the console.
    pub fn lock_chat(&self, session: &Name) -> Result<File> {
        self.create()?;
        fs::create_dir_all(self.chat_folder(session))?;
        let folder = File::open(self.chat_folder(session))?;
        if !lock_unless_held(&folder) {
            refuse!(
                Conflict,
                "the chat {session} is in the middle of a turn",
                "wait for it, or stop it"
            );
        }
        Ok(folder)
    }

    pub fn chat_is_busy(&self, session: &Name) -> bool {
        is_locked(&self.chat_folder(session))
    }

    pub fn forget_chat(&self, session: &Name) -> Result<()> {
        let database = self.create_database()?;
        database.execute("DELETE FROM chats WHERE session = ?", [&**session])?;
        Ok(fs::remove_dir_all(self.chat_folder(session))?)
    }

    fn chat_folder(&self, session: &Name) -> PathBuf {
        self.folder.join(format!("logs/chats/{session}"))
    }
}
