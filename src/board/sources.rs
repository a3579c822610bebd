//! Pairs each task file on trunk with its record in the ledger.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::Trunk;
use crate::documents::Fault;
use crate::documents::config::Config;
use crate::documents::layout;
use crate::documents::names::{RepoPath, Sha, TaskId, slug};
use crate::documents::task::{Status, Task};
use crate::repo::ledger::Ledger;
use crate::repo::records::{End, Landing, Run, TaskRecord};
use crate::repo::{Change, Entry, Repo};
use crate::text;

/// All that is known of one task.
#[derive(Debug, Clone)]
pub struct TaskFacts {
    pub id: TaskId,
    /// `None`: the file is gone, and only the record is left.
    pub path: Option<RepoPath>,
    pub task: Result<Arc<Task>, String>,
    pub record: Option<Arc<TaskRecord>>,
    /// It is a new task with a deleted one's id, and the ledger does not yet say so.
    pub is_unrecorded_namesake: bool,
    /// The branch that holds its unlanded work, and that branch's head.
    pub work: Option<(String, Sha)>,
    /// The commit that this work was built on, if it has been amended or dropped from trunk since.
    pub stale_base: Option<Sha>,
    /// The paths in which that work conflicts with trunk.
    pub conflicts: Vec<String>,
    /// When its file came to be as it is, if it has yet to run and that matters.
    pub arrived: Option<Timestamp>,
    /// As git has it now, which may be ahead of the record.
    pub landing: Option<Landing>,
    /// What landed work still waits for.
    pub awaiting: Option<String>,
    /// Where its budget or timeout is more than the approved config allows.
    pub above_limits: Vec<Fault>,
}

impl TaskFacts {
    pub fn new(
        id: TaskId,
        path: Option<RepoPath>,
        task: Result<Arc<Task>, String>,
        record: Option<Arc<TaskRecord>>,
    ) -> Self {
        let landing = record.as_ref().and_then(|record| record.landing.clone());
        Self {
            id,
            path,
            task,
            record,
            is_unrecorded_namesake: false,
            work: None,
            stale_base: None,
            conflicts: Vec::new(),
            arrived: None,
            landing,
            awaiting: None,
            above_limits: Vec::new(),
        }
    }

    pub fn runs(&self) -> &[Run] {
        self.record.as_ref().map_or(&[], |record| &record.runs)
    }

    pub fn open_run(&self) -> Option<&Run> {
        self.record.as_ref()?.open_run()
    }

    /// The last runs, as far back as they are all for the task as it now reads and for one slot.
    pub fn streak(&self, task: &Task) -> &[Run] {
        let (runs, slot) = (self.runs(), self.runs().last().map(|run| run.slot));
        let length = runs
            .iter()
            .rev()
            .take_while(|run| run.key == task.key && Some(run.slot) == slot)
            .count();
        &runs[runs.len() - length..]
    }

    /// From when runs count against the task's budget. One that repeats has it afresh for each slot and `retry`.
    pub fn budget_began(&self, task: &Task, slot: Option<Timestamp>, now: Timestamp) -> Timestamp {
        let first = || {
            self.runs()
                .iter()
                .find(|run| run.slot == slot && run.key == task.key)
        };
        match task.schedule {
            Some(_) => first().map_or(now, |run| run.started_at),
            None => self.spending_began().unwrap_or(now),
        }
    }

    /// From when spending under its id is its own, and not a deleted task's. `None`: none is yet.
    pub fn spending_began(&self) -> Option<Timestamp> {
        match self.generation() {
            0 => Some(Timestamp::MIN),
            _ => self.runs().first().map(|run| run.started_at),
        }
    }

    /// How many deleted tasks had its id before it.
    pub fn generation(&self) -> usize {
        self.record.as_ref().map_or(0, |record| record.generation)
    }

    /// Whether the work of its last run is on trunk.
    pub fn has_landed(&self) -> bool {
        let Some(landing) = &self.landing else {
            return false;
        };
        match (self.runs().last(), &landing.unrecorded) {
            (Some(run), _) => landing.run == run.number,
            (None, Some(then)) => self
                .task
                .as_ref()
                .ok()
                .is_none_or(|task| task.key == then.key),
            (None, None) => false,
        }
    }

    /// Why its work can be neither approved nor carried on as it is.
    pub fn stale_base_reason(&self) -> Option<String> {
        let base = self.stale_base?.short();
        Some(format!(
            "its branch was built on {base}, which is no longer on trunk; the daemon moves it, once it is running and \
             the branch is not checked out"
        ))
    }

    /// The run that left the work which is still on a branch.
    pub fn work_so_far(&self) -> Option<(&Run, &End)> {
        let (run, _) = self
            .record
            .as_ref()
            .filter(|_| self.work.is_some())?
            .unlanded()?;
        Some((run, run.end.as_ref()?))
    }

    /// The second opinion on the work as the last run left it.
    pub fn opinion(&self) -> Option<&Run> {
        let head = self
            .runs()
            .iter()
            .rev()
            .find_map(|run| run.end.as_ref())?
            .head?;
        self.record
            .as_ref()?
            .opinions
            .iter()
            .rfind(|opinion| opinion.start == head)
    }

    /// The run or the opinion that has begun and not ended.
    pub fn in_progress(&self) -> Option<&Run> {
        self.record.as_ref()?.in_progress()
    }

    /// The latest run that left files in its output folder, or that one if it did.
    pub fn last_output(&self, number: Option<usize>) -> Option<&Run> {
        let has_output = |run: &&Run| run.end.as_ref().is_some_and(|end| !end.output.is_empty());
        self.runs()
            .iter()
            .filter(has_output)
            .rfind(|run| number.is_none_or(|number| number == run.number))
    }

    pub fn warnings(&self) -> Vec<String> {
        let Ok(task) = &self.task else {
            return Vec::new();
        };
        task.warnings
            .iter()
            .chain(&self.above_limits)
            .map(|warning| warning.at(&task.path))
            .collect()
    }

    pub fn title(&self) -> &str {
        self.task.as_ref().map_or(&self.id, |task| &task.title)
    }
}

pub(super) type Parsed = Result<Arc<Task>, String>;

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
        let (mut sources, mut recorded) = (Vec::with_capacity(files.len()), 0);
        for namesakes in files.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let record = ledger.tasks.get(&*namesakes[0].0.0);
            recorded += usize::from(record.is_some());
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
        if recorded == ledger.tasks.len() {
            return Ok(sources);
        }
        let has_file = |id: &TaskId| {
            files
                .binary_search_by(|((other, _), _)| other.cmp(id))
                .is_ok()
        };
        let mut orphans: Vec<_> = ledger
            .tasks
            .values()
            .flatten()
            .filter(|record| !has_file(&record.id))
            .collect();
        orphans.sort_by_key(|record| &record.id);
        let gone = |record: &Arc<TaskRecord>| {
            TaskFacts::new(
                record.id.clone(),
                None,
                Err("its file is gone".into()),
                Some(record.clone()),
            )
        };
        sources.extend(orphans.into_iter().map(gone));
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
pub(super) fn is_task_file(config: &Config, path: &RepoPath) -> bool {
    // `CLAUDE.md` is surely meant as instructions, but `claude.md` as a task, which must not vanish unexplained.
    let is_misnamed = layout::is_markdown(path)
        && path.stem().starts_with(char::is_alphabetic)
        && !path.stem().chars().take(2).all(char::is_uppercase);
    (config.is_task_path(path) || is_misnamed) && !layout::is_readme(path)
}

pub(super) fn parse(repo: &Repo, path: &RepoPath, entry: Entry) -> Result<Parsed> {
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
