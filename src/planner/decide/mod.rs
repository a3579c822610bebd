//! Decides what the daemon should do next. It does no I/O and reads no clock.

#[cfg(any(test, feature = "bench"))]
pub mod fixture;
mod workspaces;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use crate::model::config::Config;
use crate::model::names::{Name, TaskId};
use crate::model::progress::{ExecutionKey, Stage};
use crate::model::project::ProjectId;
use crate::model::records::{Cause, Run};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};
use crate::planner::execution::Execution;
use crate::planner::roster::Roster;
use crate::store::lease::Lease;

/// Everything that a decision depends on.
pub struct World<'a> {
    pub config: &'a Config,
    pub tasks: &'a [TaskStatus],
    pub agents: &'a Roster,
    pub executions: &'a [Execution],
    /// A workspace that is not listed here is not open.
    pub workspaces: BTreeMap<WorkspaceId, Workspace>,
    /// The workspaces that people hold.
    pub leases: &'a [Lease],
    /// This daemon is only there for a person's own run, and starts nothing else.
    pub only_by_hand: bool,
    /// Agents whose workspaces should be open before a task needs them.
    pub warm: Vec<Name>,
    /// The runs that this daemon is performing. An open run that is not here was left by a crash.
    pub runs: HashMap<TaskId, Activity>,
    /// The executions that this daemon is working on.
    pub executing: HashMap<ExecutionKey, Phase>,
    /// Tasks whose branch could not be moved onto the current head of trunk.
    pub failed_rebases: HashSet<TaskId>,
    /// The projects that have been fetched so lately that a run may start from what is here.
    pub fresh_projects: HashSet<Name>,
    /// The daemon sees to the end what has begun, and begins nothing more.
    pub draining: bool,
    /// The daemon has been told to stop.
    pub stopping: bool,
}

/// Names one of an agent's workspaces.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspaceId {
    pub agent: Name,
    /// Counted from 0, up to the agent's `parallel`.
    pub number: usize,
    /// Each project has workspaces of its own. `None` is the control repo.
    pub project: Option<ProjectId>,
}

impl WorkspaceId {
    pub fn new(agent: &Name, number: usize) -> Self {
        Self {
            agent: agent.clone(),
            number,
            project: None,
        }
    }

    pub fn in_project(self, project: Option<&ProjectId>) -> Self {
        Self {
            project: project.cloned(),
            ..self
        }
    }

    /// Every workspace that a config has room for.
    pub fn all_of(config: &Config) -> Vec<Self> {
        let mut all = Vec::new();
        for (agent, settings) in &config.agents {
            for number in 0..settings.value.parallel.get() {
                let id = Self::new(agent, number);
                for project in config.projects.keys() {
                    all.push(id.clone().in_project(config.project_id(project).as_ref()));
                }
                all.push(id);
            }
        }
        all
    }

    pub fn of_run(run: &Run) -> Self {
        Self::new(&run.agent, run.workspace).in_project(run.project_id())
    }

    pub fn of_lease(lease: &Lease) -> Self {
        Self::new(&lease.agent, lease.workspace).in_project(lease.project.as_ref())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workspace {
    Opening,
    Idle,
    Busy,
    /// It failed to open, and is not to be tried again before `until`.
    Broken {
        until: Timestamp,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Working,
    Stopping,
}

/// How far this daemon has got with an execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    Prepared,
    Claimed(ClaimState),
    Running,
    /// The engine failed, and is not to be asked again before `until`.
    Stalled {
        until: Timestamp,
    },
}

/// What has come of the ledger's record that this daemon is about to start an execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClaimState {
    /// The remote has yet to answer.
    Waiting,
    /// The remote has it, or there is no remote.
    Accepted,
    /// The remote did not take it, or what it was based on has changed.
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// With `restart`, whatever a dead daemon left running in the workspace is killed first.
    Open {
        workspace: WorkspaceId,
        restart: bool,
    },
    /// Starts the task's pending run or, if the task is in review, a second opinion.
    Start {
        task: TaskId,
        workspace: WorkspaceId,
    },
    /// Starts a run for the person who holds the lease.
    StartByHand {
        task: TaskId,
        lease: Lease,
    },
    /// Collects the work of a run that a dead daemon left open.
    Recover {
        task: TaskId,
        workspace: WorkspaceId,
    },
    Stop {
        task: TaskId,
        why: Stop,
    },
    /// Moves the task's branch off a commit that trunk no longer has.
    Rebase {
        task: TaskId,
    },
    /// Records that the task is new, and that the record under its id is a deleted task's.
    RecordNamesake {
        task: TaskId,
    },
    RecordLanding {
        task: TaskId,
    },
    Prepare {
        execution: ExecutionKey,
    },
    /// Preparing can take minutes, so the queue is read again before anything is claimed.
    Claim {
        execution: ExecutionKey,
    },
    Execute {
        execution: ExecutionKey,
    },
    Discard {
        execution: ExecutionKey,
    },
    /// Follows the container of an execution that an earlier daemon began, or releases the claim
    /// of one that never started.
    Adopt {
        execution: ExecutionKey,
    },
    RecordExecution {
        execution: ExecutionKey,
    },
    WakeAt(Timestamp),
}

/// Why a run is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The task's file is gone, or says that the task should not run.
    Withdrawn,
    /// The task has changed by more than a note since the run began, or the work that it reviews
    /// has left review.
    Outdated,
    /// The daemon is stopping.
    Interrupted,
}

