//! What this machine trusts, and what it has run in production.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::params;

use super::database::{Database, parsed};
use crate::base::fail_points;
use crate::model::names::Sha;
use crate::model::progress::Progress;

/// The kind of the database's notes on the ledger.
pub const LEDGER_NOTES: &str = "ledger";
/// The note that the ledger does not show all that has run.
const WAS_LOST: &str = "lost";

/// Where this machine's trust starts, and on which branch.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    pub root: Sha,
    pub trunk: String,
    /// If there is a remote, `trunk` names a branch on it.
    pub remote: Option<String>,
}

/// The part of the chain of approvals that this machine has acted on.
#[derive(Debug, Clone, Copy)]
pub struct Journal {
    /// Only approvals after this one start anything here.
    pub start: Sha,
    /// The latest approval that this machine has seen. Trunk must keep it.
    pub seen: Sha,
}

impl Database {
    pub fn pin(&self) -> Result<Option<Pin>> {
        self.query_first("SELECT root, trunk, remote FROM pin", [], |row| {
            Ok(Pin {
                root: parsed(row, 0)?,
                trunk: row.get(1)?,
                remote: row.get(2)?,
            })
        })
    }

    pub fn set_pin(&self, pin: &Pin) -> Result<()> {
        let values = params![pin.root.to_string(), pin.trunk, pin.remote];
        self.execute("REPLACE INTO pin VALUES (1, ?, ?, ?)", values)?;
        Ok(())
    }

    pub fn journal(&self, root: Sha) -> Result<Option<Journal>> {
        let query = "SELECT start, seen FROM journals WHERE root = ?";
        self.query_first(query, [root.to_string()], |row| {
            Ok(Journal {
                start: parsed(row, 0)?,
                seen: parsed(row, 1)?,
            })
        })
    }

    pub fn start_journal(&self, root: Sha, at: Sha) -> Result<()> {
        let values = [root.to_string(), at.to_string()];
        self.execute("REPLACE INTO journals VALUES (?1, ?2, ?2)", values)?;
        Ok(())
    }

    /// Whether the journal has yet to be started again, which must wait while trunk is halted.
    pub fn journal_must_restart(&self) -> Result<bool> {
        Ok(self.find_note::<()>(LEDGER_NOTES, WAS_LOST)?.is_some())
    }

    pub fn set_journal_must_restart(&self, must_restart: bool) -> Result<()> {
        if must_restart {
            self.note(LEDGER_NOTES, WAS_LOST, &())
        } else {
            self.forget(LEDGER_NOTES, WAS_LOST)
        }
    }

    /// Does nothing if another process has moved `seen` since it was read.
    pub fn advance_seen(&self, root: Sha, from: Sha, to: Sha) -> Result<()> {
        self.execute(
            "UPDATE journals SET seen = ? WHERE root = ? AND seen = ?",
            [to.to_string(), root.to_string(), from.to_string()],
        )?;
        Ok(())
    }

    /// Returns every execution, keyed by its approval and by what that approval runs.
    pub fn executions(&self) -> Result<HashMap<(Sha, String), Progress>> {
        let query = "SELECT approval, runs, state, exit_code, reason, started_at, ended_at, slot
                     FROM executions";
        self.query_all(query, [], |row| {
            let key: (Sha, String) = (parsed(row, 0)?, row.get(1)?);
            let ended_at: Option<String> = row.get(6)?;
            let slot: Option<i64> = row.get(7)?;
            let progress = Progress {
                state: parsed(row, 2)?,
                exit_code: row.get(3)?,
                reason: row.get(4)?,
                started_at: Some(parsed(row, 5)?),
                ended_at: ended_at.and_then(|time| time.parse().ok()),
                slot: slot.map(Timestamp::from_second).transpose()?,
            };
            Ok((key, progress))
        })
    }

    /// Call this before the container starts. It fails for an execution or a slot that has begun
    /// before, so that none runs twice.
    pub fn begin_execution(
        &self,
        approval: Sha,
        runs: &str,
        slot: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<()> {
        let _effect = fail_points::around("journal write");
        let changed = self.execute(
            "INSERT INTO executions (approval, runs, state, started_at, slot)
             VALUES (?1, ?2, 'running', ?3, ?4)
             ON CONFLICT DO UPDATE
             SET state = 'running', started_at = ?3, slot = ?4, exit_code = NULL, ended_at = NULL
             WHERE (state = 'pending' AND slot IS ?4) OR (state != 'running' AND slot < ?4)",
            params![
                approval.to_string(),
                runs,
                now.to_string(),
                slot.map(Timestamp::as_second)
            ],
        )?;
        ensure!(changed == 1, "{runs} has already begun");
        Ok(())
    }

    /// Takes in what another daemon has recorded of an execution that it began. Nothing that has
    /// ended here is changed, except by a later slot.
    pub fn copy_execution(&self, approval: Sha, runs: &str, progress: &Progress) -> Result<()> {
        let Some(started_at) = progress.started_at else {
            return Ok(());
        };
        self.execute(
            "INSERT INTO executions
                 (approval, runs, state, started_at, slot, exit_code, reason, ended_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT DO UPDATE
             SET state = ?3, started_at = ?4, slot = ?5, exit_code = ?6, reason = ?7, ended_at = ?8
             WHERE slot < ?5
                OR (slot IS ?5 AND state = 'running')
                OR (slot IS ?5 AND state = 'pending' AND started_at != ?4)",
            params![
                approval.to_string(),
                runs,
                progress.state.word(),
                started_at.to_string(),
                progress.slot.map(Timestamp::as_second),
                progress.exit_code,
                progress.reason,
                progress.ended_at.map(|time| time.to_string()),
            ],
        )?;
        Ok(())
    }

    pub fn end_execution(&self, approval: Sha, runs: &str, end: &Progress) -> Result<()> {
        let _effect = fail_points::around("journal write");
        self.execute(
            "UPDATE executions SET state = ?, exit_code = ?, reason = ?, ended_at = ?
             WHERE approval = ? AND runs = ?",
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StateDir;

    #[test]
    fn an_execution_cannot_begin_twice() {
        let folder = tempfile::tempdir().unwrap();
        let begin = || {
            let state_dir = StateDir::under(folder.path(), "repo".into());
            let database = state_dir.create_database().unwrap();
            database.begin_execution(Sha([1; 20]), "plans/a.md", None, Timestamp::UNIX_EPOCH)
        };
        begin().unwrap();
        assert_eq!(
            begin().unwrap_err().to_string(),
            "plans/a.md has already begun"
        );
    }
}
