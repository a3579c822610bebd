//! Reads task files, and pairs them with their record in the ledger.

use std::sync::Arc;

use anyhow::Result;

use crate::base::text;
use crate::git::ledger::TaskEntry;
use crate::git::{Entry, Repo};
use crate::model::config::Config;
use crate::model::names::{RepoPath, TaskId};
use crate::model::task::{self, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::{Fault, layout, spec_kit};
use crate::store::index::{IndexedFile, IndexedTask};

/// A task, or why its file is not one.
pub type ParsedTask = Result<Arc<Task>, String>;

/// A task's record if it has one, or why that cannot be read.
pub type StoredRecord = Option<TaskEntry>;

/// A row of the index, with the files that it names parsed.
#[derive(Clone)]
pub struct LoadedTask {
    pub row: IndexedTask,
    /// One for each of `row.files`.
    pub parsed: Vec<ParsedTask>,
}

impl LoadedTask {
    pub fn read(repo: &Repo, row: IndexedTask) -> Result<Self> {
        let mut parsed = Vec::with_capacity(row.files.len());
        for file in &row.files {
            parsed.push(parse_indexed(repo, file)?);
        }
        Ok(Self { row, parsed })
    }

    /// As [`Self::read`], but nothing is parsed if `known` has the same files.
    pub fn read_unless_known(repo: &Repo, row: IndexedTask, known: Option<&Self>) -> Result<Self> {
        match known {
            Some(known) if known.row.files == row.files => Ok(Self {
                row,
                parsed: known.parsed.clone(),
            }),
            _ => Self::read(repo, row),
        }
    }

    /// One for each file that has this id. With no file, there is one for the record.
    pub fn facts(&self, record: &StoredRecord, config: &Config) -> Vec<TaskFacts> {
        let id = &self.row.id;
        let readable_record = record.clone().and_then(Result::ok);
        if self.row.files.is_empty() {
            if readable_record.is_none() {
                return Vec::new();
            }
            let no_task = Err("its file is gone".into());
            let mut facts = TaskFacts::new(id.clone(), None, no_task, readable_record);
            facts.find_project(config);
            return vec![facts];
        }

        let mut all = Vec::with_capacity(self.parsed.len());
        for (file, parsed) in self.row.files.iter().zip(&self.parsed) {
            let path = &file.path;
            let twin = self.row.files.iter().find(|other| other.path != *path);
            let task = match (twin, record) {
                (Some(twin), _) if parsed.is_ok() => Err(format!(
                    "{path}:1: {} has the id `{id}` too; rename one file, or give it an `id`",
                    twin.path
                )),
                (_, Some(Err(unreadable))) => Err(unreadable.clone()),
                _ => parsed.clone(),
            };
            let mut facts = TaskFacts::new(
                id.clone(),
                Some(path.clone()),
                task,
                readable_record.clone(),
            );
            if let Ok(task) = &facts.task {
                facts.above_limits = task.above_limits(config);
            }
            facts.find_project(config);
            all.push(facts);
        }
        all
    }
}

/// Whether a path in a task folder is meant as a task.
pub fn is_task_file(config: &Config, path: &RepoPath) -> bool {
    if layout::is_readme(path) || spec_kit::is_document(path) {
        return false;
    }
    if config.is_task_path(path) {
        return true;
    }
    // `CLAUDE.md` is surely meant as instructions. `claude.md` is meant as a task, and is listed as
    // invalid so that it does not vanish unexplained.
    let stem = path.stem();
    let is_in_capitals = stem.chars().take(2).all(char::is_uppercase);
    layout::is_markdown(path) && stem.starts_with(char::is_alphabetic) && !is_in_capitals
}

pub fn parse(repo: &Repo, path: &RepoPath, entry: Entry) -> Result<ParsedTask> {
    parse_indexed(repo, &indexed_file(path, entry))
}

pub fn indexed_file(path: &RepoPath, entry: Entry) -> IndexedFile {
    IndexedFile {
        path: path.clone(),
        blob: entry.id,
        is_link: !entry.is_regular(),
        keeps_former_id: false,
        added_by: None,
    }
}

pub fn parse_indexed(repo: &Repo, file: &IndexedFile) -> Result<ParsedTask> {
    let task = parse_task(repo, file)?;
    Ok(task.map(Arc::new).map_err(|fault| fault.at(&file.path)))
}

pub fn parse_task(repo: &Repo, file: &IndexedFile) -> Result<Result<Task, Fault>> {
    if file.is_link {
        return Ok(Err(Fault::new(1, "a task must be a file, not a link")));
    }
    if layout::is_protected(&file.path) {
        let message = "an agent's CLI would read a file of this name as its own rules; rename it";
        return Ok(Err(Fault::new(1, message)));
    }
    repo.parse(file.blob, |bytes| {
        Task::parse_named(&file.path, name_of(file), bytes)
    })
}

fn name_of(file: &IndexedFile) -> &str {
    if file.keeps_former_id {
        file.path.stem()
    } else {
        task::default_name(&file.path)
    }
}

/// The id that a file is listed under. One that cannot be read needs an id too.
pub fn id_of(file: &IndexedFile, parsed: &ParsedTask) -> TaskId {
    if let Ok(task) = parsed {
        return task.id.clone();
    }
    name_of(file).parse().unwrap_or_else(|_| {
        let digest = text::digest([&*file.path]);
        digest[..8].parse().expect("hex digits are an id")
    })
}
