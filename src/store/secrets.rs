//! Where the values of keys and secrets come from.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::mask::Mask;
use super::vault::Values;
use super::{StateDir, env_file};
use crate::base::problem::refuse;
use crate::model::config::Config;
use crate::model::names::Variable;

/// A value that must not be logged, so it has neither `Debug` nor `Display`.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: &str) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// Looks up secrets. A later env file wins over an earlier one, any file over the encrypted store,
/// and the store over the environment.
#[derive(Clone, Default)]
pub struct Secrets {
    pub files: Vec<PathBuf>,
    from_files: HashMap<String, String>,
    /// Shared between clones.
    stored: Arc<Mutex<StoredSecrets>>,
}

/// The encrypted store, as it was last read.
#[derive(Clone, Default)]
struct StoredSecrets {
    is_loaded: bool,
    changed_at: Option<Timestamp>,
    values: Values,
}

impl Secrets {
    pub fn load(env_files: &[PathBuf]) -> Result<Self> {
        let mut secrets = Self {
            files: env_files.into(),
            ..Self::default()
        };
        for path in env_files {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            secrets.from_files.extend(env_file::parse(path, &bytes)?);
        }
        Ok(secrets)
    }

    /// A copy that later changes to the store do not reach.
    pub fn as_of_now(&self) -> Self {
        Self {
            stored: Arc::new(Mutex::new(self.stored.lock().clone())),
            ..self.clone()
        }
    }

    /// Reads the store, unless it has not changed since the last time.
    pub fn refresh(&self, state_dir: &StateDir) -> Result<()> {
        let changed_at = state_dir.credentials_changed_at();
        let mut stored = self.stored.lock();
        if !stored.is_loaded || stored.changed_at != changed_at {
            *stored = StoredSecrets {
                is_loaded: true,
                changed_at,
                values: state_dir.stored_secrets()?,
            };
        }
        Ok(())
    }

    /// A blank value counts as none.
    pub fn get(&self, name: &Variable) -> Option<Secret> {
        let value = self.look_up(name)?;
        if value.trim().is_empty() {
            return None;
        }
        Some(Secret(value))
    }

    fn look_up(&self, name: &Variable) -> Option<String> {
        if let Some(value) = self.from_files.get(&**name) {
            return Some(value.clone());
        }
        if let Some(value) = self.stored.lock().values.get(name) {
            return Some(value.clone());
        }
        std::env::var(&**name).ok()
    }

    pub fn require(&self, name: &Variable) -> Result<Secret> {
        let Some(secret) = self.get(name) else {
            refuse!(
                "{name} is not set",
                "export it and start `agentlab up` again, or run `agentlab secret set {name}`"
            );
        };
        Ok(secret)
    }

    /// Returns all that the store holds or the config names. The rest of an env file is left out,
    /// because it may hold settings that are not secret.
    pub fn known(&self, config: &Config) -> Vec<(Variable, Secret)> {
        let mut names: BTreeSet<Variable> = self.stored.lock().values.keys().cloned().collect();
        names.extend(config.all_secrets());
        let mut known = Vec::new();
        for name in names {
            if let Some(secret) = self.get(&name) {
                known.push((name, secret));
            }
        }
        known
    }

    pub fn mask(&self, config: &Config) -> Mask {
        let known = self.known(config);
        Mask::new(known.iter().map(|(name, value)| (&**name, value.expose())))
    }
}
