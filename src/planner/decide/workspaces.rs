//! Who gets which workspace.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Step, Workspace, WorkspaceId, World};
use crate::model::names::Name;
use crate::model::records::Cause;
use crate::model::task_status::{State, TaskStatus};
use crate::store::lease::Purpose;

/// First the runs whose work is still in one, then people, then second opinions, then the queue.
///
/// It starts one run at most, because a start changes what the budgets and the review queue allow.
pub fn hand_out(world: &World<'_>, now: Timestamp, steps: &mut Vec<Step>) {
    let mut taken = BTreeSet::<WorkspaceId>::new();
    let state = |seat: &WorkspaceId| match world.workspaces.get(seat) {
        Some(Workspace::Broken { until }) if *until <= now => None,
        state => state.copied(),
    };

    let mut queue = Vec::new();
    for (position, card) in world.cards.iter().enumerate() {
        let wanted = card
            .reviewer
            .as_ref()
            .or(card.agent.as_ref().filter(|_| card.state == State::Queued));
        match (card.facts.in_progress(), wanted) {
            (None, None) => {}
            _ if world.runs.contains_key(&card.facts.id) => {}
            (None, Some(agent)) => queue.push((turn(card), position, agent)),
            (Some(run), _) => {
                let seat = (run.agent.clone(), run.seat);
                match (taken.insert(seat.clone()), state(&seat)) {
                    (true, None) => steps.push(Step::Open {
                        seat,
                        restart: true,
                    }),
                    (true, Some(Workspace::Idle)) => steps.push(Step::Recover {
                        card: position,
                        seat,
                    }),
                    _ => {}
                }
            }
        }
    }
    let mut spared = 0;
    for (position, lease) in world.leases.iter().enumerate() {
        let seat = (lease.agent.clone(), lease.seat);
        let is_free = taken.insert(seat.clone());
        spared += usize::from(is_free);
        let Purpose::Work(session) = &lease.purpose else {
            continue;
        };
        let Some(card) = world
            .cards
            .iter()
            .position(|card| card.facts.id == session.task)
        else {
            continue;
        };
        queue.retain(|(_, queued, _)| *queued != card);
        let source = &world.cards[card].facts;
        let has_had_its_run = source
            .runs()
            .last()
            .is_some_and(|run| run.cause == Cause::ByHand && run.started_at >= lease.since);
        match state(&seat) {
            _ if !is_free
                || has_had_its_run
                || source.in_progress().is_some()
                || source.task.is_err() => {}
            None => steps.push(Step::Open {
                seat,
                restart: false,
            }),
            Some(Workspace::Idle) => {
                return steps.push(Step::StartByHand {
                    card,
                    lease: position,
                });
            }
            Some(_) => {}
        }
    }
    if world.only_by_hand {
        return;
    }
    queue.sort_unstable();

    let most = world.config.parallel.map_or(usize::MAX, |most| most.get());
    let mut room = most.saturating_sub(world.runs.len() + taken.len() - spared);
    let mut full = BTreeSet::<&Name>::new();
    for (_, card, agent) in queue {
        if room == 0 || full.contains(agent) {
            continue;
        }
        let seats = (0..world
            .config
            .agent(agent)
            .map_or(0, |agent| agent.parallel.get()))
            .map(|number| (agent.clone(), number));
        let readiness = |seat: WorkspaceId| match state(&seat).filter(|_| !taken.contains(&seat)) {
            Some(Workspace::Idle) => Some((0, seat)),
            Some(Workspace::Opening) => Some((1, seat)),
            None if !taken.contains(&seat) => Some((2, seat)),
            _ => None,
        };
        let Some((_, seat)) = seats.filter_map(readiness).min() else {
            full.insert(agent);
            continue;
        };
        match state(&seat) {
            Some(Workspace::Idle) => return steps.push(Step::Start { card, seat }),
            None => steps.push(Step::Open {
                seat: seat.clone(),
                restart: false,
            }),
            Some(_) => {}
        }
        taken.insert(seat);
        room -= 1;
    }

    let cold = world
        .warm
        .iter()
        .map(|agent| (agent.clone(), 0))
        .filter(|seat| !taken.contains(seat) && state(seat).is_none());
    steps.extend(cold.map(|seat| Step::Open {
        seat,
        restart: false,
    }));
}

/// Lower goes first: by priority, then work that was begun, then by when it was committed or fell due.
fn turn(card: &TaskStatus) -> impl Ord + use<> {
    let source = &card.facts;
    let due = card
        .pending_run
        .as_ref()
        .and_then(|want| want.slot)
        .or(source.runs().first().map(|run| run.started_at));
    let priority = source.task.as_ref().ok().map(|task| task.priority);
    (
        card.reviewer.is_none(),
        priority,
        source.work.is_none(),
        due.or(source.arrived),
    )
}