pub fn decide(world: &World<'_>, now: Timestamp) -> Vec<Step> {
    // Rebases go alone, so that the board is read again before a run starts from a moved branch.
    let rebases = rebases(world);
    if !rebases.is_empty() {
        return rebases;
    }

    let mut steps = Vec::new();
    if !world.stopping {
        steps = workspaces::hand_out(world, now);
    }
    for status in world.tasks {
        if let Some(why) = reason_to_stop(world, status) {
            let task = status.facts.id.clone();
            steps.push(Step::Stop { task, why });
        }
        if let Some(step) = ledger_step(&status.facts) {
            steps.push(step);
        }
    }
    for execution in world.executions {
        if execution.awaits_record() {
            let execution = execution.key();
            steps.push(Step::RecordExecution { execution });
        }
        if let Some(step) = execution_step(world, execution, now) {
            steps.push(step);
        }
    }
    if let Some(time) = next_wake(world, now) {
        steps.push(Step::WakeAt(time));
    }
    steps
}

fn rebases(world: &World<'_>) -> Vec<Step> {
    let mut steps = Vec::new();
    for status in world.tasks {
        let task = &status.facts.id;
        if status.needs_rebase && !world.failed_rebases.contains(task) {
            steps.push(Step::Rebase { task: task.clone() });
        }
    }
    steps
}

/// Why the run that this daemon is performing for a task should stop, if it should.
fn reason_to_stop(world: &World<'_>, status: &TaskStatus) -> Option<Stop> {
    let run = status.facts.in_progress()?;
    if world.runs.get(&status.facts.id) != Some(&Activity::Working) {
        return None;
    }
    // A person's own run is not stopped by an edit to the task.
    if run.cause != Cause::ByHand {
        if status.is_withdrawn() {
            return Some(Stop::Withdrawn);
        }
        if is_outdated(status, run) {
            return Some(Stop::Outdated);
        }
    }
    world.stopping.then_some(Stop::Interrupted)
}

fn is_outdated(status: &TaskStatus, run: &Run) -> bool {
    if run.cause == Cause::Opinion {
        return status.state != State::Review;
    }
    match &status.facts.task {
        Ok(task) => task.key != run.key && task.notes_since(&run.key).is_none(),
        Err(_) => false,
    }
}

/// The step that brings the ledger up to date with what git says of a task.
fn ledger_step(facts: &TaskFacts) -> Option<Step> {
    if facts.is_unrecorded_namesake {
        let task = facts.id.clone();
        return Some(Step::RecordNamesake { task });
    }
    let record = facts.record.as_ref();
    let recorded_landing = record.and_then(|record| record.landing.as_ref());
    if facts.landing.as_ref() != recorded_landing {
        let task = facts.id.clone();
        return Some(Step::RecordLanding { task });
    }
    None
}

fn execution_step(world: &World<'_>, queued: &Execution, now: Timestamp) -> Option<Step> {
    let execution = queued.key();
    match world.executing.get(&execution) {
        Some(Phase::Preparing | Phase::Running) => None,
        Some(Phase::Stalled { until }) if *until > now => None,
        Some(Phase::Prepared) if queued.is_next && !world.stopping && !world.draining => {
            Some(Step::Claim { execution })
        }
        Some(Phase::Prepared) => Some(Step::Discard { execution }),
        Some(Phase::Claimed(claim)) => match claim {
            ClaimState::Accepted if !world.stopping => Some(Step::Execute { execution }),
            ClaimState::Waiting if !world.stopping => None,
            _ => Some(Step::Adopt { execution }),
        },
        None | Some(Phase::Stalled { .. }) => {
            if world.stopping || world.only_by_hand {
                return None;
            }
            match queued.progress.state {
                Stage::Running if queued.is_ours => Some(Step::Adopt { execution }),
                Stage::Pending if queued.is_next && !world.draining => {
                    Some(Step::Prepare { execution })
                }
                _ => None,
            }
        }
    }
}

/// The first moment at which the passing of time alone could change the decision.
fn next_wake(world: &World<'_>, now: Timestamp) -> Option<Timestamp> {
    let mut times: Vec<Timestamp> = world
        .tasks
        .iter()
        .filter_map(|task| task.wakes_at)
        .collect();
    for availability in world.agents.values() {
        if let Some(hold) = &availability.hold
            && let Some(until) = hold.until()
        {
            times.push(until);
        }
    }
    for workspace in world.workspaces.values() {
        if let Workspace::Broken { until } = workspace {
            times.push(*until);
        }
    }
    times.extend(world.executions.iter().filter_map(Execution::wakes_at));
    for phase in world.executing.values() {
        if let Phase::Stalled { until } = phase {
            times.push(*until);
        }
    }
    times.into_iter().filter(|time| *time > now).min()
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
