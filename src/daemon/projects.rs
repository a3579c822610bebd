//! Keeps up with the projects: fetches each, and delivers what has been signed for it.
//!
//! Each project has one visit at a time, in the background, with its own timer and its own error.

mod delivery;
mod forge;
mod jobs;
mod updates;
mod visit;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::updates::Update;
pub use self::visit::VisitResult;
use self::visit::{Visit, VisitMemory};
use super::integrations::PassContext;
use super::{Event, task_records};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::fail_points;
use crate::base::retry::RetryPolicy;
use crate::git::ledger::TaskUpdate;
use crate::model::config::{Config, Project};
use crate::model::names::Name;
use crate::model::project::{BranchName, GitUrl};
use crate::model::records::Holds;
use crate::model::task_status::{State, TaskStatus};

/// `remote.poll` may be long, if a webhook reports pushes. No webhook reports a project's pushes.
const MAX_POLL_INTERVAL: Duration = Duration::from_mins(1);

/// A project with no open task is fetched this many times less often.
const IDLE_POLL_FACTOR: u32 = 10;

/// A project is polled at the full rate for this long after its last task has finished.
const STAYS_ACTIVE_FOR: SignedDuration = SignedDuration::from_mins(10);

/// A run may start from a fetch that is this much older than the poll's interval.
const FETCH_ALLOWANCE: Duration = Duration::from_secs(10);

const MAX_VISITS: usize = 6;

/// Projects with no work leave room for those with some.
const MAX_IDLE_VISITS: usize = 2;

#[derive(Default)]
pub struct Projects {
    tracked: HashMap<Name, Tracked>,
    /// What visits have found, and the ledger does not have yet.
    unrecorded: Vec<Update>,
}

#[derive(Default)]
struct Tracked {
    is_busy: bool,
    /// The URL and the branch that all of this is about.
    source: Option<(GitUrl, Option<BranchName>)>,
    /// When the last visit ended.
    visited_at: Option<Timestamp>,
    /// When it last had an open task.
    active_at: Option<Timestamp>,
    /// Why the last fetch failed.
    error: Option<String>,
    /// How many visits in a row have met an error of any kind.
    failures: u32,
    /// A digest of what the last visit was given to do.
    stamp: String,
    memory: VisitMemory,
}

impl Projects {
    /// The projects that a run may start in.
    pub fn fresh(&self, config: &Config, now: Timestamp) -> HashSet<Name> {
        let max_age = poll_interval(config) + FETCH_ALLOWANCE;
        let mut names = HashSet::new();
        for (name, tracked) in &self.tracked {
            let is_current = config
                .project(name)
                .is_some_and(|project| tracked.is_of(project));
            let is_recent = tracked.visited_at.is_some_and(|at| now <= at + max_age);
            if is_current && is_recent && tracked.error.is_none() {
                names.insert(name.clone());
            }
        }
        names
    }

    pub fn add_failures(&self, holds: &mut Holds) {
        for (name, tracked) in &self.tracked {
            if tracked.error.is_some() {
                let held = holds.projects.entry(name.clone()).or_default();
                held.remote.clone_from(&tracked.error);
            }
        }
    }

    /// Starts the visits that are due. Returns when the next is.
    pub fn start_visits(
        &mut self,
        context: &PassContext<'_>,
        background: &mut JoinSet<Event>,
    ) -> Result<Option<Timestamp>> {
        let config = &context.board.trunk.approved.config;
        self.tracked
            .retain(|name, tracked| tracked.is_busy || config.projects.contains_key(name));
        // A visit must know what the last one did.
        if !self.unrecorded.is_empty() {
            return Ok(None);
        }
        let open_work = open_work(context.board);
        let mut names: Vec<&Name> = config.projects.keys().collect();
        names.sort_by_key(|name| !open_work.contains_key(name));
        let mut busy = self
            .tracked
            .values()
            .filter(|tracked| tracked.is_busy)
            .count();

        let mut next_due: Option<Timestamp> = None;
        for name in names {
            let tasks = open_work.get(name).map_or(&[][..], Vec::as_slice);
            let tracked = self.tracked.entry(name.clone()).or_default();
            let mut limit = MAX_IDLE_VISITS;
            if !tasks.is_empty() {
                tracked.active_at = Some(context.now);
                limit = MAX_VISITS;
            }
            if tracked.is_busy || busy >= limit || (tasks.is_empty() && !context.is_resident) {
                continue;
            }
            let visit = Visit::plan(context, name, tasks)?;
            let due_at = tracked.due_at(context, &visit, tasks);
            if let Some(time) = due_at
                && time > context.now
            {
                next_due = Some(next_due.map_or(time, |known| known.min(time)));
            } else if due_at.is_some() {
                let memory = tracked.begin(&visit)?;
                busy += 1;
                background.spawn_blocking(move || Event::Project(Box::new(visit.perform(memory))));
            }
        }
        Ok(next_due)
    }

