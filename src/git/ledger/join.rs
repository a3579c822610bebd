//! Brings the remote's ledger into this repo's. If both have moved, a merge commit keeps both
//! histories.

use anyhow::Result;

use super::BRANCH;
use super::format::{EXECUTIONS_FOLDER, Format};
use super::task_file::{self, StoredTask};
use crate::git::{Repo, TreeEdits};
use crate::model::layout;
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::records::{ExecutionRecord, TaskRecord};

pub fn take_in(repo: &Repo) -> Result<()> {
    let Some(theirs) = repo.remote_branch(BRANCH) else {
        return Ok(());
    };
    let ours = repo.local_branch(BRANCH);
    let joined = match ours {
        Some(ours) if repo.contains(ours, theirs)? => return Ok(()),
        Some(ours) if !repo.contains(theirs, ours)? => join(repo, ours, theirs)?,
        _ => theirs,
    };
    repo.move_branch(BRANCH, ours, joined)
}

/// The trees of a three-way merge. Two ledgers that were started apart have no base.
struct Trees {
    base: Option<Sha>,
    ours: Sha,
    theirs: Sha,
}

/// Starts from their tree, and writes over it each of our records that stands.
pub(super) fn join(repo: &Repo, ours: Sha, theirs: Sha) -> Result<Sha> {
    let base = repo.merge_base(ours, theirs)?;
    let trees = Trees {
        base: base.map(|base| repo.tree_of(base)).transpose()?,
        ours: repo.tree_of(ours)?,
        theirs: repo.tree_of(theirs)?,
    };
    let format = Format::of(repo, trees.theirs)?.max(Format::of(repo, trees.ours)?);
    let mut edits = our_single_files(repo, &trees)?;
    edits.extend(our_tasks(repo, &trees)?);
    format.write(&mut edits);
    let tree = repo.edit_tree(Some(trees.theirs), &edits)?;
    repo.commit_as_daemon(tree, &[ours, theirs], "Join the remote's ledger\n")
}

/// Our files that stand, other than those of tasks.
///
/// The remote decides who owns the ledger and who has claimed an execution, since it accepted
/// that first.
fn our_single_files(repo: &Repo, trees: &Trees) -> Result<TreeEdits> {
    let mut edits = TreeEdits::new();
    for change in repo.changes_under("", trees.base, trees.ours)? {
        if task_file::is_task_path(&change.path) {
            continue;
        }
        let Some(our_file) = change.new.filter(|entry| entry.is_regular()) else {
            continue;
        };
        let ours_stands = match repo.entry(trees.theirs, &change.path)? {
            Some(theirs) if theirs.is_regular() && Some(theirs) != change.old => {
                layout::is_within(&change.path, EXECUTIONS_FOLDER)
                    && is_unclaimed(&repo.blob(theirs.id)?)
            }
            _ => true,
        };
        if ours_stands {
            edits.insert(change.path.to_string(), Some(repo.blob(our_file.id)?));
        }
    }
    Ok(edits)
}

fn is_unclaimed(execution: &[u8]) -> bool {
    serde_json::from_slice::<ExecutionRecord>(execution)
        .is_ok_and(|record| record.progress.state == Stage::Pending)
}

/// The files of our tasks that stand. A task is taken whole from one side.
///
/// Records are compared, not files, since a migration changes the files and not the record.
fn our_tasks(repo: &Repo, trees: &Trees) -> Result<TreeEdits> {
    let ids = task_file::changed_ids(repo, trees.base, trees.ours)?;
    let our_tasks = task_file::read_many(repo, trees.ours, &ids)?;
    let their_tasks = task_file::read_many(repo, trees.theirs, &ids)?;
    let base_tasks = match trees.base {
        Some(base) => task_file::read_many(repo, base, &ids)?,
        None => vec![None; ids.len()],
    };
    let mut edits = TreeEdits::new();
    for (index, id) in ids.iter().enumerate() {
        let Some(ours) = record_of(&our_tasks[index]) else {
            continue;
        };
        let base = record_of(&base_tasks[index]);
        let ours_stands = match record_of(&their_tasks[index]) {
            None => true,
            Some(theirs) if Some(theirs) == base => true,
            Some(_) if Some(ours) == base => false,
            Some(theirs) => ours.ok().map(TaskProgress::of) > theirs.ok().map(TaskProgress::of),
        };
        if ours_stands {
            edits.extend(task_file::copy(repo, id, trees.ours, trees.theirs)?);
        }
    }
    Ok(edits)
}

fn record_of(task: &Option<Result<StoredTask, String>>) -> Option<Result<&TaskRecord, &String>> {
    Some(task.as_ref()?.as_ref().map(|stored| &*stored.record))
}

/// How far a task has got. The fields are compared in this order.
#[derive(PartialEq, PartialOrd)]
struct TaskProgress {
    generation: usize,
    runs: usize,
    ended_runs: usize,
    has_landed: bool,
}

impl TaskProgress {
    fn of(record: &TaskRecord) -> Self {
        Self {
            generation: record.generation,
            runs: record.runs.len(),
            ended_runs: record.all_runs().filter(|run| run.end.is_some()).count(),
            has_landed: record.landing.is_some(),
        }
    }
}
