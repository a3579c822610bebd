//! Pairs each task file on trunk with its record in the ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::Trunk;
use crate::base::text;
use crate::git::ledger::Ledger;
use crate::git::{Change, Entry, Repo};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha, TaskId, slug};
use crate::model::records::TaskRecord;
use crate::model::task::{Status, Task};
use crate::model::task_facts::TaskFacts;

pub type Parsed = Result<Arc<Task>, String>;

/// The task files of the tree that was last read.
#[derive(Default)]
pub struct TaskFiles {
    tree: Option<Sha>,
    folders: Vec<RepoPath>,
    parsed: BTreeMap<(TaskId, RepoPath), Parsed>,
    /// Each file's id and blob.
    files: HashMap<RepoPath, (TaskId, Sha)>,
    arrivals: HashMap<RepoPath, Timestamp>,
}

impl TaskFiles {
    /// Parses only the files that have changed.
    fn catch_up(&mut self, repo: &Repo, trunk: &Trunk) -> Result<()> {
        let config = &trunk.approved.config;
        let folders: Vec<RepoPath> = config
            .tasks
            .iter()
            .map(|folder| RepoPath::root().child(&folder.0))
            .collect();
        if folders != self.folders {
            *self = Self {
                folders,
                ..Self::default()
            };
        }
        let mut changes = Vec::new();
        for folder in &self.folders {
            changes.extend(repo.changes_under(folder, self.tree, trunk.tree)?);
        }
        changes.retain(|change| is_task_file(config, &change.path));
        let read = |repo: &Repo, change: &Change| {
            change
                .new
                .map(|entry| Ok((entry.id, parse(repo, &change.path, entry)?)))
                .transpose()
        };
        let tasks = repo.read_each(&changes, read)?;
        for (Change { path, .. }, task) in changes.into_iter().zip(tasks) {
            self.arrivals.remove(&path);
            if let Some((id, _)) = self.files.remove(&path) {
                self.parsed.remove(&(id, path.clone()));
            }
            if let Some((blob, task)) = task {
                let id = task
                    .as_ref()
                    .map_or_else(|_| stand_in_id(&path), |task| task.id.clone());
                self.files.insert(path.clone(), (id.clone(), blob));
                self.parsed.insert((id, path), task);
            }
        }
        self.tree = Some(trunk.tree);
        Ok(())
    }

    pub fn sources(
        &mut self,
        repo: &Repo,
        trunk: &Trunk,
        ledger: &Ledger,
    ) -> Result<Vec<TaskFacts>> {
        self.catch_up(repo, trunk)?;
        let files: Vec<_> = self.parsed.iter().collect();
        let mut sources = Vec::with_capacity(files.len());
        for namesakes in files.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let record = ledger.task(repo, &namesakes[0].0.0)?;
            let record = record.as_ref();
            for ((id, path), task) in namesakes {
                let twin = namesakes
                    .iter()
                    .map(|((_, other), _)| other)
                    .find(|other| *other != path);
                let task = match (twin, record) {
                    (Some(twin), _) if task.is_ok() => Err(format!(
                        "{path}:1: {twin} has the id `{id}` too; rename one file, or give it an `id`"
                    )),
                    (_, Some(Err(unreadable))) => Err(unreadable.clone()),
                    _ => (*task).clone(),
                };
                let record = record.and_then(|record| record.as_ref().ok());
                let mut source =
                    TaskFacts::new(id.clone(), Some(path.clone()), task, record.cloned());
                if let Ok(task) = &source.task {
                    source.above_limits = task.above_limits(&trunk.approved.config);
                }
                sources.push(source);
            }
        }
        let has_file = |id: &TaskId| {
            files
                .binary_search_by(|((other, _), _)| other.cmp(id))
                .is_ok()
        };
        let mut orphans = Vec::new();
        for id in ledger.changed_tasks(repo, None)? {
            if !has_file(&id)
                && let Some(record) = ledger.readable_task(repo, &id)?
            {
                orphans.push(record);
            }
        }
        let gone = |record: &Arc<TaskRecord>| {
            TaskFacts::new(
                record.id.clone(),
                None,
                Err("its file is gone".into()),
                Some(record.clone()),
            )
        };
        sources.extend(orphans.iter().map(gone));
        Ok(sources)
    }

    /// Fills in `arrived` for the tasks that repeat, or with `all` for every one that is yet to run.
    pub fn date(
        &mut self,
        repo: &Repo,
        trunk: &Trunk,
        sources: &mut [TaskFacts],
        all: bool,
    ) -> Result<()> {
        let needs_date = |source: &&mut TaskFacts| {
            let is_due =
                |task: &Arc<Task>| task.status == Status::Open && (all || task.schedule.is_some());
            source.runs().is_empty() && source.task.as_ref().is_ok_and(is_due)
        };
        let wanted: Vec<&mut TaskFacts> = sources.iter_mut().filter(needs_date).collect();
        let undated = wanted
            .iter()
            .flat_map(|source| &source.path)
            .filter(|path| !self.arrivals.contains_key(*path));
        let undated = undated
            .map(|path| (path.clone(), self.files[path].1))
            .collect();
        self.arrivals.extend(repo.arrivals(trunk.head, undated)?);
        for source in wanted {
            source.arrived = source
                .path
                .as_ref()
                .and_then(|path| self.arrivals.get(path))
                .copied();
        }
        Ok(())
    }
}

/// Backlog.md files finished tasks away in `completed/`, beside its `tasks/`, as `ID - Title.md`.
pub fn completed(repo: &Repo, trunk: &Trunk) -> Result<HashSet<String>> {
    let mut ids = HashSet::new();
    for board in trunk
        .approved
        .config
        .tasks
        .iter()
        .filter_map(|folder| folder.0.strip_suffix("/tasks"))
    {
        let files = repo.files(trunk.tree, &format!("{board}/completed"))?;
        ids.extend(
            files
                .iter()
                .filter_map(|file| Some(slug(file.path.stem().split_once(" - ")?.0))),
        );
    }
    Ok(ids)
}

/// Of a path in a task folder.
pub fn is_task_file(config: &Config, path: &RepoPath) -> bool {
    // `CLAUDE.md` is surely meant as instructions, but `claude.md` as a task, which must not vanish unexplained.
    let is_misnamed = layout::is_markdown(path)
        && path.stem().starts_with(char::is_alphabetic)
        && !path.stem().chars().take(2).all(char::is_uppercase);
    (config.is_task_path(path) || is_misnamed) && !layout::is_readme(path)
}

pub fn parse(repo: &Repo, path: &RepoPath, entry: Entry) -> Result<Parsed> {
    if !entry.is_regular() {
        return Ok(Err(format!("{path}:1: a task must be a file, not a link")));
    }
    if layout::is_protected(path) {
        return Ok(Err(format!(
            "{path}:1: an agent's CLI would read a file of this name as its own rules; rename it"
        )));
    }
    let task = repo.parse(entry.id, |bytes| Task::parse(path, bytes))?;
    Ok(task.map(Arc::new).map_err(|fault| fault.at(path)))
}

/// A file that cannot be read still needs an id to be listed under.
fn stand_in_id(path: &RepoPath) -> TaskId {
    let hashed = || {
        text::digest([&**path])[..8]
            .parse()
            .expect("hex digits are an id")
    };
    path.stem().parse().unwrap_or_else(|_| hashed())
}
