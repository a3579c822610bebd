//! Where the values of keys and secrets come from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::StateDir;
use super::mask::Mask;
use super::vault::Values;
use crate::base::problem::problem;
use crate::model;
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

/// A later file wins over an earlier one, any file over the store, and the store over the environment.
#[derive(Clone, Default)]
pub struct Secrets {
    pub files: Vec<PathBuf>,
    from_files: HashMap<String, String>,
    /// Shared between clones, with when it was last changed.
    stored: Arc<Mutex<(Option<Option<Timestamp>>, Values)>>,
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
            secrets.from_files.extend(parse(path, &bytes)?);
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

    /// Reads the store, unless it is as it was the last time.
    pub fn refresh(&self, home: &StateDir) -> Result<()> {
        let (changed_at, mut stored) = (Some(home.credentials_changed_at()), self.stored.lock());
        if stored.0 != changed_at {
            *stored = (changed_at, home.stored_secrets()?);
        }
        Ok(())
    }

    pub fn get(&self, name: &Variable) -> Option<Secret> {
        let stored = || self.stored.lock().1.get(name).cloned();
        let value = self
            .from_files
            .get(&**name)
            .cloned()
            .or_else(stored)
            .or_else(|| std::env::var(&**name).ok());
        value.filter(|value| !value.trim().is_empty()).map(Secret)
    }

    pub fn require(&self, name: &Variable) -> Result<Secret> {
        self.get(name).ok_or_else(|| {
            problem(
                format!("{name} is not set"),
                format!(
                    "export it and start `agentlab up` again, or run `agentlab secret set {name}`"
                ),
            )
        })
    }

    /// All that the store holds or the config names. An env file may hold settings that are no secret.
    pub fn known(&self, config: &Config) -> Vec<(Variable, Secret)> {
        let mut names: BTreeSet<Variable> = self.stored.lock().1.keys().cloned().collect();
        names.extend(config.all_secrets());
        names
            .into_iter()
            .filter_map(|name| Some((name.clone(), self.get(&name)?)))
            .collect()
    }

    pub fn mask(&self, config: &Config) -> Mask {
        Mask::new(
            self.known(config)
                .iter()
                .map(|(name, value)| (&**name, value.expose())),
        )
    }
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<(String, String)>> {
    let path = path.display().to_string();
    let hint =
        "write NAME=value, with the value in single quotes if it holds spaces, quotes or `$`";
    let text = model::decode(bytes).map_err(|fault| problem(fault.at(&path), hint))?;
    // Unquoted, `pa$word` would silently become `pa`.
    let expands = |line: &str| {
        line.split_once('=').is_some_and(|(name, value)| {
            !name.trim_start().starts_with('#')
                && !value.trim_start().starts_with('\'')
                && value
                    .replace("\\$", "")
                    .split(" #")
                    .next()
                    .is_some_and(|value| value.contains('$'))
        })
    };
    if let Some(index) = text.lines().position(expands) {
        return Err(problem(
            format!(
                "{path}:{}: this `$` could be a variable or part of the value",
                index + 1
            ),
            hint,
        ));
    }
    // The parser's own message would quote the line, and with it the secret.
    dotenvy::from_read_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| {
            let line = match error {
                dotenvy::Error::LineParse(rest, _) => text
                    .find(rest.trim())
                    .map(|offset| text[..offset].matches('\n').count()),
                _ => None,
            };
            problem(
                format!(
                    "{path}:{}: this line is not NAME=value",
                    line.unwrap_or(0) + 1
                ),
                hint,
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let values = parse(
            Path::new("e"),
            b"\xef\xbb\xbfexport A=1\r\n\r\n# costs $5\r\nB='pa$word'\r\n",
        )
        .unwrap();
        assert_eq!(
            values,
            [("A".into(), "1".into()), ("B".into(), "pa$word".into())]
        );
    }

    #[test]
    fn an_error_names_the_line_and_never_the_value() {
        for text in ["A=1\nB=hunter2 two\n", "A=1\nB=hunter2$two\n"] {
            let error = crate::base::problem::one_line(
                &parse(Path::new("e"), text.as_bytes()).unwrap_err(),
            );
            assert!(
                error.starts_with("e:2: ") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
