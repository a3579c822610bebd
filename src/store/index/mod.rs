//! The task index's SQLite file. It is only a cache of trunk and the ledger, and may be deleted.
//!
//! Every failure here is an [`IndexError`], on which the caller makes the index afresh.

mod rows;

use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::rows::{
    FinishedTask, FinishedTotals, IndexState, IndexedFile, IndexedTask, KeptFolder, Position,
    RunSummary, TaskGroups,
};
use crate::model::task_status::State;

/// After this long, a process that waits for another's update makes an index of its own in memory.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

/// SQLite's page cache. The daemon keeps it for as long as it runs.
const CACHE_KIBIBYTES: i32 = 256;

/// The columns before `json` only repeat parts of it, so that they can be searched.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS notes (
        name TEXT PRIMARY KEY, json TEXT NOT NULL, checksum INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS tasks (
        id TEXT PRIMARY KEY,
        is_open INTEGER NOT NULL,
        is_done INTEGER, -- Null unless it is finished and has a file.
        last_news INTEGER,
        last_spent_at INTEGER,
        has_kept_folders INTEGER NOT NULL,
        json TEXT NOT NULL,
        checksum INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS open ON tasks (id) WHERE is_open;
    CREATE INDEX IF NOT EXISTS latest ON tasks (last_news DESC, id)
        WHERE is_done IS NOT NULL;
    CREATE INDEX IF NOT EXISTS spent ON tasks (last_spent_at) WHERE last_spent_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS kept ON tasks (id) WHERE has_kept_folders;
";

const STATE_NOTE: &str = "state";

#[derive(Debug)]
pub enum IndexError {
    /// Another process has been writing it for too long.
    Busy,
    /// It is damaged, or cannot be opened or written.
    Unusable(String),
}

pub type IndexResult<T> = Result<T, IndexError>;

/// Which rows to read.
#[derive(Clone, Copy)]
pub enum Selection {
    Open,
    All,
    /// The finished tasks that have a file, in the order in which the board lists them.
    Listed,
    SpentSince(Timestamp),
    WithKeptFolders,
}

/// Whether a reader wants the next row.
pub type Flow = std::ops::ControlFlow<()>;

pub struct IndexFile {
    connection: Connection,
    /// `None` if the index is only in this process's memory.
    location: Option<Location>,
}

struct Location {
    path: PathBuf,
    inode: Option<u64>,
}

impl IndexFile {
    pub fn open(path: &Path) -> IndexResult<Self> {
        // A log that has lost its database must not be taken for the new one's.
        if !path.exists() {
            remove_files(path);
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // With these two, a power cut can lose the last updates but cannot mix them, and no update
        // waits for the disk.
        connection.pragma_update(None, "journal_mode", "wal")?;
        connection.pragma_update(None, "synchronous", "normal")?;
        connection.pragma_update(None, "cache_size", -CACHE_KIBIBYTES)?;
        connection.execute_batch(SCHEMA)?;
        let location = Location {
            path: path.into(),
            inode: inode_of(path),
        };
        Ok(Self {
            connection,
            location: Some(location),
        })
    }

    /// Opens an empty index in place of whatever is at `path`.
    pub fn replace(path: &Path) -> IndexResult<Self> {
        remove_files(path);
        Self::open(path)
    }

    pub fn in_memory() -> IndexResult<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self {
            connection,
            location: None,
        })
    }

    /// Whether its file has been deleted or replaced since it was opened.
    pub fn has_lost_its_file(&self) -> bool {
        match &self.location {
            Some(location) => inode_of(&location.path) != location.inode,
            None => false,
        }
    }

    /// Deletes a damaged file, so that the next update makes a new one.
    pub fn discard(&self) {
        if let Some(location) = &self.location
            && !self.has_lost_its_file()
        {
            remove_files(&location.path);
        }
    }

    /// Until [`Self::end`], all that is read is of one moment.
    pub fn begin_reading(&self) -> IndexResult<()> {
        Ok(self.connection.execute_batch("BEGIN")?)
    }

    /// Until [`Self::end`], no other process writes.
    pub fn begin_writing(&self) -> IndexResult<()> {
        Ok(self.connection.execute_batch("BEGIN IMMEDIATE")?)
    }

    pub fn end(&self) -> IndexResult<()> {
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    /// Undoes all that was written since the transaction began, if one is still open.
    pub fn abandon(&self) -> IndexResult<()> {
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        Ok(())
    }

    pub fn state(&self) -> IndexResult<Option<IndexState>> {
        self.note(STATE_NOTE)
    }

    pub fn set_state(&self, state: &IndexState) -> IndexResult<()> {
        self.set_note(STATE_NOTE, state)
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> IndexResult<Option<T>> {
        self.read_one("SELECT json, checksum FROM notes WHERE name = ?", name)
    }

    pub fn set_note(&self, name: &str, value: &impl Serialize) -> IndexResult<()> {
        let json = serde_json::to_string(value)?;
        let mut statement = self
            .connection
            .prepare_cached("REPLACE INTO notes VALUES (?, ?, ?)")?;
        statement.execute(params![name, json, checksum(&json)])?;
        Ok(())
    }

    pub fn task(&self, id: &str) -> IndexResult<Option<IndexedTask>> {
        self.read_one("SELECT json, checksum FROM tasks WHERE id = ?", id)
    }

    pub fn set_task(&self, task: &IndexedTask) -> IndexResult<()> {
        let json = serde_json::to_string(task)?;
        let finished = task.finished.as_ref();
        let is_done = match finished {
            Some(finished) if !task.files.is_empty() => Some(finished.state == State::Done),
            _ => None,
        };
        let last_news = finished.and_then(|finished| finished.last_news);
        let last_spent_at = finished.and_then(FinishedTask::last_spent_at);
        let has_kept_folders = finished.is_some_and(|finished| !finished.kept_folders.is_empty());
        let mut statement = self
            .connection
            .prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        statement.execute(params![
            &*task.id,
            finished.is_none(),
            is_done,
            last_news.map(Timestamp::as_microsecond),
            last_spent_at.map(Timestamp::as_microsecond),
            has_kept_folders,
            json,
            checksum(&json),
        ])?;
        Ok(())
    }

    pub fn remove_task(&self, id: &str) -> IndexResult<()> {
        self.connection
            .execute("DELETE FROM tasks WHERE id = ?", [id])?;
        Ok(())
    }

    pub fn remove_all_tasks(&self) -> IndexResult<()> {
        Ok(self.connection.execute_batch("DELETE FROM tasks")?)
    }

    /// Gives `visit` one row at a time, so that a long history is never in memory at once.
    pub fn visit_tasks(
        &self,
        selection: Selection,
        visit: impl FnMut(IndexedTask) -> Flow,
    ) -> IndexResult<()> {
        match selection {
            Selection::Open => self.visit("WHERE is_open", [], visit),
            Selection::All => self.visit("", [], visit),
            Selection::Listed => self.visit(
                "WHERE is_done IS NOT NULL ORDER BY last_news DESC, id",
                [],
                visit,
            ),
            Selection::SpentSince(time) => {
                self.visit("WHERE last_spent_at >= ?", [time.as_microsecond()], visit)
            }
            Selection::WithKeptFolders => self.visit("WHERE has_kept_folders", [], visit),
        }
    }

    fn visit(
        &self,
        clause: &str,
        values: impl Params,
        mut visit: impl FnMut(IndexedTask) -> Flow,
    ) -> IndexResult<()> {
        let query = format!("SELECT json, checksum FROM tasks {clause}");
        let mut statement = self.connection.prepare_cached(&query)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            if visit(decode(row)?).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn read_one<T: DeserializeOwned>(&self, query: &str, key: &str) -> IndexResult<Option<T>> {
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query([key])?;
        rows.next()?.map(decode).transpose()
    }
}

/// SQLite notices a damaged structure, but not a changed value. The checksum does that.
fn decode<T: DeserializeOwned>(row: &Row<'_>) -> IndexResult<T> {
    let json: String = row.get(0)?;
    let stored_checksum: i64 = row.get(1)?;
    if stored_checksum != checksum(&json) {
        return Err(IndexError::Unusable("a checksum is wrong".into()));
    }
    Ok(serde_json::from_str(&json)?)
}

fn checksum(json: &str) -> i64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(json.as_bytes());
    hasher.finish().cast_signed()
}

fn inode_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.ino())
}

/// A file that cannot be removed fails the opening or the update that follows.
fn remove_files(path: &Path) {
    for suffix in ["-wal", "-shm", ""] {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        let _ = fs::remove_file(name);
    }
}

impl From<rusqlite::Error> for IndexError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Unusable(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for IndexError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}

impl fmt::Display for IndexError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy => write!(formatter, "another process is writing the task index"),
            Self::Unusable(cause) => write!(formatter, "the task index cannot be used: {cause}"),
        }
    }
}

impl std::error::Error for IndexError {}
