//! The SQLite file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};

use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::pause::Pause;
use crate::model::progress::Progress;
use crate::model::spend::{Account, Spend, Usage};

/// `user_version` counts how many of these have been applied. They are only ever appended to.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE host (id TEXT NOT NULL);
    CREATE TABLE pin (only INTEGER PRIMARY KEY CHECK (only = 1), root TEXT NOT NULL, trunk TEXT NOT NULL);
    CREATE TABLE journals (root TEXT PRIMARY KEY, start TEXT NOT NULL, seen TEXT NOT NULL);
    CREATE TABLE executions (
        approval TEXT NOT NULL, runs TEXT NOT NULL, state TEXT NOT NULL, exit_code INTEGER, reason TEXT,
        started_at TEXT NOT NULL, ended_at TEXT, PRIMARY KEY (approval, runs)
    );
", "
    CREATE TABLE spend (
        task TEXT NOT NULL, run TEXT NOT NULL, agent TEXT NOT NULL, quarter TEXT NOT NULL, model TEXT NOT NULL,
        usage TEXT NOT NULL, PRIMARY KEY (task, run, agent, quarter, model)
    );
    CREATE TABLE pauses (agent TEXT PRIMARY KEY, paused INTEGER NOT NULL, at TEXT NOT NULL);
", "
    ALTER TABLE pin ADD COLUMN remote TEXT;
", "
    CREATE TABLE inbox (key TEXT PRIMARY KEY, at INTEGER NOT NULL, request TEXT, attempt TEXT, outcome TEXT);
    CREATE INDEX inbox_open ON inbox (at) WHERE request IS NOT NULL;
    CREATE TABLE outbox (id INTEGER PRIMARY KEY, channel TEXT NOT NULL, at INTEGER NOT NULL, message TEXT NOT NULL);
    CREATE TABLE notes (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key));
", "
    CREATE TABLE members (name TEXT PRIMARY KEY, role TEXT NOT NULL, is_program INTEGER NOT NULL, password TEXT);
    CREATE TABLE passkeys (id TEXT PRIMARY KEY, member TEXT NOT NULL, key TEXT NOT NULL, at INTEGER NOT NULL);
    CREATE TABLE passes (digest TEXT PRIMARY KEY, kind TEXT NOT NULL, member TEXT NOT NULL, expires INTEGER NOT NULL);
    CREATE TABLE chats (
        session TEXT NOT NULL, number INTEGER NOT NULL, at INTEGER NOT NULL, entry TEXT NOT NULL,
        PRIMARY KEY (session, number)
    );
"];

pub struct Database(pub(super) Connection);

/// Where this machine's trust starts, and on which branch.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    pub root: Sha,
    pub trunk: String,
    /// If there is one, trunk is its branch.
    pub remote: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Journal {
    /// Only approvals after this one start anything here.
    pub start: Sha,
    /// The latest approval that this machine has seen. Trunk must keep it.
    pub seen: Sha,
}

