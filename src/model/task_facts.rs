//! What trunk, the ledger and a task's branch say of it.

use std::sync::Arc;

use jiff::Timestamp;

use super::Fault;
use super::config::Config;
use super::names::{RepoPath, Sha, TaskId};
use super::project::ProjectId;
use super::reasons::{Awaiting, DeliveryWait, StaleBase};
use super::records::StackedWork;
use super::records::{Cause, Delivery, End, Landing, Outcome, Pushed, Run, TaskRecord, WorkState};
use super::task::Task;

/// All that is known of one task.
#[derive(Debug, Clone)]
pub struct TaskFacts {
    pub id: TaskId,
    /// It is `None` if the file is gone and only the record is left.
    pub path: Option<RepoPath>,
    pub task: Result<Arc<Task>, String>,
    pub record: Option<Arc<TaskRecord>>,
    /// The project that its runs were in, or else the one that its file names, if the config has it.
    pub project: Option<ProjectId>,
    /// Whether it is a new task with a deleted one's id, which the ledger does not yet show.
    pub is_unrecorded_namesake: bool,
    /// The branch that holds its unlanded work.
    pub work: Option<WorkBranch>,
    /// The commit that this work was built on, if it has been amended or dropped from trunk since.
    pub stale_base: Option<Sha>,
    /// The paths in which that work conflicts with trunk.
    pub conflicts: Vec<String>,
    /// When its file was last changed. This is looked up only for a task that has yet to run.
    pub arrived: Option<Timestamp>,
    /// Its latest landing according to git, which the record may not have yet.
    pub landing: Option<Landing>,
    /// What landed work still waits for.
    pub awaiting: Option<Awaiting>,
    /// Why that work is not in its project yet. `awaiting` may name a plan instead.
    pub delivery_wait: Option<DeliveryWait>,
    /// Warnings that its budget or timeout is more than the approved config allows.
    pub above_limits: Vec<Fault>,
    /// These facts are for a reader who is not told what the task has cost.
    pub is_cost_hidden: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkBranch {
    pub name: String,
    pub head: Sha,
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
            project: None,
            is_unrecorded_namesake: false,
            work: None,
            stale_base: None,
            conflicts: Vec::new(),
            arrived: None,
            landing,
            awaiting: None,
            delivery_wait: None,
            is_cost_hidden: false,
            above_limits: Vec::new(),
        }
    }

    /// Fills in `project`. It must be called again if the record changes.
    pub fn find_project(&mut self, config: &Config) {
        self.project = match (self.runs().last(), &self.task) {
            (Some(run), _) => run.project_id().cloned(),
            (None, Ok(task)) => task
                .project
                .as_ref()
                .and_then(|name| config.project_id(name)),
            (None, Err(_)) => None,
        };
    }

    /// The config that its runs see. `None` if its project has been removed.
    pub fn config_of_runs<'a>(&self, config: &'a Config) -> Option<&'a Config> {
        match &self.project {
            Some(project) => Some(config.for_project(&project.name)?),
            None => Some(config),
        }
    }

    /// What has become of the latest commit that was signed for its project.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.record.as_ref()?.delivery.as_ref()
    }

    /// The latest of its signed commits that the project's remote has been given.
    pub fn pushed(&self) -> Option<&Pushed> {
        self.delivery()?.pushed.as_ref()
    }

    /// What the daemon last found of its unlanded work in a project.
    pub fn project_work_state(&self) -> Option<&WorkState> {
        let (_, end) = self.work_so_far()?;
        let state = self.record.as_ref()?.work_state.as_ref()?;
        (Some(state.work) == end.project_head).then_some(state)
    }

    /// Why its landed work is not in its project yet.
    pub fn awaited_delivery(&self) -> Option<&DeliveryWait> {
        self.delivery_wait.as_ref()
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

    /// The latest runs that are all for the task's current version and for the same slot.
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

    /// The time from which runs count against the task's budget. A task with a schedule gets a new
    /// budget for each slot and each `retry`.
    pub fn budget_began(&self, task: &Task, slot: Option<Timestamp>, now: Timestamp) -> Timestamp {
        if task.schedule.is_none() {
            return self.spending_began().unwrap_or(now);
        }
        for run in self.runs() {
            if run.slot == slot && run.key == task.key {
                return run.started_at;
            }
        }
        now
    }

    /// The time from which spending under its id is its own, and not a deleted task's. It is `None`
    /// if the task reuses an id and has not run yet.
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
        if let Some(run) = self.runs().last() {
            return landing.run == run.number;
        }
        let Some(landed_version) = &landing.unrecorded else {
            return false;
        };
        match &self.task {
            Ok(task) => task.key == landed_version.key,
            Err(_) => true,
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

    /// The other tasks' work that its own unlanded work was built on. That may have landed since.
    pub fn stacked_on(&self) -> &[StackedWork] {
        self.work_so_far().map_or(&[], |(run, _)| run.below())
    }

    /// The branch's head when its agent was last asked to change it, by a person or for an update.
    pub fn head_before_last_revision(&self) -> Option<Sha> {
        let mut head = None;
        let mut before_revision = None;
        for run in self.runs() {
            if matches!(run.cause, Cause::Request | Cause::Update) {
                before_revision = head;
            }
            head = run
                .ended(Outcome::Finished)
                .and_then(|end| end.head)
                .or(head);
        }
        before_revision
    }

    /// The second opinion on the work as the last run left it.
    pub fn opinion(&self) -> Option<&Run> {
        let record = self.record.as_ref()?;
        let last_end = record.runs.iter().rev().find_map(|run| run.end.as_ref())?;
        let head = last_end.head?;
        record
            .opinions
            .iter()
            .rfind(|opinion| opinion.start == head)
    }

    /// The run or the opinion that has begun and not ended.
    pub fn in_progress(&self) -> Option<&Run> {
        self.record.as_ref()?.in_progress()
    }

    /// The latest run that left files in its output folder. With `number`, only that run counts.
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
