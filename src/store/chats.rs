//! Each chat's history, which is only ever added to, and its logs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::parsed;
use super::{Database, StateDir};
use crate::base::problem::refuse;
use crate::model::names::Name;

impl Database {
    /// Each with the time of its last entry, the latest first.
    pub fn chats(&self) -> Result<Vec<(Name, Timestamp)>> {
        let mut query = self
            .0
            .prepare("SELECT session, max(at) FROM chats GROUP BY session ORDER BY 2 DESC")?;
        let rows = query.query_map([], |row| {
            Ok((
                parsed(row, 0)?,
                Timestamp::from_second(row.get(1)?).unwrap_or_default(),
            ))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn chat<T: DeserializeOwned>(&self, session: &str) -> Result<Vec<T>> {
        let mut query = self
            .0
            .prepare("SELECT entry FROM chats WHERE session = ? ORDER BY number")?;
        query
            .query_map([session], |row| row.get::<_, String>(0))?
            .map(|entry| Ok(serde_json::from_str(&entry?)?))
            .collect()
    }

    pub fn chat_began(&self, session: &str) -> Result<Timestamp> {
        Ok(Timestamp::from_second(self.0.query_row(
            "SELECT min(at) FROM chats WHERE session = ?",
            [session],
            |row| row.get(0),
        )?)?)
    }

    pub fn add_to_chat(&self, session: &str, entry: &impl Serialize, now: Timestamp) -> Result<()> {
        let values = params![session, now.as_second(), serde_json::to_string(entry)?];
        Ok(self
            .0
            .execute(
                "INSERT INTO chats SELECT ?1, count(*), ?2, ?3 FROM chats WHERE session = ?1",
                values,
            )
            .map(drop)?)
    }
}

impl StateDir {
    /// Of what was done about the entry of that number.
    pub fn chat_log(&self, session: &Name, number: usize) -> PathBuf {
        self.chat_folder(session).join(format!("{number}.jsonl"))
    }

    /// Held for one turn, so that a chat can move between a terminal and the console.
    pub fn lock_chat(&self, session: &Name) -> Result<File> {
        self.create()?;
        fs::create_dir_all(self.chat_folder(session))?;
        let folder = File::open(self.chat_folder(session))?;
        // `chat_is_busy` holds it for an instant.
        for _ in 0..10 {
            if folder.try_lock().is_ok() {
                return Ok(folder);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        refuse!(
            "the chat {session} is in the middle of a turn",
            "wait for it, or stop it"
        )
    }

    pub fn chat_is_busy(&self, session: &Name) -> bool {
        File::open(self.chat_folder(session)).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    pub fn forget_chat(&self, session: &Name) -> Result<()> {
        self.create_database()?
            .0
            .execute("DELETE FROM chats WHERE session = ?", [&**session])?;
        Ok(fs::remove_dir_all(self.chat_folder(session))?)
    }

    fn chat_folder(&self, session: &Name) -> PathBuf {
        self.folder.join(format!("logs/chats/{session}"))
    }
}
