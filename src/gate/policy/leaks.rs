//! Finds the secrets that a branch adds, in its files, their names and its commit messages.

use std::collections::BTreeSet;

use anyhow::Result;
use parking_lot::Mutex;

use super::violation::{Violation, Violations};
use crate::git::{Change, Commit, Entry, Mode, Repo};
use crate::model::names::Sha;
use crate::store::mask::{Leak, Mask};

const MAX_REMEMBERED_BLOBS: usize = 10_000;

/// Blobs that hold nothing in the format of a key. That search is slow, and every review of a
/// branch would repeat it.
static BLOBS_WITHOUT_KEYS: Mutex<BTreeSet<Sha>> = Mutex::new(BTreeSet::new());

pub struct LeakSearch<'a> {
    repo: &'a Repo,
    mask: &'a Mask,
    pub found: Violations,
}

impl<'a> LeakSearch<'a> {
    pub fn new(repo: &'a Repo, mask: &'a Mask) -> Self {
        Self {
            repo,
            mask,
            found: Violations::new(),
        }
    }

    /// A commit that has no parent is compared with `base_tree`.
    pub fn search_commit(&mut self, commit: &Commit, base_tree: Sha) -> Result<()> {
        for leak in self.mask.leaks_in(commit.message.as_bytes()) {
            let place = format!("commit {}", commit.id.short());
            self.found.push((place, Violation::SecretInMessage(leak)));
        }
        let mut parent_trees = Vec::new();
        for parent in &commit.parents {
            parent_trees.push(self.repo.tree_of(*parent)?);
        }
        let (first, others) = parent_trees.split_first().unwrap_or((&base_tree, &[]));
        for change in self.repo.changes(*first, commit.tree)? {
            self.search_change(&change, others)?;
        }
        Ok(())
    }

    /// A merge does not add what the trees of its `other_parents` already have.
    pub fn search_change(&mut self, change: &Change, other_parents: &[Sha]) -> Result<()> {
        let path = &change.path;
        let mut other_versions = Vec::new();
        for tree in other_parents {
            other_versions.push(self.repo.entry(*tree, path)?);
        }
        if other_versions.contains(&change.new) {
            return Ok(());
        }
        if change.old.is_none() {
            for leak in self.mask.leaks_in(path.as_bytes()) {
                self.found
                    .push((path.to_string(), Violation::SecretInName(leak)));
            }
        }
        let mut added = self.secrets_in(change.new)?;
        if added.is_empty() {
            return Ok(());
        }
        for earlier in other_versions.into_iter().chain([change.old]) {
            for leak in self.secrets_in(earlier)? {
                added.remove(&leak);
            }
        }
        for leak in added {
            self.found
                .push((path.to_string(), Violation::SecretInFile(leak)));
        }
        Ok(())
    }

    /// A link's blob is where it points, which is published like any file's content.
    fn secrets_in(&self, entry: Option<Entry>) -> Result<BTreeSet<Leak>> {
        let Some(entry) = entry.filter(|entry| entry.mode != Mode::Submodule) else {
            return Ok(BTreeSet::new());
        };
        let bytes = self.repo.blob(entry.id)?;
        let mut leaks = self.mask.known_values_in(&bytes);
        if !BLOBS_WITHOUT_KEYS.lock().contains(&entry.id) {
            let keys = Leak::keys_in(&bytes);
            if keys.is_empty() {
                remember_without_keys(entry.id);
            }
            leaks.extend(keys);
        }
        Ok(leaks)
    }
}

fn remember_without_keys(blob: Sha) {
    let mut blobs = BLOBS_WITHOUT_KEYS.lock();
    if blobs.len() >= MAX_REMEMBERED_BLOBS {
        blobs.clear();
    }
    blobs.insert(blob);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_known_by_their_format_and_words_are_not() {
        let leaks = |text: &str| Mask::default().leaks_in(text.as_bytes());
        let key = format!("token: sk-ant-{}", "a1".repeat(20));
        assert_eq!(
            leaks(&key).first().unwrap().description,
            "what looks like an Anthropic or OpenAI key"
        );
        assert!(leaks("disk-admin-alert-for-the-monitoring-stack sk-ant-... AKIA").is_empty());
    }
}