    pub fn finish_visit(&mut self, result: VisitResult, now: Timestamp) {
        let name = result.project;
        let tracked = self.tracked.entry(name.clone()).or_default();
        tracked.is_busy = false;
        tracked.visited_at = Some(now);
        tracked.memory = result.memory;
        if result.has_failure {
            tracked.failures += 1;
        } else {
            tracked.failures = 0;
        }
        match (&tracked.error, result.fetch_error) {
            (Some(known), Some(new)) if is_same_error(known, &new) => {}
            (_, Some(new)) => {
                warn!("{name}: {new}");
                tracked.error = Some(new);
            }
            (Some(_), None) => {
                info!("{name} can be fetched again");
                tracked.error = None;
            }
            (None, None) => {}
        }
        self.unrecorded.extend(result.updates);
    }

    pub fn has_unrecorded(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    /// Writes to the ledger what the visits have found.
    pub fn record(&mut self, control: &mut ControlRepo) -> Result<()> {
        while let Some(update) = self.unrecorded.first() {
            let mut record = task_records::current(control, &update.task)?;
            if record.generation == update.generation {
                let message = update.apply_to(&mut record);
                let _fail_point = fail_points::around("delivery record");
                let update = TaskUpdate { message, record };
                control.ledger.append_tasks(&control.repo, &[update])?;
            }
            self.unrecorded.remove(0);
        }
        Ok(())
    }
}

impl Tracked {
    fn is_of(&self, project: &Project) -> bool {
        let source = self.source.as_ref();
        source.is_some_and(|(url, branch)| *url == project.url && *branch == project.branch)
    }

    /// `None` if no visit is to come, as when a daemon that is not resident has made its one.
    fn due_at(
        &self,
        context: &PassContext<'_>,
        visit: &Visit,
        tasks: &[&TaskStatus],
    ) -> Option<Timestamp> {
        let now = context.now;
        let config = &context.board.trunk.approved.config;
        let is_unchanged =
            self.is_of(config.project(&visit.project)?) && self.stamp == visit.stamp();
        let visited_at = match self.visited_at {
            Some(time) if is_unchanged => time,
            _ => return Some(now),
        };
        let mut interval = poll_interval(config);
        let has_queued_task = tasks.iter().any(|task| is_ready_to_run(task));
        let awaits_fetch = has_queued_task && self.error.is_none();
        if !context.is_resident && !awaits_fetch {
            return None;
        }
        if self
            .active_at
            .is_none_or(|time| time + STAYS_ACTIVE_FOR < now)
        {
            interval *= IDLE_POLL_FACTOR;
        }
        let mut due_at = visited_at + interval;
        if self.failures > 0 && !tasks.is_empty() && context.is_resident {
            due_at = due_at.min(RetryPolicy::NETWORK.next_try(self.failures, visited_at));
        }
        Some(due_at)
    }

    /// Returns what the last visit has left for this one.
    fn begin(&mut self, visit: &Visit) -> Result<VisitMemory> {
        let project = visit.config.require_project(&visit.project)?;
        if !self.is_of(project) {
            *self = Self {
                source: Some((project.url.clone(), project.branch.clone())),
                active_at: self.active_at,
                ..Self::default()
            };
        }
        self.is_busy = true;
        self.stamp = visit.stamp();
        Ok(std::mem::take(&mut self.memory))
    }
}

fn poll_interval(config: &Config) -> Duration {
    config.remote.poll.0.min(MAX_POLL_INTERVAL)
}

fn is_ready_to_run(task: &TaskStatus) -> bool {
    task.state == State::Queued || task.reviewer.is_some()
}

/// The tasks of each project that has any work to come.
fn open_work(board: &Board) -> HashMap<&Name, Vec<&TaskStatus>> {
    let mut tasks = HashMap::<_, Vec<_>>::new();
    for task in &board.tasks {
        if let Some(project) = &task.facts.project
            && !task.state.is_finished()
        {
            tasks.entry(&project.name).or_default().push(task);
        }
    }
    tasks
}

/// Errors that differ only in how long a try took are recorded once.
pub(super) fn is_same_error(one: &str, other: &str) -> bool {
    static DURATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9.]+ ?(ms|milliseconds|s|seconds)\b").expect("valid"));
    DURATION.replace_all(one, "") == DURATION.replace_all(other, "")
}
