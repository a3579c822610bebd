//! The encrypted store: one age file for each repo, under one key for the machine.
//!
//! The key is kept outside the repo's state folder, so a copy of that folder gives nothing away.
//! Whoever can read both can read the secrets, as the daemon must.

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
        let path = self.vault();
        if !path.exists() {
            return Ok(Values::new());
        }
        let key = self.host_key();
        decrypt(&path, &key).map_err(|error| {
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

    /// Applies `change` to the stored secrets, and returns its result.
    pub fn change_secrets<T>(&self, change: impl FnOnce(&mut Values) -> T) -> Result<T> {
        self.create()?;
        // The lock is on the root, because all repos share the key that may be created here.
        let root = File::open(self.root())?;
        root.lock()?;
        let mut values = self.stored_secrets()?;
        let key = self.host_key();
        if !key.exists() {
            let identity = Identity::generate().to_string();
            replace_file(&key, format!("{}\n", identity.expose_secret()).as_bytes())?;
        }
        let result = change(&mut values);
        let recipient = read_key(&key)?.to_public();
        let encrypted = age::encrypt(&recipient, &serde_json::to_vec(&values)?)?;
        replace_file(&self.vault(), &encrypted)?;
        self.note_new_credentials()?;
        Ok(result)
    }

    fn vault(&self) -> PathBuf {
        self.folder.join("secrets.age")
    }

    pub fn host_key(&self) -> PathBuf {
        match std::env::var_os("AGENTLAB_HOST_KEY") {
            Some(path) => path.into(),
            None => self.root().join("host.key"),
        }
    }
}

fn decrypt(vault: &Path, key: &Path) -> Result<Values> {
    let json = age::decrypt(&read_key(key)?, &fs::read(vault)?)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Skips the comments that `age-keygen` writes before the key.
fn read_key(path: &Path) -> Result<Identity> {
    let text = fs::read_to_string(path)?;
    text.lines()
        .find_map(|line| line.trim().parse().ok())
        .ok_or_else(|| anyhow!("it holds no post-quantum age key"))
}

/// Writes a file whole or not at all, readable only by its owner.
fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
