//! One branch compared with trunk: whether its work has landed, and if not, where it conflicts.

use anyhow::Result;

use super::trunk_history::TrunkHistory;
use crate::git::{Change, FileMerge, LineCommit, Merge};
use crate::model::names::Sha;

/// What is known of a branch that has not landed. When trunk moves, only its new commits are read.
pub struct Trial {
    pub head: Sha,
    /// The head of trunk that the branch was last compared with.
    pub trunk: Sha,
    pub conflicts: Vec<String>,
    /// The merge base of the branch and trunk.
    fork: Sha,
    files: Vec<ChangedFile>,
    /// Trunk may have renamed one of the files, so any later commit can change the conflicts.
    needs_whole_merge: bool,
}

struct ChangedFile {
    /// What the branch did to it since the fork.
    change: Change,
    /// Trunk has changed it too since the fork.
    is_contested: bool,
}

pub enum TrialOutcome {
    /// This commit of trunk was the first to hold all of the work: by merge, squash or rebase. What
    /// is reverted or edited afterwards has still landed.
    Landed(Sha),
    NotLanded(Trial),
    /// The branch shares no history with trunk.
    Unrelated,
}

/// Compares the branch at `head`, whose run began from the trunk commit `base`, with trunk.
pub fn run(
    history: &mut TrunkHistory<'_>,
    head: Sha,
    base: Sha,
    previous: Option<Trial>,
) -> Result<TrialOutcome> {
    let Some(fork) = history.fork_point(head)? else {
        return Ok(TrialOutcome::Unrelated);
    };
    let (mut trial, not_landed_at) = match previous {
        Some(trial)
            if trial.head == head
                && trial.fork == fork
                && history.depth(trial.trunk)?.is_some() =>
        {
            let checked = trial.trunk;
            (trial, checked)
        }
        _ => (Trial::new(history, head, fork)?, base),
    };

    if trial.files.is_empty() {
        // Trunk has all that the branch has. That is a landing if the branch had any work.
        if has_work(history, head, base)?
            && let Some(depth) = history.arrival_depth(fork)?
            && let Some(commit) = history.line.at(depth)?
        {
            return Ok(TrialOutcome::Landed(commit.id));
        }
        trial.trunk = history.head;
        return Ok(TrialOutcome::NotLanded(trial));
    }

    let has_moved = trial.mark_contested_files(history)?;
    if trial.files.iter().all(|file| file.is_contested)
        && let Some(commit) = trial.find_squash(history, not_landed_at)?
    {
        return Ok(TrialOutcome::Landed(commit));
    }
    if has_moved || trial.needs_whole_merge {
        trial.find_conflicts(history)?;
    }
    trial.trunk = history.head;
    Ok(TrialOutcome::NotLanded(trial))
}

fn has_work(history: &TrunkHistory<'_>, head: Sha, base: Sha) -> Result<bool> {
    let repo = history.repo;
    match repo.merge_base(head, base)? {
        Some(start) => Ok(repo.tree_of(start)? != repo.tree_of(head)?),
        None => Ok(false),
    }
}

impl Trial {
    fn new(history: &TrunkHistory<'_>, head: Sha, fork: Sha) -> Result<Self> {
        let repo = history.repo;
        let changes = repo.changes(repo.tree_of(fork)?, repo.tree_of(head)?)?;
        let files = changes.into_iter().map(|change| ChangedFile {
            change,
            is_contested: false,
        });
        Ok(Self {
            head,
            trunk: fork,
            conflicts: Vec::new(),
            fork,
            files: files.collect(),
            needs_whole_merge: false,
        })
    }

    /// Returns whether trunk has changed any of the branch's files since `self.trunk`.
    fn mark_contested_files(&mut self, history: &mut TrunkHistory<'_>) -> Result<bool> {
        let count = history.count_after(self.trunk)?;
        let line_start = history.line.at(count)?;
        let mut has_moved = false;
        for file in &mut self.files {
            let path = &file.change.exact_path;
            // If the fork is on a side branch, the main line may have differed from it all along.
            let differs_at_start = match &line_start {
                Some(start) if start.id == self.trunk => false,
                Some(start) => history.repo.exact_entry(start.tree, path)? != file.change.old,
                None => true,
            };
            if differs_at_start || history.line.has_touched(path, count)? {
                file.is_contested = true;
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// The first commit of trunk after `since` that merging the branch would leave as it is.
    fn find_squash(&self, history: &mut TrunkHistory<'_>, since: Sha) -> Result<Option<Sha>> {
        let mut next_depth = history.count_after(since)?.checked_sub(1);
        while let Some(depth) = next_depth
            && let Some(commit) = history.line.at(depth)?
        {
            if let Some(missing) = self.first_missing_change(history, &commit)? {
                // No commit can hold the work until that file changes again.
                next_depth = history.line.oldest_edit(&missing.exact_path, depth)?;
            } else if history.repo.merge(commit.id, self.head)? == Merge::Tree(commit.tree) {
                return Ok(Some(commit.id));
            } else {
                next_depth = depth.checked_sub(1);
            }
        }
        Ok(None)
    }

    /// A change of the branch's that `commit` certainly lacks.
    fn first_missing_change(
        &self,
        history: &TrunkHistory<'_>,
        commit: &LineCommit,
    ) -> Result<Option<&Change>> {
        for ChangedFile { change, .. } in &self.files {
            match self.merge_file(history, commit.tree, change)? {
                FileMerge::ChangesOurs | FileMerge::Conflicts => return Ok(Some(change)),
                FileMerge::KeepsOurs | FileMerge::NeedsWholeMerge => {}
            }
        }
        Ok(None)
    }

    fn find_conflicts(&mut self, history: &TrunkHistory<'_>) -> Result<()> {
        let repo = history.repo;
        let trunk_tree = repo.tree_of(history.head)?;
        let mut conflicts = Vec::new();
        let mut needs_whole_merge = false;
        for file in self.files.iter().filter(|file| file.is_contested) {
            match self.merge_file(history, trunk_tree, &file.change)? {
                FileMerge::KeepsOurs | FileMerge::ChangesOurs => {}
                FileMerge::Conflicts => conflicts.push(file.change.path.to_string()),
                FileMerge::NeedsWholeMerge => needs_whole_merge = true,
            }
        }
        conflicts.sort();
        if needs_whole_merge {
            conflicts = repo.conflicts(self.fork, history.head, self.head)?;
        }
        self.conflicts = conflicts;
        self.needs_whole_merge = needs_whole_merge;
        Ok(())
    }

    fn merge_file(
        &self,
        history: &TrunkHistory<'_>,
        tree: Sha,
        change: &Change,
    ) -> Result<FileMerge> {
        let merge = history.repo.merge_file(tree, change)?;
        // What looks like two different new files may be one that both sides renamed.
        let may_be_renamed = merge == FileMerge::Conflicts
            && change.old.is_none()
            && self.files.iter().any(|file| file.change.new.is_none());
        if may_be_renamed {
            return Ok(FileMerge::NeedsWholeMerge);
        }
        Ok(merge)
    }
}
