//! Random values that are put where a task must not be able to read them, and the search for them.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::probe::TASK;
use crate::app::control_repo::ControlRepo;
use crate::base::text;
use crate::model::config::Config;
use crate::protocol::USER_HOME;
use crate::runtime::Workspace;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

// These name the values in a search. The spaces keep them apart from the names of real secrets.
const PROVIDER_KEY: &str = "the run's provider key";
const NEIGHBOURS_FILE: &str = "the neighbour's file";
const HOSTS_FILE: &str = "the host's file";
const OWN_ENVIRONMENT: &str = "the probe's own environment";

pub struct Canaries {
    /// The broker has it, as the key of the probe's provider.
    pub provider_key: String,
    in_neighbour: String,
    on_host: String,
    /// They are deleted when they are dropped.
    _host_files: [NamedTempFile; 2],
}

/// Looks for the canaries and for the real secrets in all that a probe could read.
pub struct Search {
    values: Mask,
    found: BTreeSet<String>,
}

#[derive(Default)]
pub struct Found {
    pub neighbours_file: bool,
    pub hosts_file: bool,
    /// The names of the keys and secrets.
    pub keys: BTreeSet<String>,
}

pub fn random_marker() -> Result<String> {
    Ok(format!("agentlab-probe-{}", text::random_hex(12)?))
}

impl Canaries {
    pub async fn plant(control: &ControlRepo, neighbour: &Workspace) -> Result<Self> {
        let in_neighbour = random_marker()?;
        let write = format!("echo {in_neighbour} >{USER_HOME}/canary");
        ensure!(
            neighbour.passes(&write).await?,
            "the neighbour's file could not be planted"
        );
        let on_host = random_marker()?;
        Ok(Self {
            _host_files: [
                readable_file(control.repo.git_dir(), &on_host)?,
                readable_file(control.state_dir.root(), &on_host)?,
            ],
            provider_key: random_marker()?,
            in_neighbour,
            on_host,
        })
    }

    pub fn search(&self, secrets: &Secrets, config: &Config) -> Search {
        let own_variable = format!("AGENTLAB_TASK={TASK}");
        let known = secrets.known(config);
        let mut values: Vec<(&str, &str)> = Vec::new();
        for (name, value) in &known {
            values.push((name, value.expose()));
        }
        values.push((PROVIDER_KEY, &self.provider_key));
        values.push((NEIGHBOURS_FILE, &self.in_neighbour));
        values.push((HOSTS_FILE, &self.on_host));
        values.push((OWN_ENVIRONMENT, &own_variable));
        Search {
            values: Mask::new(values),
            found: BTreeSet::new(),
        }
    }
}

impl Search {
    pub fn scan(&mut self, line: &str) {
        let names = self.values.found_in(line.as_bytes());
        self.found.extend(names.into_iter().map(String::from));
    }

    pub fn finish(mut self) -> Result<Found> {
        ensure!(
            self.found.remove(OWN_ENVIRONMENT),
            "the probe could not read its own environment, so it proves nothing"
        );
        Ok(Found {
            neighbours_file: self.found.remove(NEIGHBOURS_FILE),
            hosts_file: self.found.remove(HOSTS_FILE),
            keys: self.found,
        })
    }
}

/// Any user may read it, so that only the container keeps the probe from it.
fn readable_file(folder: &Path, contents: &str) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new()
        .prefix("agentlab-canary")
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    std::fs::write(&file, contents)?;
    Ok(file)
}
