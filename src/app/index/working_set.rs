//! The tasks that a board holds in memory: the open ones, and the finished ones that they need.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::archive::Archive;
use super::finished::subtract_from_totals;
use super::recent_commits::RecentCommits;
use super::task_file::LoadedTask;
use super::update::{OpenTasks, Sources};
use crate::model::names::TaskId;
use crate::model::task_facts::TaskFacts;
use crate::planner::dependencies::renamed;
use crate::store::index::{FinishedTotals, IndexFile, IndexState, IndexedFile};

pub struct WorkingSet {
    /// In order of id.
    pub tasks: Vec<TaskFacts>,
    /// Every other task.
    pub archive: Archive,
    pub recent: RecentCommits,
    /// The file of each task that has exactly one.
    pub files: HashMap<TaskId, IndexedFile>,
    /// The tasks that have a handoff on trunk and no record in the ledger.
    pub with_unrecorded_handoff: HashSet<TaskId>,
}

/// A working set while the index is still being read.
#[derive(Default)]
pub struct Gathered {
    pub tasks: Vec<TaskFacts>,
    /// Those of `tasks` that are finished.
    pub finished: BTreeMap<TaskId, LoadedTask>,
    /// Of the finished tasks that are not among `tasks`.
    pub totals: FinishedTotals,
    files: HashMap<TaskId, IndexedFile>,
    with_unrecorded_handoff: HashSet<TaskId>,
}

impl WorkingSet {
    pub(super) fn new(gathered: Gathered, archive: Archive, recent: RecentCommits) -> Self {
        Self {
            tasks: gathered.tasks,
            archive,
            recent,
            files: gathered.files,
            with_unrecorded_handoff: gathered.with_unrecorded_handoff,
        }
    }
}

struct Gatherer<'a> {
    file: &'a IndexFile,
    sources: &'a Sources<'a>,
    open: &'a OpenTasks,
    known: &'a BTreeMap<TaskId, LoadedTask>,
    gathered: Gathered,
}

/// `known` has finished tasks whose files have been parsed before.
pub fn gather<'a>(
    file: &IndexFile,
    sources: &Sources<'_>,
    state: &IndexState,
    open: &OpenTasks,
    wanted: impl Iterator<Item = &'a TaskId>,
    known: &BTreeMap<TaskId, LoadedTask>,
) -> Result<Gathered> {
    let mut gatherer = Gatherer {
        file,
        sources,
        open,
        known,
        gathered: Gathered {
            tasks: Vec::with_capacity(open.len()),
            totals: state.totals.clone(),
            ..Gathered::default()
        },
    };
    for task in open.values() {
        gatherer.add(task)?;
    }
    for id in wanted {
        gatherer.include(id)?;
    }
    gatherer.include_dependencies()?;
    gatherer.include_tasks_made_of_proposals()?;

    let mut gathered = gatherer.gathered;
    if !gathered.finished.is_empty() {
        gathered.tasks.sort_by(|one, other| one.id.cmp(&other.id));
    }
    Ok(gathered)
}

impl Gatherer<'_> {
    fn add(&mut self, task: &LoadedTask) -> Result<()> {
        let id = &task.row.id;
        let record = self.sources.ledger.task(self.sources.repo, id)?;
        let facts = task.facts(&record, self.sources.config);
        self.gathered.tasks.extend(facts);
        if let [file] = &task.row.files[..] {
            self.gathered.files.insert(id.clone(), file.clone());
        }
        if task.row.has_unrecorded_handoff {
            self.gathered.with_unrecorded_handoff.insert(id.clone());
        }
        Ok(())
    }

    /// Returns whether there is a task with this id.
    fn include(&mut self, id: &str) -> Result<bool> {
        if self.open.contains_key(id) || self.gathered.finished.contains_key(id) {
            return Ok(true);
        }
        let Some(row) = self.file.task(id)? else {
            return Ok(false);
        };
        subtract_from_totals(&mut self.gathered.totals, &row, self.sources.now);
        let task = LoadedTask::read_unless_known(self.sources.repo, row, self.known.get(id))?;
        self.add(&task)?;
        self.gathered.finished.insert(task.row.id.clone(), task);
        Ok(true)
    }

    /// Only of the tasks that are there so far: what a finished dependency came after is not needed.
    fn include_dependencies(&mut self) -> Result<()> {
        let mut dependents = Vec::new();
        for facts in &self.gathered.tasks {
            if let Ok(task) = &facts.task
                && !task.after.is_empty()
            {
                dependents.push(task.clone());
            }
        }
        for task in dependents {
            for id in &task.after {
                if !self.include(id)?
                    && let Some(new_id) = renamed(&task.id, id)
                {
                    self.include(&new_id)?;
                }
            }
        }
        Ok(())
    }

    /// A proposal is open until a task is made of it, under its id or that with `-2`, `-3`, …
    fn include_tasks_made_of_proposals(&mut self) -> Result<()> {
        // The list grows as this goes through it.
        let mut position = 0;
        while let Some(facts) = self.gathered.tasks.get(position) {
            let ends = facts.runs().iter().filter_map(|run| run.end.as_ref());
            let proposals = ends.flat_map(|end| &end.proposals);
            let stems: Vec<TaskId> = proposals.map(|proposed| proposed.id.clone()).collect();
            for stem in stems {
                for id in stem.numbered() {
                    if !self.include(&id)? {
                        break;
                    }
                }
            }
            position += 1;
        }
        Ok(())
    }
}
