//! `decide`: what the daemon should do next. It does no I/O and reads no clock.

#[cfg(any(test, feature = "bench"))]
pub mod fixture;
mod workspaces;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use crate::app::board::Execution;
use crate::model::config::Config;
use crate::model::names::{Name, TaskId};
use crate::model::progress::Stage;
use crate::model::records::Cause;
use crate::model::task_status::{State, TaskStatus};
use crate::planner::roster::Roster;
use crate::store::lease::Lease;

pub struct World<'a> {
    pub config: &'a Config,
    pub cards: &'a [TaskStatus],
    pub agents: &'a Roster,
    pub executions: &'a [Execution],
    /// One that is not here is not open.
    pub workspaces: BTreeMap<WorkspaceId, Workspace>,
    /// The workspaces that people hold.
    pub leases: &'a [Lease],
    /// This daemon is only there for a person's own run, and starts nothing else.
    pub only_by_hand: bool,
    /// Agents whose workspaces should be open before a task needs them.
    pub warm: Vec<Name>,
    /// The runs that this daemon has in hand. An open run that is not here was left by a crash.
    pub runs: HashMap<TaskId, Activity>,
    /// Positions in `executions` that this daemon has in hand.
    pub executing: HashMap<usize, Phase>,
    /// Tasks whose branch could not be moved onto trunk as it now is.
    pub failed_rebases: Vec<TaskId>,
    /// The daemon has been told to stop.
    pub stopping: bool,
}

/// An agent, and which of its workspaces, from 0.
pub type WorkspaceId = (Name, usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workspace {
    Opening,
    Idle,
    Busy,
    /// It would not open, and is not to be tried again before then.
    Broken {
        until: Timestamp,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Working,
    Stopping,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    Prepared,
    Claimed(ClaimState),
    Running,
    /// The engine failed, and is not to be asked again before then.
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

/// Cards and executions are named by their position in the [`World`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// With `restart`, whatever a dead daemon left running in it is killed first.
    Open {
        seat: WorkspaceId,
        restart: bool,
    },
    /// The run that the card wants, or if it is in review a second opinion.
    Start {
        card: usize,
        seat: WorkspaceId,
    },
    /// A run for the person who holds the lease at this position.
    StartByHand {
        card: usize,
        lease: usize,
    },
    /// Collects the work of a run that nobody has in hand.
    Recover {
        card: usize,
        seat: WorkspaceId,
    },
    Stop {
        card: usize,
        why: Stop,
    },
    /// Moves the card's branch off a commit that trunk no longer has.
    Rebase {
        card: usize,
    },
    /// Notes that the card is a new task, and that the record under its id is a deleted one's.
    RecordNamesake {
        card: usize,
    },
    RecordLanding {
        card: usize,
    },
    Prepare {
        execution: usize,
    },
    /// Preparing can take minutes, so the queue is read again before anything is claimed.
    Claim {
        execution: usize,
    },
    Execute {
        execution: usize,
    },
    Discard {
        execution: usize,
    },
    /// Follows the container of an execution that an earlier daemon began, or gives back one that never started.
    Adopt {
        execution: usize,
    },
    RecordExecution {
        execution: usize,
    },
    WakeAt(Timestamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Withdrawn,
    /// What it was asked is no longer what the task says, or the work that it is reading has left review.
    Outdated,
    Interrupted,
}

pub fn decide(world: &World<'_>, now: Timestamp) -> Vec<Step> {
    let mut steps = Vec::new();
    if !world.stopping {
        workspaces::hand_out(world, now, &mut steps);
    }
    let mut rebases = Vec::new();
    for (card, task) in world.cards.iter().enumerate() {
        if task.needs_rebase && !world.failed_rebases.contains(&task.facts.id) {
            rebases.push(Step::Rebase { card });
        }
        if task.facts.in_progress().is_some()
            && world.runs.get(&task.facts.id) == Some(&Activity::Working)
        {
            steps.extend(reason_to_stop(task, world.stopping).map(|why| Step::Stop { card, why }));
        }
        let recorded = task
            .facts
            .record
            .as_ref()
            .and_then(|record| record.landing.as_ref());
        if task.facts.is_unrecorded_namesake {
            steps.push(Step::RecordNamesake { card });
        } else if task.facts.landing.as_ref() != recorded {
            steps.push(Step::RecordLanding { card });
        }
    }
    // The board is read again first, so that no run starts from a branch that has just moved.
    if !rebases.is_empty() {
        return rebases;
    }
    for (execution, run) in world.executions.iter().enumerate() {
        if run.is_ours && !run.is_recorded {
            steps.push(Step::RecordExecution { execution });
        }
        let phase = world
            .executing
            .get(&execution)
            .filter(|phase| !matches!(phase, Phase::Stalled { until } if *until <= now));
        steps.extend(match (phase, run.progress.state) {
            (Some(Phase::Prepared), _) if run.is_next && !world.stopping => {
                Some(Step::Claim { execution })
            }
            (Some(Phase::Prepared), _) => Some(Step::Discard { execution }),
            (Some(Phase::Claimed(claim)), _) => match claim {
                ClaimState::Accepted if !world.stopping => Some(Step::Execute { execution }),
                ClaimState::Waiting if !world.stopping => None,
                _ => Some(Step::Adopt { execution }),
            },
            _ if world.stopping || world.only_by_hand => None,
            (None, Stage::Running) if run.is_ours => Some(Step::Adopt { execution }),
            (None, Stage::Pending) if run.is_next => Some(Step::Prepare { execution }),
            _ => None,
        });
    }
    let stalls = world.executing.values().filter_map(|phase| match phase {
        Phase::Stalled { until } => Some(*until),
        _ => None,
    });
    let retries = world
        .workspaces
        .values()
        .filter_map(|workspace| match workspace {
            Workspace::Broken { until } => Some(*until),
            _ => None,
        });
    let holds = world
        .agents
        .values()
        .filter_map(|standing| standing.hold.as_ref()?.until);
    let times = world
        .cards
        .iter()
        .filter_map(|card| card.wakes_at)
        .chain(holds)
        .chain(retries)
        .chain(stalls);
    steps.extend(times.filter(|time| *time > now).min().map(Step::WakeAt));
    steps
}

fn reason_to_stop(card: &TaskStatus, is_stopping: bool) -> Option<Stop> {
    let run = card.facts.in_progress()?;
    let is_outdated = match run.cause {
        Cause::ByHand => return is_stopping.then_some(Stop::Interrupted),
        Cause::Opinion => card.state != State::Review,
        _ => card
            .facts
            .task
            .as_ref()
            .is_ok_and(|task| task.key != run.key),
    };
    let reasons = [
        (card.is_withdrawn(), Stop::Withdrawn),
        (is_outdated, Stop::Outdated),
        (is_stopping, Stop::Interrupted),
    ];
    reasons
        .into_iter()
        .find_map(|(holds, why)| holds.then_some(why))
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
