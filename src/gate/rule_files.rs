//! Reads the two files that an approval puts in force: the config and the signers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::signers::Signers;
use crate::git::{Entry, Repo};
use crate::model::config::Config;
use crate::model::console::{self, Origin};
use crate::model::names::Sha;
use crate::model::{Fault, layout};

/// The folder that holds both files.
const FOLDER: &str = ".agentlab";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UnusableFile {
    Missing { path: &'static str },
    Invalid { path: &'static str, fault: Fault },
}

impl fmt::Display for UnusableFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { path } => write!(out, "there is no file {path}"),
            Self::Invalid { path, fault } => out.write_str(&fault.at(path)),
        }
    }
}

#[derive(Clone)]
pub struct RuleFiles {
    pub config: Result<Arc<Config>, UnusableFile>,
    pub signers: Result<Arc<Signers>, UnusableFile>,
    /// It is read even from a config that is otherwise unusable, since it decides where a passkey
    /// may sign the approval that mends the config.
    pub console_url: Option<Origin>,
}

/// Most approvals share both files with the one before, so each version is parsed once.
#[derive(Clone, Default)]
pub struct RuleFileCache {
    /// By the tree of [`FOLDER`].
    by_folder: HashMap<Option<Sha>, RuleFiles>,
    /// By blob.
    configs: HashMap<Sha, Arc<Config>>,
    signers: HashMap<Sha, Arc<Signers>>,
}

impl RuleFileCache {
    pub fn read(&mut self, repo: &Repo, tree: Sha) -> Result<RuleFiles> {
        let folder = repo.entry(tree, FOLDER)?.and_then(Entry::folder);
        if let Some(files) = self.by_folder.get(&folder) {
            return Ok(files.clone());
        }
        let config = read(repo, tree, layout::CONFIG, Config::parse, &mut self.configs)?;
        let signers = read(
            repo,
            tree,
            layout::SIGNERS,
            Signers::parse,
            &mut self.signers,
        )?;
        let console_url = match &config {
            Ok(config) => config.console.url.clone(),
            Err(_) => read_console_url(repo, tree)?,
        };
        let files = RuleFiles {
            config,
            signers,
            console_url,
        };
        self.by_folder.insert(folder, files.clone());
        Ok(files)
    }
}

/// The config of a tree that need not be approved, to show or check it. It grants nothing.
pub fn read_config(repo: &Repo, tree: Sha) -> Result<Result<Arc<Config>, UnusableFile>> {
    read(
        repo,
        tree,
        layout::CONFIG,
        Config::parse,
        &mut HashMap::new(),
    )
}

fn read_console_url(repo: &Repo, tree: Sha) -> Result<Option<Origin>> {
    let parse = console::url_in_config;
    let url = read(repo, tree, layout::CONFIG, parse, &mut HashMap::new())?;
    Ok(url.ok().and_then(Arc::unwrap_or_clone))
}

/// The outer error is a repo that cannot be read.
fn read<T>(
    repo: &Repo,
    tree: Sha,
    path: &'static str,
    parse: fn(&[u8]) -> Result<T, Fault>,
    cache: &mut HashMap<Sha, Arc<T>>,
) -> Result<Result<Arc<T>, UnusableFile>> {
    let Some(entry) = repo.entry(tree, path)?.filter(|entry| entry.is_regular()) else {
        return Ok(Err(UnusableFile::Missing { path }));
    };
    if let Some(known) = cache.get(&entry.id) {
        return Ok(Ok(known.clone()));
    }
    let parsed = match repo.parse(entry.id, parse)? {
        Ok(parsed) => Arc::new(parsed),
        Err(fault) => return Ok(Err(UnusableFile::Invalid { path, fault })),
    };
    cache.insert(entry.id, parsed.clone());
    Ok(Ok(parsed))
}

/// Whether two trees have the same config and the same signers.
pub fn have_same_rules(repo: &Repo, one: Sha, other: Sha) -> Result<bool> {
    for path in [layout::CONFIG, layout::SIGNERS] {
        if repo.entry(one, path)? != repo.entry(other, path)? {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_that_keys_the_cache_holds_both_files() {
        assert!(layout::is_within(layout::CONFIG, FOLDER));
        assert!(layout::is_within(layout::SIGNERS, FOLDER));
    }
}
