//! Finds tasks on a board, whether they are in memory or in its archive.

use anyhow::Result;

use super::Board;
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::git::Repo;
use crate::model::names::{TaskId, slug};
use crate::model::task_status::{State, TaskStatus};
use crate::store::index::{IndexedTask, Selection};

impl Board {
    /// The task with exactly this id. Its file may be gone.
    pub fn get(&self, id: &str) -> Result<Option<&TaskStatus>> {
        match self.in_memory(id) {
            Some(task) => Ok(Some(task)),
            None => self.archive.get(id),
        }
    }

    /// As [`Self::get`], but a finished task is found only if something keeps it in memory.
    pub fn in_memory(&self, id: &str) -> Option<&TaskStatus> {
        let position = self.tasks.partition_point(|task| *task.facts.id < *id);
        self.tasks
            .get(position)
            .filter(|task| *task.facts.id == *id)
    }

    /// The task with this id or path, or else the only one whose id starts so.
    pub fn find(&self, words: &str) -> Result<&TaskStatus> {
        let wanted = slug(words);
        if let Some(task) = self.get(&wanted)? {
            return Ok(task);
        }
        if let Some(task) = self.find_by_path(words)? {
            return Ok(task);
        }
        let ids = self.ids_on_trunk()?;
        let mut matches: Vec<&str> = ids.iter().map(|id| &**id).collect();
        matches.retain(|id| !wanted.is_empty() && id.starts_with(&wanted));
        if matches.len() > 1 {
            let matches = text::some_of(matches);
            refuse!(
                NotFound,
                "`{words}` could be {matches}",
                "type more of the id"
            );
        }
        if let Some(id) = matches.first()
            && let Some(task) = self.get(id)?
        {
            return Ok(task);
        }
        let hint = match text::nearest(&wanted, ids.iter().map(|id| &**id)) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "only committed tasks count; `agentlab status` lists them".into(),
        };
        let fact = format!("there is no task `{words}` on {}", self.trunk.name);
        Err(ErrorKind::NotFound.error(fact, hint))
    }

    /// As [`Self::find`], for a list in which no task may be twice.
    pub fn find_each(&self, ids: &[String]) -> Result<Vec<&TaskStatus>> {
        let mut tasks: Vec<&TaskStatus> = Vec::new();
        for words in ids {
            let task = self.find(words)?;
            let id = &task.facts.id;
            if tasks.iter().any(|other| other.facts.id == *id) {
                refuse!("{id} is named twice", "name each task once");
            }
            tasks.push(task);
        }
        Ok(tasks)
    }

    /// As [`Self::get`], but it is an error if there is no such task.
    pub fn find_exactly(&self, id: &str) -> Result<&TaskStatus> {
        self.get(id)?.ok_or_else(|| self.no_such_task(id))
    }

    /// As [`Self::find`], but the whole id of a deleted task is never taken for the start of
    /// another task's id.
    pub fn find_unless_deleted(&self, repo: &Repo, words: &str) -> Result<&TaskStatus> {
        let task = self.find(words)?;
        let wanted = slug(words);
        if *task.facts.id == *wanted || task.facts.path.as_deref() == Some(words) {
            return Ok(task);
        }
        let config = &self.trunk.approved.config;
        let folders = config.tasks.iter().map(|folder| &*folder.0);
        for path in repo.deleted_paths(self.trunk.head, folders)? {
            // Backlog.md names a file "ID - Title.md".
            let id = path.stem().split(" - ").next().unwrap_or_default();
            if slug(id) == wanted {
                return Err(self.no_such_task(words));
            }
        }
        Ok(task)
    }

    /// Every task, in order of id. It reads the whole history, so it is for reports that list it.
    pub fn all_tasks(&self) -> Result<Vec<TaskStatus>> {
        let rows = self.archive.pick(Selection::All, Some)?;
        let mut tasks = self.archive.read(&rows)?;
        tasks.extend(self.tasks.iter().cloned());
        tasks.sort_by_cached_key(|task| task.facts.id.clone());
        Ok(tasks)
    }

    /// The tasks in memory that lists show. Every open one is among them.
    pub fn listed(&self) -> impl Iterator<Item = &TaskStatus> {
        self.tasks.iter().filter(|task| is_listed(task))
    }

    pub fn has_no_tasks(&self) -> bool {
        self.listed().next().is_none() && self.archive.listed_count() == 0
    }

    /// How many tasks a list of all of them would show in this state.
    pub fn count_in(&self, state: State) -> usize {
        let in_memory = self.listed().filter(|task| task.state == state).count();
        let archived = self.archive.totals.tasks.get(&state).copied().unwrap_or(0);
        in_memory + archived as usize
    }

    fn no_such_task(&self, id: &str) -> anyhow::Error {
        let trunk = &self.trunk.name;
        ErrorKind::NotFound.error(
            format!("there is no task `{id}` on {trunk}. It is gone, or was never there"),
            "the board lists the tasks that there are",
        )
    }

    fn find_by_path(&self, path: &str) -> Result<Option<&TaskStatus>> {
        let mut tasks = self.tasks.iter();
        if let Some(task) = tasks.find(|task| task.facts.path.as_deref() == Some(path)) {
            return Ok(Some(task));
        }
        if !self.trunk.approved.config.in_task_folder(path) {
            return Ok(None);
        }
        let has_path = |row: IndexedTask| {
            let is_its_own = row.files.iter().any(|file| *file.path == *path);
            is_its_own.then_some(row.id)
        };
        match self
            .archive
            .pick_first(1, Selection::All, has_path)?
            .first()
        {
            Some(id) => self.archive.get(id),
            None => Ok(None),
        }
    }

    fn ids_on_trunk(&self) -> Result<Vec<TaskId>> {
        let id_if_on_trunk = |row: IndexedTask| (!row.files.is_empty()).then_some(row.id);
        let mut ids = self.archive.pick(Selection::All, id_if_on_trunk)?;
        for task in &self.tasks {
            if task.facts.path.is_some() {
                ids.push(task.facts.id.clone());
            }
        }
        ids.sort();
        Ok(ids)
    }
}

/// A task whose file is gone is no longer listed, once its run has stopped.
pub fn is_listed(task: &TaskStatus) -> bool {
    task.facts.path.is_some() || task.state == State::Running
}
