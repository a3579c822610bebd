//! Connections to `state.db`. The queries are in the files beside this one, by subject.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

use super::{StateDir, schema};

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Each idle connection keeps its page cache, so few are kept.
const MAX_IDLE_CONNECTIONS: usize = 2;

/// Owns a process's connections to one database, and lends them out. Reusing them saves opening
/// the file, parsing the schema and preparing the statements for each request.
#[derive(Debug)]
pub(super) struct ConnectionPool {
    path: PathBuf,
    idle: Mutex<Vec<OpenFile>>,
}

#[derive(Debug)]
struct OpenFile {
    connection: Connection,
    /// Shows whether the file at the path is still the one that this connection has open.
    id: Option<FileId>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

/// A connection on loan from the pool. It goes back when this is dropped.
pub struct Database {
    /// `None` only while it is being dropped.
    file: Option<OpenFile>,
    pool: Arc<ConnectionPool>,
}

impl ConnectionPool {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            path,
            idle: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the file if there is none.
    pub fn connect(self: &Arc<Self>) -> Result<Database> {
        let file = match self.take_idle() {
            Some(file) => file,
            None => OpenFile::open(&self.path)
                .with_context(|| format!("cannot open {}", self.path.display()))?,
        };
        // An idle connection is checked too: a later agentlab may have migrated the file since.
        schema::bring_up_to_date(&file.connection, &self.path)?;
        Ok(Database {
            file: Some(file),
            pool: self.clone(),
        })
    }

    /// Discards the connections to a file that has since been deleted or replaced.
    fn take_idle(&self) -> Option<OpenFile> {
        let current = FileId::of(&self.path);
        let mut idle = self.idle.lock();
        idle.retain(|file| current.is_some() && file.id == current);
        idle.pop()
    }
}

impl OpenFile {
    fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        let id = FileId::of(path);
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // With less, a power cut can bring back the rollback journal, and undo the last commit.
        connection.pragma_update(None, "synchronous", "extra")?;
        Ok(Self { connection, id })
    }
}

impl FileId {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        })
    }
}

impl Database {
    pub(super) fn connection(&self) -> &Connection {
        let file = self.file.as_ref().expect("only `drop` takes the file");
        &file.connection
    }

    /// Runs `work` in a transaction, so that all of its writes are made or none.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction =
            Transaction::new_unchecked(self.connection(), TransactionBehavior::Immediate)?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }

    /// Runs a statement, and returns how many rows it changed.
    pub(super) fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        let mut statement = self.connection().prepare_cached(sql)?;
        Ok(statement.execute(values)?)
    }

    /// Runs a query, and collects what `read` makes of each row.
    pub(super) fn query_all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<C> {
        let mut statement = self.connection().prepare_cached(sql)?;
        statement.query_and_then(values, read)?.collect()
    }

    /// Runs a query, and returns what `read` makes of its first row, if it has one.
    pub(super) fn query_first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection().prepare_cached(sql)?;
        statement.query_and_then(values, read)?.next().transpose()
    }

    /// A random id, which tells apart two machines with one name, or one machine with a new disk.
    pub fn host_id(&self) -> Result<String> {
        let query = "SELECT id FROM host";
        Ok(self.connection().query_row(query, [], |row| row.get(0))?)
    }
}

impl StateDir {
    /// Uses the database from async code. `work` runs on a thread of its own, so that waiting for
    /// the disk or for another writer stalls no model stream.
    pub async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state_dir = self.clone();
        tokio::task::spawn_blocking(move || work(&state_dir.create_database()?)).await?
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else {
            return;
        };
        // A rollback that failed leaves a transaction open. Closing the connection ends it.
        let is_reusable = file.connection.is_autocommit();
        let mut idle = self.pool.idle.lock();
        if is_reusable && idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(file);
        }
    }
}

/// Parses a column of text.
pub(super) fn parsed<T: FromStr<Err: Display>>(
    row: &Row<'_>,
    column: usize,
) -> rusqlite::Result<T> {
    let text: String = row.get(column)?;
    text.parse().map_err(|error: T::Err| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.to_string().into())
    })
}

/// Decodes a column of JSON.
pub(super) fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    let json: String = row.get(column)?;
    Ok(serde_json::from_str(&json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_used_again() {
        let folder = tempfile::tempdir().unwrap();
        let pool = ConnectionPool::new(folder.path().join("db"));
        // Only the connection that made a temporary table can see it.
        let create = "CREATE TEMP TABLE mark (id)";
        pool.connect().unwrap().execute(create, []).unwrap();
        let database = pool.connect().unwrap();
        assert_eq!(
            database.execute("INSERT INTO mark VALUES (1)", []).unwrap(),
            1
        );
    }

    #[test]
    fn a_file_that_was_deleted_or_replaced_is_opened_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let pool = ConnectionPool::new(folder.path().join("db"));
        let host_id = || pool.connect().unwrap().host_id().unwrap();
        let first_id = host_id();
        let backup = folder.path().join("backup");
        std::fs::copy(pool.path(), &backup).unwrap();

        std::fs::remove_file(pool.path()).unwrap();
        assert_ne!(host_id(), first_id);

        std::fs::rename(&backup, pool.path()).unwrap();
        assert_eq!(host_id(), first_id);
    }
}
