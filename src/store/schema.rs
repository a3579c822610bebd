//! The tables of `state.db`, and its migrations. SQLite's `user_version` holds the file's format.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::base::problem::refuse;
use crate::base::text;

/// The format of a file with no tables.
const EMPTY_FORMAT: u32 = 0;
/// The format that `BASE_SCHEMA` creates. It is that of agentlab 0.1.0, and the oldest that opens.
const BASE_FORMAT: u32 = 5;
const BASE_SCHEMA: &str = include_str!("schema.sql");

/// Each takes a file to the next format, starting from `BASE_FORMAT`. Only ever append to these.
const MIGRATIONS: &[&str] = &[
    "CREATE INDEX spend_by_quarter ON spend (quarter)",
    "CREATE TABLE run_projects (
        task TEXT NOT NULL,
        run TEXT NOT NULL,
        agent TEXT NOT NULL,
        project TEXT NOT NULL,
        PRIMARY KEY (task, run, agent)
    )",
    "ALTER TABLE members ADD COLUMN client TEXT",
    "ALTER TABLE executions ADD COLUMN slot INTEGER",
];

/// Creates or migrates the tables, or refuses a format that this version does not know.
pub(super) fn bring_up_to_date(connection: &Connection, path: &Path) -> Result<()> {
    migrate(connection, path, MIGRATIONS)
}

fn migrate(connection: &Connection, path: &Path, migrations: &[&str]) -> Result<()> {
    let latest = BASE_FORMAT + migrations.len() as u32;
    if known_format(connection, path, latest)? == latest {
        return Ok(());
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // The format is read again under the lock, because another process may have got here first.
    let mut format = known_format(&transaction, path, latest)?;
    if format == EMPTY_FORMAT {
        transaction.execute_batch(BASE_SCHEMA)?;
        transaction.execute("INSERT INTO host VALUES (?)", [text::random_hex(8)?])?;
        format = BASE_FORMAT;
    }
    let already_applied = (format - BASE_FORMAT) as usize;
    for migration in &migrations[already_applied..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", latest)?;
    Ok(transaction.commit()?)
}

/// Reads the file's format, and refuses one that cannot be migrated to `latest`.
fn known_format(connection: &Connection, path: &Path, latest: u32) -> Result<u32> {
    let path = path.display();
    let format: u32 = connection
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .with_context(|| format!("cannot open {path}"))?;
    if format > latest {
        refuse!(
            "{path} is in format {format}, from a later agentlab",
            "upgrade agentlab"
        );
    }
    if format != EMPTY_FORMAT && format < BASE_FORMAT {
        refuse!(
            "{path} is in format {format}, from a build before agentlab 0.1.0",
            "run `agentlab status` once with 0.1.0, which migrates it"
        );
    }
    Ok(format)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::problem::one_line;

    const PATH: &str = "state.db";
    const ADD_A: &str = "CREATE TABLE a (id)";
    const ADD_B: &str = "CREATE TABLE b (id)";

    fn format_of(connection: &Connection) -> u32 {
        known_format(connection, PATH.as_ref(), u32::MAX).unwrap()
    }

    fn host_ids(connection: &Connection) -> String {
        let query = "SELECT group_concat(id) FROM host";
        connection.query_row(query, [], |row| row.get(0)).unwrap()
    }

    fn error_for_format(format: u32) -> String {
        let connection = Connection::open_in_memory().unwrap();
        connection
            .pragma_update(None, "user_version", format)
            .unwrap();
        one_line(&bring_up_to_date(&connection, PATH.as_ref()).unwrap_err())
    }

    #[test]
    fn each_migration_is_applied_once_and_keeps_the_rows() {
        let connection = Connection::open_in_memory().unwrap();
        migrate(&connection, PATH.as_ref(), &[]).unwrap();
        assert_eq!(format_of(&connection), 5);
        let host = host_ids(&connection);

        migrate(&connection, PATH.as_ref(), &[ADD_A]).unwrap();
        migrate(&connection, PATH.as_ref(), &[ADD_A, ADD_B]).unwrap();
        assert_eq!(format_of(&connection), 7);
        assert!(connection.table_exists(None, "b").unwrap());
        assert_eq!(host_ids(&connection), host);
    }

    #[test]
    fn a_migration_that_fails_changes_nothing() {
        let connection = Connection::open_in_memory().unwrap();
        migrate(&connection, PATH.as_ref(), &[]).unwrap();
        assert!(migrate(&connection, PATH.as_ref(), &[ADD_A, "not SQL"]).is_err());
        assert_eq!(format_of(&connection), 5);
        assert!(!connection.table_exists(None, "a").unwrap());
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        assert_eq!(
            error_for_format(99),
            "state.db is in format 99, from a later agentlab; upgrade agentlab"
        );
    }

    #[test]
    fn a_format_from_before_the_first_release_is_refused_by_name() {
        assert_eq!(
            error_for_format(4),
            "state.db is in format 4, from a build before agentlab 0.1.0; \
             run `agentlab status` once with 0.1.0, which migrates it"
        );
    }

    /// Lists every table and index, with each table's columns in order.
    fn layout(connection: &Connection) -> Vec<String> {
        let query = "SELECT json_array(object.name, c.name, c.type, c.\"notnull\", c.pk)
                     FROM sqlite_schema AS object LEFT JOIN pragma_table_info(object.name) AS c
                     ORDER BY object.name, c.cid";
        let mut statement = connection.prepare(query).unwrap();
        let rows = statement.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    #[test]
    #[expect(clippy::disallowed_methods, reason = "tar unpacks the recorded state")]
    fn the_first_releases_database_opens_with_the_same_tables_as_a_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let archive = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/released/0.1.0/state.tar.gz"
        );
        let mut tar = std::process::Command::new("tar");
        tar.args(["-xzf", archive]).current_dir(folder.path());
        assert!(tar.status().unwrap().success());
        let path = folder.path().join(PATH);
        let released = Connection::open(&path).unwrap();
        let host = host_ids(&released);

        bring_up_to_date(&released, &path).unwrap();
        let new = Connection::open_in_memory().unwrap();
        bring_up_to_date(&new, &path).unwrap();
        assert_eq!(layout(&released), layout(&new));
        assert_eq!(host_ids(&released), host);
    }
}
