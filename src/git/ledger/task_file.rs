//! How a task's record is spread over files.
//!
//! `tasks/XX/ID.json` holds the task's landing and its latest runs, so most tasks are one blob. A
//! run that drops out of those moves to a file of its own under `history/XX/ID/`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::format::{read_json, shard, to_json, unreadable};
use crate::git::{Change, Entry, Repo, TreeEdits};
use crate::model::names::{Sha, TaskId};
use crate::model::records::{Delivery, Landing, Pushed, Run, TaskRecord, WorkState};

const TASKS_FOLDER: &str = "tasks";
const HISTORY_FOLDER: &str = "history";
/// How many runs of each list stay in the task's own file.
const LATEST_RUNS: usize = 2;

/// The content of `tasks/XX/ID.json`.
#[derive(Serialize, Deserialize)]
struct TaskFile {
    id: TaskId,
    #[serde(default, skip_serializing_if = "EarlierCounts::is_empty")]
    earlier: EarlierCounts,
    runs: Vec<Run>,
    landing: Option<Landing>,
    opinions: Vec<Run>,
    #[serde(default)]
    generation: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former_runs: Vec<Run>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    work_state: Option<WorkState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delivery: Option<Delivery>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_pushes: Vec<Pushed>,
}

/// How many runs at the start of each list are in files of their own.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct EarlierCounts {
    runs: usize,
    opinions: usize,
    former_runs: usize,
}

impl EarlierCounts {
    fn for_record(record: &TaskRecord) -> Self {
        Self {
            runs: record.runs.len().saturating_sub(LATEST_RUNS),
            opinions: record.opinions.len().saturating_sub(LATEST_RUNS),
            former_runs: record.former_runs.len().saturating_sub(LATEST_RUNS),
        }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn of(self, list: RunList) -> usize {
        match list {
            RunList::Runs => self.runs,
            RunList::Opinions => self.opinions,
            RunList::FormerRuns => self.former_runs,
        }
    }
}

/// The name of each list is also the name of its folder in the ledger.
#[derive(Clone, Copy, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum RunList {
    Runs,
    Opinions,
    FormerRuns,
}

impl RunList {
    fn of(self, record: &TaskRecord) -> &[Run] {
        match self {
            Self::Runs => &record.runs,
            Self::Opinions => &record.opinions,
            Self::FormerRuns => &record.former_runs,
        }
    }

    fn of_mut(self, record: &mut TaskRecord) -> &mut Vec<Run> {
        match self {
            Self::Runs => &mut record.runs,
            Self::Opinions => &mut record.opinions,
            Self::FormerRuns => &mut record.former_runs,
        }
    }

    /// The file of the run at `index`. Two levels of folders keep each to 100 entries.
    fn path(self, history_folder: &str, index: usize) -> String {
        let number = index + 1;
        let ten_thousands = number / 10_000;
        let hundreds = number / 100 % 100;
        format!("{history_folder}/{self}/{ten_thousands}/{hundreds:02}/{number}.json")
    }
}

/// A task's whole record, and where it was read from.
#[derive(Clone)]
pub struct StoredTask {
    pub record: Arc<TaskRecord>,
    earlier: EarlierCounts,
    /// The root of the ledger.
    tree: Sha,
}

fn task_path(id: &TaskId) -> String {
    format!("{TASKS_FOLDER}/{}/{id}.json", shard(id))
}

fn history_folder(id: &TaskId) -> String {
    format!("{HISTORY_FOLDER}/{}/{id}", shard(id))
}

/// Whether a path of the ledger is part of some task's record.
pub fn is_task_path(path: &str) -> bool {
    matches!(path.split('/').next(), Some(TASKS_FOLDER | HISTORY_FOLDER))
}

pub fn has_any(repo: &Repo, tree: Sha) -> Result<bool> {
    Ok(repo.entry(tree, TASKS_FOLDER)?.is_some())
}

/// The tasks whose files differ between two trees, sorted.
pub fn changed_ids(repo: &Repo, old: Option<Sha>, new: Sha) -> Result<Vec<TaskId>> {
    let mut changes = repo.changes_under(TASKS_FOLDER, old, new)?;
    if old.is_some() {
        changes.extend(repo.changes_under(HISTORY_FOLDER, old, new)?);
    }
    let mut ids = BTreeSet::new();
    for change in &changes {
        let name = if change.path.starts_with(TASKS_FOLDER) {
            Some(change.path.stem())
        } else {
            change.path.split('/').nth(2)
        };
        if let Some(id) = name.and_then(|name| name.parse().ok()) {
            ids.insert(id);
        }
    }
    Ok(ids.into_iter().collect())
}

