//! Random values that are put where a task must not be able to read them, and the search for them.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::Suite;
use super::probe::TASK;
use crate::base::text;
use crate::model::config::Config;
use crate::protocol::USER_HOME;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;

// These name the values in a search. The spaces keep them apart from the names of real secrets.
const PROVIDER_KEY: &str = "the run's provider key";
const NEIGHBOURS_FILE: &str = "the neighbour's file";
const HOSTS_FILE: &str = "the host's file";
const OTHER_CLIENTS_FILE: &str = "another client's file";
const OWN_ENVIRONMENT: &str = "the probe's own environment";

pub struct Canaries {
    /// The broker has it, as the key of the probe's provider.
    pub provider_key: String,
    in_neighbour: String,
    on_host: String,
    of_other_client: String,
    /// They are deleted when they are dropped.
    _host_files: Vec<NamedTempFile>,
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
    pub other_clients_file: bool,
    /// The names of the keys and secrets.
    pub keys: BTreeSet<String>,
}

pub fn random_marker() -> Result<String> {
    Ok(format!("agentlab-probe-{}", text::random_hex(12)?))
}

impl Canaries {
    pub async fn plant(suite: &Suite<'_>) -> Result<Self> {
        let control = suite.control;
        let in_neighbour = random_marker()?;
        let write = format!("echo {in_neighbour} >{USER_HOME}/canary");
        ensure!(
            suite.neighbour.passes(&write).await?,
            "the neighbour's file could not be planted"
        );
        let on_host = random_marker()?;
        let mut host_files = vec![
            readable_file(control.repo.git_dir(), &on_host)?,
            readable_file(control.state_dir.root(), &on_host)?,
        ];
        let of_other_client = random_marker()?;
        for folder in folders_of_other_clients(suite) {
            match readable_file(&folder, &of_other_client) {
                Ok(file) => host_files.push(file),
                // An intake folder may be another account's.
                Err(_) => {
                    tracing::warn!("{} is not writable, so it is not tested", folder.display())
                }
            }
        }
        Ok(Self {
            _host_files: host_files,
            of_other_client,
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
        values.push((OTHER_CLIENTS_FILE, &self.of_other_client));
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
            other_clients_file: self.found.remove(OTHER_CLIENTS_FILE),
            keys: self.found,
        })
    }
}

/// The mirrors of all other projects, and the mounts that a project's workspace must not have.
fn folders_of_other_clients(suite: &Suite<'_>) -> Vec<PathBuf> {
    let Some(own) = suite.project else {
        return Vec::new();
    };
    let config = &suite.trunk.approved.config;
    let mut folders = Vec::new();
    for (name, project) in config
        .projects
        .iter()
        .filter(|(name, _)| **name != own.name)
    {
        folders.push(suite.control.repo.mirror_folder(name, &project.value));
    }
    for folder in config.folders_of_others(Some(&own.name)) {
        folders.push(folder.path.into());
    }
    folders.retain(|folder| folder.is_dir());
    folders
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
