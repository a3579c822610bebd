//! Pairs each task file on trunk with its record in the ledger.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::Trunk;
use crate::documents::layout;
use crate::documents::names::{RepoPath, Sha, TaskId};
use crate::documents::task::Task;
use crate::repo::ledger::Ledger;
use crate::repo::records::{Landing, Run, TaskRecord};
use crate::repo::{File, Repo};
use crate::text;

/// All that is known of one task.
#[derive(Debug, Clone)]
pub struct Source {
    pub id: TaskId,
    /// `None`: the file is gone, and only the record is left.
    pub path: Option<RepoPath>,
    pub task: Result<Arc<Task>, String>,
    pub record: Option<Arc<TaskRecord>>,
    /// The branch that holds its unlanded work, and that branch's head.
    pub work: Option<(String, Sha)>,
    /// As git has it now, which may be ahead of the record.
    pub landing: Option<Landing>,
    /// What landed work still waits for.
    pub awaiting: Option<String>,
}

impl Source {
    pub fn new(
        id: TaskId,
        path: Option<RepoPath>,
        task: Result<Arc<Task>, String>,
        record: Option<Arc<TaskRecord>>,
    ) -> Self {
        let landing = record.as_ref().and_then(|record| record.landing.clone());
        Self { id, path, task, record, work: None, landing, awaiting: None }
    }

    pub fn runs(&self) -> &[Run] {
        self.record.as_ref().map_or(&[], |record| &record.runs)
    }

    pub fn open_run(&self) -> Option<&Run> {
        self.record.as_ref()?.open_run()
    }

    /// `None` if no run has a known cost.
    pub fn cost_usd(&self) -> Option<f64> {
        self.runs().iter().filter_map(|run| run.end.as_ref()?.cost_usd).reduce(|sum, cost| sum + cost)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.task.iter().flat_map(|task| task.warnings.iter().map(|warning| warning.at(&task.path))).collect()
    }

    pub fn title(&self) -> &str {
        self.task.as_ref().map_or(&self.id, |task| &task.title)
    }
}

type Parsed = Result<Arc<Task>, String>;

/// Task files as last parsed, each with the blob that it came from.
#[derive(Default)]
pub struct TaskFiles(HashMap<RepoPath, (Sha, Parsed)>);

impl TaskFiles {
    pub fn sources(&mut self, repo: &Repo, trunk: &Trunk, ledger: &Ledger) -> Result<Vec<Source>> {
        let config = &trunk.approved.config;
        let mut files = BTreeMap::new();
        for folder in config.tasks.iter() {
            files
                .extend(repo.files(trunk.tree, &folder.0)?.into_iter().map(|file| (file.path.clone(), file)));
        }
        files.retain(|path, _| config.is_task_path(path) && !layout::is_readme(path));
        self.0.retain(|path, (blob, _)| files.get(path).is_some_and(|file| file.entry.id == *blob));

        let mut by_id = BTreeMap::<TaskId, Vec<(RepoPath, Parsed)>>::new();
        for (path, file) in files {
            if !self.0.contains_key(&path) {
                self.0.insert(path.clone(), (file.entry.id, parse(repo, &file)?));
            }
            let task = self.0[&path].1.clone();
            let id = task.as_ref().map_or_else(|_| stand_in_id(&path), |task| task.id.clone());
            by_id.entry(id).or_default().push((path, task));
        }

        let mut sources = Vec::new();
        for (id, files) in &by_id {
            for (path, task) in files {
                let twin = files.iter().find(|(other, _)| other != path);
                let task = match (twin, ledger.tasks.get(&**id)) {
                    (Some((twin, _)), _) if task.is_ok() => Err(format!(
                        "{path}:1: {twin} has the id `{id}` too; rename one file, or give it an `id`"
                    )),
                    (_, Some(Err(unreadable))) => Err(unreadable.clone()),
                    _ => task.clone(),
                };
                sources.push(Source::new(id.clone(), Some(path.clone()), task, ledger.task(id).cloned()));
            }
        }
        let mut orphans: Vec<_> =
            ledger.tasks.values().flatten().filter(|record| !by_id.contains_key(&record.id)).collect();
        orphans.sort_by_key(|record| &record.id);
        let gone = |record: &Arc<TaskRecord>| {
            Source::new(record.id.clone(), None, Err("its file is gone".into()), Some(record.clone()))
        };
        sources.extend(orphans.into_iter().map(gone));
        Ok(sources)
    }
}

fn parse(repo: &Repo, file: &File) -> Result<Parsed> {
    if !file.entry.is_regular() {
        return Ok(Err(format!("{}:1: a task must be a file, not a link", file.path)));
    }
    let task = repo.parse(file.entry.id, |bytes| Task::parse(&file.path, bytes))?;
    Ok(task.map(Arc::new).map_err(|fault| fault.at(&file.path)))
}

/// A file that cannot be read still needs an id to be listed under.
fn stand_in_id(path: &RepoPath) -> TaskId {
    let hashed = || text::digest([&**path])[..8].parse().expect("hex digits are an id");
    path.stem().parse().unwrap_or_else(|_| hashed())
}