/// Reads one task. The earlier runs that have not changed since `outdated` are not parsed again.
pub fn read(
    repo: &Repo,
    tree: Sha,
    id: &TaskId,
    outdated: Option<StoredTask>,
) -> Result<Option<Result<StoredTask, String>>> {
    let entry = repo.entry(tree, &task_path(id))?;
    read_entry(repo, tree, id, entry, outdated)
}

/// Reads tasks on every core, in the order of `ids`.
pub fn read_many(
    repo: &Repo,
    tree: Sha,
    ids: &[TaskId],
) -> Result<Vec<Option<Result<StoredTask, String>>>> {
    let files = find_files(repo, tree, ids)?;
    repo.read_each(&files, |repo, (id, entry)| {
        read_entry(repo, tree, id, *entry, None)
    })
}

/// Looks up each task's file, and reads each folder only once.
fn find_files<'a>(
    repo: &Repo,
    tree: Sha,
    ids: &'a [TaskId],
) -> Result<Vec<(&'a TaskId, Option<Entry>)>> {
    let mut files: Vec<_> = ids.iter().map(|id| (id, None)).collect();
    let Some(tasks) = repo.entry(tree, TASKS_FOLDER)?.and_then(Entry::folder) else {
        return Ok(files);
    };
    let mut indexes_by_shard = HashMap::<String, Vec<usize>>::new();
    for (index, id) in ids.iter().enumerate() {
        indexes_by_shard.entry(shard(id)).or_default().push(index);
    }
    let shards = repo.entries(tasks, indexes_by_shard.keys())?;
    for (indexes, shard) in indexes_by_shard.values().zip(shards) {
        let Some(folder) = shard.and_then(Entry::folder) else {
            continue;
        };
        let names = indexes.iter().map(|index| format!("{}.json", ids[*index]));
        for (index, entry) in indexes.iter().zip(repo.entries(folder, names)?) {
            files[*index].1 = entry;
        }
    }
    Ok(files)
}

fn read_entry(
    repo: &Repo,
    tree: Sha,
    id: &TaskId,
    entry: Option<Entry>,
    outdated: Option<StoredTask>,
) -> Result<Option<Result<StoredTask, String>>> {
    let file: TaskFile = match read_json(repo, &task_path(id), entry)? {
        Some(Ok(file)) => file,
        Some(Err(reason)) => return Ok(Some(Err(reason))),
        None => return Ok(None),
    };
    let mut record = TaskRecord::new(file.id);
    if !file.earlier.is_empty() {
        let mut history = HistoryReader::new(repo, tree, id, outdated)?;
        for &list in RunList::VARIANTS {
            match history.read(list, file.earlier.of(list))? {
                Ok(runs) => *list.of_mut(&mut record) = runs,
                Err(reason) => return Ok(Some(Err(reason))),
            }
        }
    }
    append_exactly(&mut record.runs, file.runs);
    append_exactly(&mut record.opinions, file.opinions);
    append_exactly(&mut record.former_runs, file.former_runs);
    record.landing = file.landing;
    record.generation = file.generation;
    record.work_state = file.work_state;
    record.delivery = file.delivery;
    record.earlier_pushes = file.earlier_pushes;
    Ok(Some(Ok(StoredTask {
        record: Arc::new(record),
        earlier: file.earlier,
        tree,
    })))
}

/// A list that grows by itself reserves room for four runs, and most tasks have one.
fn append_exactly(runs: &mut Vec<Run>, more: Vec<Run>) {
    runs.reserve_exact(more.len());
    runs.extend(more);
}

/// Reads the runs of one task that have files of their own.
struct HistoryReader<'a> {
    repo: &'a Repo,
    tree: Sha,
    folder: String,
    /// The files that differ from those of `known`. `None` is a file that was removed.
    changed: HashMap<String, Option<Entry>>,
    /// The earlier runs as they were last read.
    known: TaskRecord,
}

impl<'a> HistoryReader<'a> {
    fn new(repo: &'a Repo, tree: Sha, id: &TaskId, outdated: Option<StoredTask>) -> Result<Self> {
        let folder = history_folder(id);
        let mut known = TaskRecord::new(id.clone());
        // The old tree may have been pruned, if the branch was reset. Then all is read afresh.
        let changes = if let Some(outdated) = outdated
            && let Ok(changes) = repo.changes_under(&folder, Some(outdated.tree), tree)
        {
            known = Arc::unwrap_or_clone(outdated.record);
            for &list in RunList::VARIANTS {
                list.of_mut(&mut known).truncate(outdated.earlier.of(list));
            }
            changes
        } else {
            repo.changes_under(&folder, None, tree)?
        };
        let changed = changes
            .into_iter()
            .map(|change| (change.path.to_string(), change.new))
            .collect();
        Ok(Self {
            repo,
            tree,
            folder,
            changed,
            known,
        })
    }

