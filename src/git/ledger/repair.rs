//! Mends a ledger that has lost objects.
//!
//! `git gc --prune=now` removes whatever no ref holds, and for an instant no ref holds a record
//! that is being written.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use git2::ObjectType;

use super::format::{FORMAT_FILE, Format};
use super::tampering::CHECKED_REMOTE_REF;
use super::{BRANCH, SPARE_REF, task_file};
use crate::git::program::{git, run};
use crate::git::{Entry, Repo, TreeEdits, oid, sha};
use crate::model::names::Sha;

pub struct Repair {
    /// How many commits were written again.
    pub rewritten: usize,
    /// The files of which a version is gone. Each has the nearest version that is left.
    pub incomplete: Vec<String>,
}

/// What git finds missing from the ledger's history, if anything.
pub fn damage(repo: &Repo) -> Option<String> {
    let tips = [repo.local_branch(BRANCH), repo.reference(SPARE_REF)];
    tips.into_iter()
        .flatten()
        .find_map(|tip| missing_from(repo, tip))
}

/// Writes the history again from its last whole commit, with every record that can still be read.
pub fn repair(repo: &Repo) -> Result<Repair> {
    let branch = format!("refs/heads/{BRANCH}");
    let history = readable_history(repo, &branch)?;
    let whole_count = history.partition_point(|commit| missing_from(repo, *commit).is_none());
    let (whole, damaged) = history.split_at(whole_count);
    let mut head = whole.last().copied();
    let mut incomplete = BTreeSet::new();
    for id in damaged {
        let commit = repo.commit(*id)?;
        let previous_tree = head.map(|head| repo.tree_of(head)).transpose()?;
        let tree = mend_tree(repo, commit.tree, previous_tree, &mut incomplete)?;
        head = Some(repo.commit_as_daemon(tree, head.as_slice(), &commit.message)?);
    }
    // While a ref or its log names a damaged commit, `git gc` and `git fetch` fail.
    repo.set_reference(SPARE_REF, head)?;
    repo.set_reference(CHECKED_REMOTE_REF, None)?;
    repo.set_reference(&branch, head)?;
    repo.git.reflog_delete(&branch)?;
    Ok(Repair {
        rewritten: damaged.len(),
        incomplete: incomplete.into_iter().collect(),
    })
}

/// Writes what is left of a damaged tree over the mended one before it.
fn mend_tree(
    repo: &Repo,
    damaged: Sha,
    previous: Option<Sha>,
    incomplete: &mut BTreeSet<String>,
) -> Result<Sha> {
    let mut salvage = Salvage {
        repo,
        edits: TreeEdits::new(),
        lost: Vec::new(),
    };
    salvage.read_folder("", damaged, previous)?;
    let has_lost_format = salvage.lost.iter().any(|path| path == FORMAT_FILE);
    if has_lost_format || (previous.is_none() && !salvage.edits.contains_key(FORMAT_FILE)) {
        Format::CURRENT.write(&mut salvage.edits);
    }
    let tree = repo.edit_tree(previous, &salvage.edits)?;

    let mut recovered = TreeEdits::new();
    if let Some(previous) = previous
        && !salvage.lost.is_empty()
    {
        for id in task_file::changed_ids(repo, Some(previous), tree)? {
            recovered.extend(task_file::recover_runs(repo, &id, previous, tree)?);
        }
    }
    incomplete.extend(salvage.lost);
    repo.edit_tree(Some(tree), &recovered)
}

fn missing_from(repo: &Repo, tip: Sha) -> Option<String> {
    let mut command = git(&repo.folder);
    command.args(["rev-list", "--objects", "--quiet", &tip.to_string()]);
    run(&mut command).err().map(|error| error.to_string())
}

/// The ledger's commits by first parents, oldest first. Where a commit itself is gone, the reflog
/// says what came before it.
fn readable_history(repo: &Repo, branch: &str) -> Result<Vec<Sha>> {
    let mut tips = vec![repo.reference(branch)];
    for entry in repo.git.reflog(branch)?.iter() {
        tips.push(Some(sha(entry.id_new())));
    }
    tips.push(repo.reference(SPARE_REF));
    tips.push(repo.remote_branch(BRANCH));

    let mut history = Vec::new();
    let mut seen = HashSet::new();
    'tips: for mut id in tips.into_iter().flatten() {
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
    edits: TreeEdits,
    lost: Vec<String>,
}

impl Salvage<'_> {
    fn read_folder(&mut self, folder: &str, tree: Sha, previous: Option<Sha>) -> Result<()> {
        let Ok(entries) = self.repo.git.find_tree(oid(tree)) else {
            self.lost.push(format!("{folder}*"));
            return Ok(());
        };
        let names: Vec<_> = entries
            .iter()
            .map(|entry| String::from_utf8_lossy(entry.name_bytes()).into_owned())
            .collect();
        let previous_entries = match previous {
            Some(previous) => self.repo.entries(previous, &names)?,
            None => vec![None; names.len()],
        };
        for ((entry, name), previous_entry) in entries.iter().zip(names).zip(previous_entries) {
            let id = sha(entry.id());
            if previous_entry.is_some_and(|previous| previous.id == id) {
                continue;
            }
            let path = format!("{folder}{name}");
            if entry.kind() == Some(ObjectType::Tree) {
                let previous_folder = previous_entry.and_then(Entry::folder);
                self.read_folder(&format!("{path}/"), id, previous_folder)?;
            } else if let Ok(bytes) = self.repo.blob(id) {
                self.edits.insert(path, Some(bytes));
            } else {
                self.lost.push(path);
            }
        }
        Ok(())
    }
}
