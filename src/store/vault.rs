//! The encrypted store: one age file for each repo, under one key for the machine.
//!
//! The key is apart from the repo's folder, so a copy of that folder gives nothing away. Whoever can read
//! both can read the secrets, as the daemon must.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use age::pq::Identity;
use age::secrecy::ExposeSecret;
use anyhow::{Context, Result, anyhow};

use super::StateDir;
use crate::base::problem::problem;
use crate::model::names::Variable;

pub type Values = BTreeMap<Variable, String>;

impl StateDir {
    pub fn stored_secrets(&self) -> Result<Values> {
        let (path, key) = (self.vault(), self.host_key());
        if !path.exists() {
            return Ok(Values::new());
        }
        let read = || {
            anyhow::Ok(serde_json::from_slice(&age::decrypt(
                &read_key(&key)?,
                &fs::read(&path)?,
            )?)?)
        };
        read().map_err(|error| {
            let fact = format!(
                "{} cannot be opened with {} ({})",
                path.display(),
                key.display(),
                error.root_cause()
            );
            problem(
                fact,
                "restore that key, or move the store away and set the secrets again",
            )
        })
    }

    pub fn change_secrets<T>(&self, change: impl FnOnce(&mut Values) -> T) -> Result<T> {
        self.create()?;
        let turn = File::open(self.root())?;
        turn.lock()?;
        let (mut values, key) = (self.stored_secrets()?, self.host_key());
        if !key.exists() {
            replace(
                &key,
                format!("{}\n", Identity::generate().to_string().expose_secret()).as_bytes(),
            )?;
        }
        let result = change(&mut values);
        replace(
            &self.vault(),
            &age::encrypt(&read_key(&key)?.to_public(), &serde_json::to_vec(&values)?)?,
        )?;
        self.note_new_credentials().map(|()| result)
    }

    fn vault(&self) -> PathBuf {
        self.folder.join("secrets.age")
    }

    pub fn host_key(&self) -> PathBuf {
        std::env::var_os("AGENTLAB_HOST_KEY")
            .map_or_else(|| self.root().join("host.key"), PathBuf::from)
    }
}

/// `age-keygen` writes comments before the key.
fn read_key(path: &Path) -> Result<Identity> {
    let text = fs::read_to_string(path)?;
    text.lines()
        .find_map(|line| line.trim().parse().ok())
        .ok_or_else(|| anyhow!("it holds no post-quantum age key"))
}

/// Whole or not at all, and readable only by its owner.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