    /// The first `count` runs of a list, or the reason why one cannot be read.
    fn read(&mut self, list: RunList, count: usize) -> Result<Result<Vec<Run>, String>> {
        let mut known_runs = std::mem::take(list.of_mut(&mut self.known)).into_iter();
        let mut runs = Vec::new();
        for index in 0..count {
            let path = list.path(&self.folder, index);
            let entry = match (self.changed.get(&path), known_runs.next()) {
                (Some(entry), _) => *entry,
                (None, Some(run)) => {
                    runs.push(run);
                    continue;
                }
                (None, None) => self.repo.entry(self.tree, &path)?,
            };
            match read_json(self.repo, &path, entry)? {
                Some(Ok(run)) => runs.push(run),
                Some(Err(reason)) => return Ok(Err(reason)),
                None => return Ok(Err(unreadable(&path, "it is missing"))),
            }
        }
        Ok(Ok(runs))
    }
}

/// What to write so that a tree which holds `stored` holds `record` in its place.
pub fn edits(id: &TaskId, stored: Option<&StoredTask>, record: &TaskRecord) -> Result<TreeEdits> {
    let earlier = EarlierCounts::for_record(record);
    let folder = history_folder(id);
    let mut edits = TreeEdits::new();
    for &list in RunList::VARIANTS {
        let runs = &list.of(record)[..earlier.of(list)];
        let stored_runs = match stored {
            Some(stored) => &list.of(&stored.record)[..stored.earlier.of(list)],
            None => &[],
        };
        for (index, run) in runs.iter().enumerate() {
            if stored_runs.get(index) != Some(run) {
                edits.insert(list.path(&folder, index), Some(to_json(run)?));
            }
        }
        for index in runs.len()..stored_runs.len() {
            edits.insert(list.path(&folder, index), None);
        }
    }
    let file = TaskFile {
        id: record.id.clone(),
        earlier,
        runs: record.runs[earlier.runs..].to_vec(),
        landing: record.landing.clone(),
        opinions: record.opinions[earlier.opinions..].to_vec(),
        generation: record.generation,
        work_state: record.work_state.clone(),
        delivery: record.delivery.clone(),
        earlier_pushes: record.earlier_pushes.clone(),
        former_runs: record.former_runs[earlier.former_runs..].to_vec(),
    };
    edits.insert(task_path(id), Some(to_json(&file)?));
    Ok(edits)
}

/// What turns a tree of format 1 into format 2. A file that cannot be read is left as it is.
pub fn split_long_files(repo: &Repo, tree: Sha) -> Result<TreeEdits> {
    let ids = changed_ids(repo, None, tree)?;
    let files = find_files(repo, tree, &ids)?;
    let edits_by_task = repo.read_each(&files, |repo, (id, entry)| {
        match read_entry(repo, tree, id, *entry, None)? {
            Some(Ok(stored)) if stored.earlier != EarlierCounts::for_record(&stored.record) => {
                edits(id, Some(&stored), &stored.record)
            }
            _ => Ok(TreeEdits::new()),
        }
    })?;
    Ok(edits_by_task.into_iter().flatten().collect())
}

/// What to write in the tree `to`, so that it has a task's files exactly as `from` has them.
pub fn copy(repo: &Repo, id: &TaskId, from: Sha, to: Sha) -> Result<TreeEdits> {
    let content = |entry: Option<Entry>| entry.map(|entry| repo.blob(entry.id)).transpose();
    let mut edits = TreeEdits::new();
    for Change { path, new, .. } in repo.changes_under(&history_folder(id), Some(to), from)? {
        edits.insert(path.to_string(), content(new)?);
    }
    let path = task_path(id);
    let file = content(repo.entry(from, &path)?)?;
    edits.insert(path, file);
    Ok(edits)
}

/// The files of earlier runs that `tree` lacks, made again from the record in `previous_tree`,
/// where those runs were still in the task's own file.
pub fn recover_runs(repo: &Repo, id: &TaskId, previous_tree: Sha, tree: Sha) -> Result<TreeEdits> {
    let mut edits = TreeEdits::new();
    let path = task_path(id);
    let Some(Ok(file)) = read_json::<TaskFile>(repo, &path, repo.entry(tree, &path)?)? else {
        return Ok(edits);
    };
    let Some(Ok(mut previous)) = read(repo, previous_tree, id, None)? else {
        return Ok(edits);
    };
    if file.generation > previous.record.generation {
        previous.record = Arc::new(Arc::unwrap_or_clone(previous.record).for_next_task());
    }
    let folder = history_folder(id);
    for &list in RunList::VARIANTS {
        let runs = list.of(&previous.record).iter().take(file.earlier.of(list));
        for (index, run) in runs.enumerate() {
            let path = list.path(&folder, index);
            if repo.entry(tree, &path)?.is_none() {
                edits.insert(path, Some(to_json(run)?));
            }
        }
    }
    Ok(edits)
}
