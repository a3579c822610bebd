//! Mends a ledger that has lost objects.
//!
//! `git gc --prune=now` removes whatever no ref holds, and for an instant no ref holds a record that is being written.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use git2::ObjectType;

use super::{BRANCH, FORMAT, SPARE};
use crate::git::program::{git, run};
use crate::git::{Repo, oid, sha};
use crate::model::names::Sha;

pub struct Repair {
    /// How many commits were written again.
    pub rewritten: usize,
    /// The files of which a version is gone. Each has the nearest version that is left.
    pub incomplete: Vec<String>,
}

/// What git finds missing from the ledger's history, if anything.
pub fn damage(repo: &Repo) -> Option<String> {
    let tips = [repo.local_branch(BRANCH), repo.reference(SPARE)];
    tips.into_iter()
        .flatten()
        .find_map(|tip| missing_from(repo, tip))
}

/// Writes the history again from its last whole commit, with every record that can still be read.
pub fn repair(repo: &Repo) -> Result<Repair> {
    let branch = format!("refs/heads/{BRANCH}");
    let history = readable_history(repo, &branch)?;
    let whole = history.partition_point(|commit| missing_from(repo, *commit).is_none());
    let mut head = history[..whole].last().copied();
    let mut incomplete = Vec::new();
    for id in &history[whole..] {
        let commit = repo.commit(*id)?;
        let tree = head.map(|head| repo.tree_of(head)).transpose()?;
        let mut salvage = Salvage {
            repo,
            files: BTreeMap::new(),
            lost: &mut incomplete,
        };
        salvage
            .files
            .insert("FORMAT".into(), format!("{FORMAT}\n").into_bytes());
        salvage.read_folder("", commit.tree, tree)?;
        let tree = repo.tree_with(tree, &salvage.files)?;
        head = Some(repo.commit_as_daemon(tree, head.as_slice(), &commit.message)?);
    }
    // While a ref or its log names a damaged commit, `git gc` and `git fetch` fail.
    repo.set_reference(SPARE, head)?;
    repo.set_reference(&branch, head)?;
    repo.git.reflog_delete(&branch)?;
    incomplete.sort();
    incomplete.dedup();
    Ok(Repair {
        rewritten: history.len() - whole,
        incomplete,
    })
}

fn missing_from(repo: &Repo, tip: Sha) -> Option<String> {
    let listed = run(
        git(&repo.folder)
            .args(["rev-list", "--objects", "--quiet"])
            .arg(tip.to_string()),
        "",
    );
    listed.err().map(|error| error.to_string())
}

/// Oldest first, by first parents. Where a commit itself is gone, the reflog says what came before it.
fn readable_history(repo: &Repo, branch: &str) -> Result<Vec<Sha>> {
    let mut tips: Vec<Sha> = repo.reference(branch).into_iter().collect();
    tips.extend(
        repo.git
            .reflog(branch)?
            .iter()
            .map(|entry| sha(entry.id_new())),
    );
    tips.extend(repo.reference(SPARE));
    tips.extend(repo.remote_branch(BRANCH));
    let mut history = Vec::new();
    let mut seen = HashSet::new();
    'tips: for mut id in tips {
        while seen.insert(id)
            && let Ok(commit) = repo.commit(id)
        {
            history.push(id);
            let Some(parent) = commit.parents.first() else {
                break 'tips;
            };
            id = *parent;
        }
    }
    history.reverse();
    Ok(history)
}

/// The files of a damaged commit that differ from the mended one before it.
struct Salvage<'a> {
    repo: &'a Repo,
    files: BTreeMap<String, Vec<u8>>,
    lost: &'a mut Vec<String>,
}

impl Salvage<'_> {
    fn read_folder(&mut self, folder: &str, tree: Sha, before: Option<Sha>) -> Result<()> {
        let Ok(entries) = self.repo.git.find_tree(oid(tree)) else {
            self.lost.push(format!("{folder}*"));
            return Ok(());
        };
        for entry in &entries {
            let name = String::from_utf8_lossy(entry.name_bytes());
            let id = sha(entry.id());
            let earlier = before
                .map(|before| self.repo.entry(before, &name))
                .transpose()?
                .flatten();
            if earlier.is_some_and(|earlier| earlier.id == id) {
                continue;
            }
            let path = format!("{folder}{name}");
            if entry.kind() == Some(ObjectType::Tree) {
                self.read_folder(
                    &format!("{path}/"),
                    id,
                    earlier.and_then(|earlier| earlier.folder()),
                )?;
            } else if let Ok(bytes) = self.repo.blob(id) {
                self.files.insert(path, bytes);
            } else {
                self.lost.push(path);
            }
        }
        Ok(())
    }
}
