//! What trunk, the ledger and a task's branch say of it.

use std::sync::Arc;

use jiff::Timestamp;

use super::Fault;
use super::names::{RepoPath, Sha, TaskId};
use super::reasons::{Awaiting, StaleBase};
use super::records::{End, Landing, Run, TaskRecord};
use super::task::Task;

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
    pub awaiting: Option<Awaiting>,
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

    /// Whether it has a schedule.
    pub fn repeats(&self) -> bool {
        matches!(&self.task, Ok(task) if task.schedule.is_some())
    }

    /// The last runs, as far back as they are all for the task as it now reads and for one slot.
    pub fn streak(&self, task: &Task) -> &[Run] {
        let runs = self.runs();
        let slot = runs.last().map(|run| run.slot);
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
    pub fn stale_base_reason(&self) -> Option<StaleBase> {
        self.stale_base.map(StaleBase)
    }

    /// The run that left the work which is still on a branch.
    pub fn work_so_far(&self) -> Option<(&Run, &End)> {
        self.work.as_ref()?;
        let run = self.record.as_ref()?.unlanded()?.run;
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