impl Database {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot open {}", path.display());
        let mut connection = Connection::open(path).with_context(cannot)?;
        connection.busy_timeout(Duration::from_secs(10))?;
        // With less, a power cut can bring back the rollback journal, and undo the last commit.
        connection
            .pragma_update(None, "synchronous", "extra")
            .with_context(cannot)?;
        let version = |connection: &Connection| {
            connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
        };
        let found = version(&connection).with_context(cannot)? as usize;
        if found > MIGRATIONS.len() {
            let path = path.display();
            refuse!(
                "{path} is in format {found}, from a later agentlab",
                "upgrade agentlab"
            );
        }
        if found < MIGRATIONS.len() {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Read again under the lock: another process may have got here first.
            for migration in MIGRATIONS.iter().skip(version(&transaction)? as usize) {
                transaction.execute_batch(migration)?;
            }
            transaction.execute(
                "INSERT INTO host SELECT ? WHERE NOT EXISTS (SELECT 1 FROM host)",
                [text::random_hex(8)?],
            )?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
            transaction.commit()?;
        }
        Ok(Self(connection))
    }

    /// Random, so that two machines with one name, or one machine with a new disk, are told apart.
    pub fn host_id(&self) -> Result<String> {
        Ok(self
            .0
            .query_row("SELECT id FROM host", [], |row| row.get(0))?)
    }

    pub fn pin(&self) -> Result<Option<Pin>> {
        let read = |row: &Row<'_>| {
            Ok(Pin {
                root: parsed(row, 0)?,
                trunk: row.get(1)?,
                remote: row.get(2)?,
            })
        };
        Ok(self
            .0
            .query_row("SELECT root, trunk, remote FROM pin", [], read)
            .optional()?)
    }

    pub fn set_pin(&self, pin: &Pin) -> Result<()> {
        self.0.execute(
            "REPLACE INTO pin VALUES (1, ?, ?, ?)",
            params![pin.root.to_string(), pin.trunk, pin.remote],
        )?;
        Ok(())
    }

    pub fn journal(&self, root: Sha) -> Result<Option<Journal>> {
        let read = |row: &Row<'_>| {
            Ok(Journal {
                start: parsed(row, 0)?,
                seen: parsed(row, 1)?,
            })
        };
        Ok(self
            .0
            .query_row(
                "SELECT start, seen FROM journals WHERE root = ?",
                [root.to_string()],
                read,
            )
            .optional()?)
    }

    pub fn start_journal(&self, root: Sha, at: Sha) -> Result<()> {
        self.0.execute(
            "REPLACE INTO journals VALUES (?1, ?2, ?2)",
            [root.to_string(), at.to_string()],
        )?;
        Ok(())
    }

    /// Does nothing if another process has moved `seen` since it was read.
    pub fn advance_seen(&self, root: Sha, from: Sha, to: Sha) -> Result<()> {
        let values = [to, root, from].map(|sha| sha.to_string());
        self.0.execute(
            "UPDATE journals SET seen = ? WHERE root = ? AND seen = ?",
            values,
        )?;
        Ok(())
    }

    pub fn executions(&self) -> Result<HashMap<(Sha, String), Progress>> {
        let mut query = self.0.prepare_cached("SELECT * FROM executions")?;
        let rows = query.query_map([], |row| {
            let ended: Option<String> = row.get(6)?;
            let progress = Progress {
                state: parsed(row, 2)?,
                exit_code: row.get(3)?,
                reason: row.get(4)?,
                started_at: Some(parsed(row, 5)?),
                ended_at: ended.and_then(|time| time.parse().ok()),
            };
            Ok(((parsed(row, 0)?, row.get(1)?), progress))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// On disk before the container starts. It fails for one that has begun before.
    pub fn begin_execution(&self, approval: Sha, runs: &str, now: Timestamp) -> Result<()> {
        let _effect = crate::base::fail_points::around("journal write");
        let begun = self.0.execute(
            "INSERT INTO executions (approval, runs, state, started_at) VALUES (?1, ?2, 'running', ?3)
             ON CONFLICT DO UPDATE SET state = 'running', started_at = ?3 WHERE state = 'pending'",
            params![approval.to_string(), runs, now.to_string()],
        )?;
        anyhow::ensure!(begun == 1, "{runs} has already begun");
        Ok(())
    }

    pub fn end_execution(&self, approval: Sha, runs: &str, end: &Progress) -> Result<()> {
        let _effect = crate::base::fail_points::around("journal write");
        self.0.execute(
            "UPDATE executions SET state = ?, exit_code = ?, reason = ?, ended_at = ? WHERE approval = ? AND runs = ?",
            params![
                end.state.word(),
                end.exit_code,
                end.reason,
                end.ended_at.map(|time| time.to_string()),
                approval.to_string(),
                runs
            ],
        )?;
        Ok(())
    }

    /// Of the tasks that match a glob.
    pub fn spend(&self, tasks: &str) -> Result<Spend> {
        let (mut spend, mut query) = (
            Spend::default(),
            self.0.prepare("SELECT * FROM spend WHERE task GLOB ?")?,
        );
        let mut rows = query.query([tasks])?;
        while let Some(row) = rows.next()? {
            let account = Account {
                task: parsed(row, 0)?,
                run: parsed(row, 1)?,
                agent: parsed(row, 2)?,
            };
            let usage = serde_json::from_str(&row.get::<_, String>(5)?)?;
            spend.revise(
                &account,
                &(parsed(row, 3)?, row.get(4)?),
                Usage::default(),
                usage,
            );
        }
        Ok(spend)
    }

    pub fn save_spend(&mut self, account: &Account, spend: &Mutex<Spend>) -> Result<()> {
        let transaction = self
            .0
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read under the database's lock, so that of two saves the later never writes older figures.
        let lines: Vec<_> = spend
            .lock()
            .lines(account)
            .map(|(line, usage)| (line.clone(), *usage))
            .collect();
        for ((quarter, model), usage) in lines {
            let Account { task, run, agent } = account;
            let values = [
                task.to_string(),
                run.to_string(),
                agent.to_string(),
                quarter.to_string(),
                model,
                serde_json::to_string(&usage)?,
            ];
            transaction.execute("REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?)", values)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn pauses(&self) -> Result<BTreeMap<String, Pause>> {
        let mut query = self.0.prepare_cached("SELECT * FROM pauses")?;
        let rows = query.query_map([], |row| {
            Ok((
                row.get(0)?,
                Pause {
                    paused: row.get(1)?,
                    at: parsed(row, 2)?,
                },
            ))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn set_pause(&self, agent: &str, pause: Pause) -> Result<()> {
        self.0.execute(
            "REPLACE INTO pauses VALUES (?, ?, ?)",
            params![agent, pause.paused, pause.at.to_string()],
        )?;
        Ok(())
    }
}

pub(super) fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    row: &Row<'_>,
    column: usize,
) -> rusqlite::Result<T> {
    row.get::<_, String>(column)?.parse().map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(
            column,
            rusqlite::types::Type::Text,
            anyhow!("{error}").into(),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_execution_cannot_begin_twice() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Database::open(&folder.path().join("db")).unwrap();
        open()
            .begin_execution(Sha([1; 20]), "plans/a.md", Timestamp::UNIX_EPOCH)
            .unwrap();
        assert!(
            open()
                .begin_execution(Sha([1; 20]), "plans/a.md", Timestamp::UNIX_EPOCH)
                .is_err()
        );
        assert_eq!(open().host_id().unwrap(), open().host_id().unwrap());
    }

    #[test]
    fn the_first_format_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (path, root) = (folder.path().join("db"), Sha([1; 20]));
        let rows = format!(
            "INSERT INTO host VALUES ('ours'); INSERT INTO pin VALUES (1, '{root}', 'main'); PRAGMA user_version = 1"
        );
        Connection::open(&path)
            .unwrap()
            .execute_batch(&format!("{}{rows}", MIGRATIONS[0]))
            .unwrap();
        let database = Database::open(&path).unwrap();
        assert_eq!(
            database.pin().unwrap(),
            Some(Pin {
                root,
                trunk: "main".into(),
                remote: None
            })
        );
        assert_eq!(
            (
                database.host_id().unwrap(),
                database.pauses().unwrap().len()
            ),
            ("ours".into(), 0)
        );
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        Database::open(&path)
            .unwrap()
            .0
            .pragma_update(None, "user_version", 99)
            .unwrap();
        assert!(
            Database::open(&path)
                .err()
                .unwrap()
                .to_string()
                .contains("format 99")
        );
    }
}
