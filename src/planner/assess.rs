//! A task's state and its reason, from the facts. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::dependencies::{Graph, renamed};
use super::history::{HistoryOutcome, past};
use super::roster::{Hold, Roster, roster};
use super::routing::route;
use crate::base::text;
use crate::model::config::Config;
use crate::model::halt::Halt;
use crate::model::names::Name;
use crate::model::records::{Holds, Outcome};
use crate::model::spend::{Allowance, Spend, Spent};
use crate::model::task::{Mode, Status, Task};
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{PendingRun, State, TaskStatus};

pub struct Facts<'a> {
    pub config: &'a Config,
    pub halt: Option<&'a Halt>,
    pub holds: &'a Holds,
    pub spend: &'a Spend,
    /// Agents whose required reading or skills are not all there, and what is wrong with them.
    pub unread: HashMap<Name, String>,
    /// Branches that a person has checked out.
    pub checkouts: HashSet<String>,
    /// Ids that a Backlog.md board has filed away as completed.
    pub completed: HashSet<String>,
    /// The agents' branches are read from a remote, which lacks those that the daemon has not pushed.
    pub is_remote: bool,
    /// How many runs each agent has had today on tasks that are not among those being assessed.
    pub other_runs_today: BTreeMap<Name, u32>,
}

/// Why a task does not start, by what would end that.
enum Wait {
    Until(String, Timestamp),
    /// Another task, or a choice that a person has made.
    For(String),
    Stuck(String),
}

/// The status of tasks that are done or cancelled, which depends on nothing but their own facts.
///
/// Any other task comes back in some other state, which means nothing more than that.
pub fn assess_finished(tasks: Vec<TaskFacts>, config: &Config, now: Timestamp) -> Vec<TaskStatus> {
    let facts = Facts {
        config,
        halt: None,
        holds: &Holds::default(),
        spend: &Spend::default(),
        unread: HashMap::new(),
        checkouts: HashSet::new(),
        completed: HashSet::new(),
        is_remote: false,
        other_runs_today: BTreeMap::new(),
    };
    let statuses = tasks
        .into_iter()
        .map(|task| TaskStatus::new(past(&task, &facts, now), task));
    statuses.collect()
}

pub fn assess(
    sources: Vec<TaskFacts>,
    facts: &Facts<'_>,
    now: Timestamp,
) -> (Vec<TaskStatus>, Roster) {
    let roster = roster(&sources, facts, now);
    let mut cards: Vec<TaskStatus> = sources
        .into_iter()
        .map(|source| TaskStatus::new(past(&source, facts, now), source))
        .collect();
    let graph = Graph::link(&mut cards);
    let cycles = graph.cycles(&cards);

    for position in 0..cards.len() {
        cards[position].needs_rebase = needs_rebase(&cards[position], facts);
        let card = &cards[position];
        let Ok(task) = card.facts.task.clone() else {
            continue;
        };
        if card.state == State::Review {
            cards[position].reviewer = reviewer(card, &task, facts, &roster, now);
        }
        let Some(want) = &cards[position].pending_run else {
            continue;
        };
        let card = &cards[position];
        let route = route(&card.facts, &task, facts.config, &roster);
        let cycle = |cycle| {
            Wait::Stuck(format!(
                "its `after` goes round in a cycle, {cycle}; break it"
            ))
        };
        let wait = (status_hold(&task)
            .or(route.as_ref().err().cloned())
            .map(Wait::For))
        .or_else(|| cycles.get(&position).map(cycle))
        .or_else(|| dependency_hold(card, &task, &cards, &graph, facts))
        .or_else(|| time_hold(&task, want, facts, now))
        .or_else(|| {
            start_hold(card, &task, route.as_ref().ok()?.agent, want, facts, now).map(Wait::Stuck)
        })
        .or_else(|| {
            let Hold {
                reason,
                until,
                is_unequipped,
            } = route.as_ref().ok()?.hold?.clone();
            Some(match until {
                Some(until) => Wait::Until(reason, until),
                None if is_unequipped => Wait::Stuck(reason),
                None => Wait::For(reason),
            })
        });

        let card = &mut cards[position];
        (card.agent, card.routing) = route
            .ok()
            .map(|route| (route.agent.clone(), route.why))
            .unzip();
        card.is_stuck = matches!(wait, Some(Wait::Stuck(_)));
        (card.state, card.reason, card.wakes_at) = match wait {
            Some(Wait::Until(reason, until)) => (State::Waiting, Some(reason), Some(until)),
            Some(Wait::For(reason) | Wait::Stuck(reason)) => (State::Waiting, Some(reason), None),
            None => (
                State::Queued,
                Some("it starts when its agent is free and `agentlab up` is running".into()),
                None,
            ),
        };
    }
    facts
        .config
        .review
        .queue
        .into_iter()
        .for_each(|most| hold_for_review(&mut cards, most.get()));
    (cards, roster)
}

