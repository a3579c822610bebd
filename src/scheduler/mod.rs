//! `decide`: what the daemon should do next. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use crate::board::{Card, Execution, State};
use crate::documents::names::{Name, TaskId};
use crate::store::Stage;

pub struct World<'a> {
    pub cards: &'a [Card],
    pub executions: &'a [Execution],
    /// An agent that is not here has no workspace open.
    pub workspaces: BTreeMap<Name, Workspace>,
    /// Agents whose workspaces should be open before a task needs them.
    pub warm: Vec<Name>,
    /// The runs that this daemon has in hand. An open run that is not here was left by a crash.
    pub runs: HashMap<TaskId, Activity>,
    /// Positions in `executions` that this daemon has in hand.
    pub executing: HashMap<usize, Phase>,
    /// The daemon has been told to stop.
    pub stopping: bool,
}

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
    Running,
    /// The engine failed, and is not to be asked again before then.
    Stalled {
        until: Timestamp,
    },
}

/// Cards and executions are named by their position in the [`World`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// With `restart`, whatever a dead daemon left running in it is killed first.
    Open {
        agent: Name,
        restart: bool,
    },
    Start {
        card: usize,
        agent: Name,
    },
    /// Collects the work of a run that nobody has in hand.
    Recover {
        card: usize,
        agent: Name,
    },
    Cancel {
        card: usize,
    },
    Interrupt {
        card: usize,
    },
    RecordLanding {
        card: usize,
    },
    Prepare {
        execution: usize,
    },
    /// Preparing can take minutes, so the queue is read again before anything runs.
    Execute {
        execution: usize,
    },
    Discard {
        execution: usize,
    },
    /// Follows the container of an execution that an earlier daemon began.
    Adopt {
        execution: usize,
    },
    RecordExecution {
        execution: usize,
    },
    WakeAt(Timestamp),
}

pub fn decide(world: &World<'_>, now: Timestamp) -> Vec<Step> {
    let mut steps = Vec::new();
    hand_out_workspaces(world, now, &mut steps);
    for (card, task) in world.cards.iter().enumerate() {
        match world.runs.get(&task.source.id) {
            Some(Activity::Working) if task.is_withdrawn() => steps.push(Step::Cancel { card }),
            Some(Activity::Working) if world.stopping => steps.push(Step::Interrupt { card }),
            _ => {}
        }
        if task.source.landing.as_ref()
            != task.source.record.as_ref().and_then(|record| record.landing.as_ref())
        {
            steps.push(Step::RecordLanding { card });
        }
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
            (Some(Phase::Prepared), _) if run.is_next && !world.stopping => Some(Step::Execute { execution }),
            (Some(Phase::Prepared), _) => Some(Step::Discard { execution }),
            _ if world.stopping => None,
            (None, Stage::Running) if run.is_ours => Some(Step::Adopt { execution }),
            (None, Stage::Pending) if run.is_next => Some(Step::Prepare { execution }),
            _ => None,
        });
    }
    let stalls = world.executing.values().filter_map(|phase| match phase {
        Phase::Stalled { until } => Some(*until),
        _ => None,
    });
    let retries = world.workspaces.values().filter_map(|workspace| match workspace {
        Workspace::Broken { until } => Some(*until),
        _ => None,
    });
    let times = world.cards.iter().filter_map(|card| card.wakes_at).chain(retries).chain(stalls);
    steps.extend(times.filter(|time| *time > now).min().map(Step::WakeAt));
    steps
}

/// Each workspace goes first to the run whose work is still in it, then to the most urgent task.
fn hand_out_workspaces(world: &World<'_>, now: Timestamp, steps: &mut Vec<Step>) {
    if world.stopping {
        return;
    }
    let free = world.cards.iter().enumerate().filter(|(_, card)| !world.runs.contains_key(&card.source.id));
    let abandoned = free
        .clone()
        .filter_map(|(index, card)| Some((card.source.open_run()?.agent.clone(), Some(index), true)));
    let mut queue: Vec<_> = free.filter(|(_, card)| card.state == State::Queued).collect();
    queue.sort_by_key(|(_, card)| card.source.task.as_ref().ok().map(|task| task.priority));
    let queued =
        queue.into_iter().filter_map(|(index, card)| Some((card.agent.clone()?, Some(index), false)));
    let warming = world.warm.iter().map(|agent| (agent.clone(), None, false));

    let mut taken = BTreeSet::new();
    for (agent, card, is_abandoned) in abandoned.chain(queued).chain(warming) {
        if !taken.insert(agent.clone()) {
            continue;
        }
        match (world.workspaces.get(&agent), card) {
            (Some(Workspace::Broken { until }), _) if *until > now => {}
            (None | Some(Workspace::Broken { .. }), _) => {
                steps.push(Step::Open { agent, restart: is_abandoned })
            }
            (Some(Workspace::Idle), Some(card)) if is_abandoned => steps.push(Step::Recover { card, agent }),
            (Some(Workspace::Idle), Some(card)) => steps.push(Step::Start { card, agent }),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