fn needs_rebase(card: &TaskStatus, facts: &Facts<'_>) -> bool {
    let source = &card.facts;
    let Some((branch, _)) = &source.work else {
        return false;
    };
    source.stale_base.is_some()
        && source.in_progress().is_none()
        && card.state != State::Cancelled
        && facts.halt.is_none()
        && !facts.checkouts.contains(branch)
}

fn hold_for_review(cards: &mut [TaskStatus], most: usize) {
    let holders: Vec<&str> = cards
        .iter()
        .filter(|card| card.takes_a_place_in_review())
        .map(|card| &*card.facts.id)
        .collect();
    if holders.len() < most {
        return;
    }
    let excess = holders.len() + 1 - most;
    let reason = format!(
        "the review queue is full, with {}; approve or cancel {excess}",
        text::some_of(holders)
    );
    for card in cards
        .iter_mut()
        .filter(|card| card.state == State::Queued && card.facts.work.is_none())
    {
        if card
            .facts
            .task
            .as_ref()
            .is_ok_and(|task| task.mode == Mode::Change)
        {
            (card.state, card.reason) = (State::Waiting, Some(reason.clone()));
        }
    }
}

impl TaskStatus {
    fn new(past: HistoryOutcome, source: TaskFacts) -> Self {
        let (state, reason, wakes_at, want) = match past {
            HistoryOutcome::Is(state, reason, wakes_at) => (
                state,
                (state != State::Done).then_some(reason),
                wakes_at,
                None,
            ),
            HistoryOutcome::Wants(want) => (State::Waiting, None, None, Some(want)),
        };
        let last = source.runs().last().filter(|_| want.is_none());
        let (agent, routing) = (
            last.map(|run| run.agent.clone()),
            last.and_then(|run| run.routing.clone()),
        );
        Self {
            facts: source,
            state,
            reason,
            agent,
            routing,
            pending_run: want,
            reviewer: None,
            needs_rebase: false,
            is_stuck: false,
            after: Vec::new(),
            wakes_at,
        }
    }

    /// Work that will reach review without anybody's help counts too, or the queue would fill past its limit.
    fn takes_a_place_in_review(&self) -> bool {
        match self.state {
            State::Review => true,
            State::Running => self
                .facts
                .task
                .as_ref()
                .is_ok_and(|task| task.mode == Mode::Change),
            state => {
                self.facts.work.is_some()
                    && (state == State::Queued
                        || state == State::Waiting && self.wakes_at.is_some())
            }
        }
    }

    /// Work that has landed stays done, whatever is asked for later. So does an answer that is not asked again.
    fn has_been_done(&self) -> bool {
        let source = &self.facts;
        let is_closed = source.path.is_none()
            || source
                .task
                .as_ref()
                .is_ok_and(|task| task.schedule.is_some());
        self.state == State::Done
            || source.landing.as_ref().is_some_and(|landing| landing.done)
            || is_closed
                && source
                    .runs()
                    .iter()
                    .any(|run| run.ended(Outcome::Answered).is_some())
    }
}

impl Facts<'_> {
    /// The task's budget, if it is spent and this agent costs money.
    pub fn task_budget(
        &self,
        source: &TaskFacts,
        task: &Task,
        agent: &Name,
        slot: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Spent> {
        let agent = self.config.agent(agent)?;
        let allowance = Allowance::new(
            self.config,
            agent.budget,
            task.budget,
            source.budget_began(task, slot, now),
        );
        allowance
            .check_task(self.spend, &source.id)
            .filter(|_| !self.config.is_free(agent))
    }
}

fn status_hold(task: &Task) -> Option<String> {
    match &task.status {
        Status::Other(status) => Some(format!(
            "its status is \"{status}\"; remove that line, or make it \"To Do\", to run it"
        )),
        Status::InText(line) => Some(format!(
            "its text says \"{line}\"; give its front matter `status: done`, or `status: To Do` to run it"
        )),
        Status::Open | Status::Cancelled | Status::Done => None,
    }
}

fn time_hold(task: &Task, want: &PendingRun, facts: &Facts<'_>, now: Timestamp) -> Option<Wait> {
    let not_before = || {
        let time = task.not_before.filter(|moment| moment.0 > now)?.0;
        Some((
            time,
            format!("not before {}", facts.config.timezone.describe(time, now)),
        ))
    };
    let (until, reason) = want
        .delay
        .clone()
        .filter(|(until, _)| *until > now)
        .or_else(not_before)?;
    Some(Wait::Until(reason, until))
}

fn dependency_hold(
    card: &TaskStatus,
    task: &Task,
    cards: &[TaskStatus],
    graph: &Graph,
    facts: &Facts<'_>,
) -> Option<Wait> {
    task.after.iter().zip(&card.after).find_map(|(id, resolved)| {
        let is_completed = || {
            facts.completed.contains(&**id)
                || renamed(&task.id, id).is_some_and(|id| facts.completed.contains(&id))
        };
        match graph.position(resolved).map(|position| &cards[position]) {
            Some(other) if other.has_been_done() => None,
            Some(other) if other.facts.path.is_some() && other.pending_run.is_some() => {
                Some(Wait::For(format!("it comes after {}, which is yet to run", other.facts.id)))
            }
            Some(other) if other.facts.path.is_some() && other.state == State::Cancelled => {
                Some(Wait::Stuck(format!(
                    "it comes after {id}, whose state is cancelled; retry that, or take it out of `after`"
                )))
            }
            Some(other) if other.facts.path.is_some() => {
                Some(Wait::For(format!("it comes after {}, whose state is {}", other.facts.id, other.state)))
            }
            _ if is_completed() => None,
            _ => {
                Some(Wait::Stuck(format!("it comes after {id}, and there is no such task; mend its `after`")))
            }
        }
    })
}

/// What would make this run pointless or harmful, whether or not the agent is free.
fn start_hold(
    card: &TaskStatus,
    task: &Task,
    agent: &Name,
    want: &PendingRun,
    facts: &Facts<'_>,
    now: Timestamp,
) -> Option<String> {
    let spent = || {
        let spent = facts.task_budget(&card.facts, task, agent, want.slot, now)?;
        let place = if task.budget.is_some_and(|own| spent == Spent::Task(own)) {
            "its `budget`"
        } else {
            "`budget.task` in the config"
        };
        Some(format!("{spent}; raise {place} to go on"))
    };
    let checked_out = || {
        let branch = facts.checkouts.iter().find(|branch| {
            branch.starts_with("agent/") && **branch == TaskStatus::branch(agent, &task.id)
        })?;
        Some(format!(
            "{branch} is checked out, and a run would move it; switch to another branch"
        ))
    };
    facts
        .halt
        .map(Halt::to_string)
        .or_else(|| facts.unread.get(agent).cloned())
        .or_else(spent)
        .or_else(checked_out)
        .or_else(|| card.facts.stale_base_reason())
}

/// One that did not write the work, by preference of another vendor, unless the work has had its opinion.
fn reviewer(
    card: &TaskStatus,
    task: &Task,
    facts: &Facts<'_>,
    roster: &Roster,
    now: Timestamp,
) -> Option<Name> {
    let (config, source) = (facts.config, &card.facts);
    let (listed, author) = (&config.review.by.as_ref()?.value, source.runs().last()?);
    let is_spoken_for = source.opinion().is_some_and(|opinion| {
        opinion
            .end
            .as_ref()
            .is_none_or(|end| matches!(end.outcome, Outcome::Answered | Outcome::Failed))
    });
    if is_spoken_for || source.stale_base.is_some() || facts.halt.is_some() || card.is_withdrawn() {
        return None;
    }
    let vendor = |name: &Name| Some(config.provider_of(config.agent(name)?)?.name);
    let able = listed.iter().filter(|name| {
        **name != author.agent
            && roster[*name].hold.is_none()
            && !facts.unread.contains_key(*name)
            && facts
                .task_budget(source, task, name, author.slot, now)
                .is_none()
    });
    able.min_by_key(|name| vendor(name) == vendor(&author.agent))
        .cloned()
}
