//! What becomes of a task whose runs its provider keeps refusing.
//!
//! An outage says nothing about a task, so it fails none, however long it lasts. But a request
//! that can never be served may look just like an outage. Such a task must not keep the others
//! from their agent, spend without end, or be tried for ever while the others are being served.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::records::{End, Outcome, Run};
use crate::model::spend::Usage;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;

/// After this many refusals in a row, the task lets another try first.
const REFUSALS_BEFORE_GIVING_WAY: usize = 3;

/// A task waits for a person once this many of its refused runs have cost this much together.
const MAX_PAID_RUNS: usize = 3;
const MAX_WASTED_DOLLARS: f64 = 5.0;

/// A task is to blame after this many refusals with no end, if the provider served other tasks
/// between them this many times.
const MAX_OPEN_ENDED_REFUSALS: usize = 12;
const MAX_TIMES_SINGLED_OUT: usize = 3;

/// The ends of a task's last runs, as far back as a provider stopped each before it changed
/// anything. The latest is first.
pub struct RefusedRuns<'a>(Vec<&'a End>);

/// What refused runs have cost.
pub struct Waste {
    pub runs: usize,
    pub amount: Usd,
}

impl<'a> RefusedRuns<'a> {
    /// `streak` has the runs for the task as it now reads.
    pub fn of(streak: &'a [Run]) -> Self {
        Self(streak.iter().rev().map_while(end_if_refused).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether the provider keeps refusing this task while it serves others.
    pub fn is_singled_out(&self) -> bool {
        let holds = self.0.iter().filter_map(|end| end.provider_hold.as_ref());
        let mut open_ended: Vec<_> = holds.filter(|hold| hold.is_open_ended).collect();
        if open_ended.len() < MAX_OPEN_ENDED_REFUSALS {
            return false;
        }
        // Every outage begins after a run that was served, so the earliest refusal shows nothing.
        open_ended.pop();
        let singled_out = open_ended.iter().filter(|hold| hold.follows_served_run);
        singled_out.count() >= MAX_TIMES_SINGLED_OUT
    }

    /// `None` while the runs have cost too little to stop for.
    pub fn excessive_waste(&self) -> Option<Waste> {
        let runs = self.0.iter().filter(|end| end.is_paid()).count();
        let usages = self.0.iter().flat_map(|end| end.usage.values());
        let amount = usages.copied().sum::<Usage>().counted();
        if runs < MAX_PAID_RUNS || amount < Usd::from_dollars(MAX_WASTED_DOLLARS) {
            return None;
        }
        Some(Waste { runs, amount })
    }
}

/// When the task was last refused, if it should now let other tasks go first. It does so until the
/// agent that it is queued for has got through a run for one of them.
pub fn gives_way_since(facts: &TaskFacts, last_served: Option<Timestamp>) -> Option<Timestamp> {
    let last_run = facts.runs().last()?;
    let refused_at = end_if_refused(last_run)?.at;
    let streak = facts.streak(facts.task.as_ref().ok()?);
    if RefusedRuns::of(streak).count() < REFUSALS_BEFORE_GIVING_WAY {
        return None;
    }
    if last_served.is_some_and(|started_at| started_at >= refused_at) {
        return None;
    }
    Some(refused_at)
}

/// When each agent began the latest of these tasks' last runs that its provider served.
pub fn last_served(tasks: &[TaskStatus]) -> HashMap<&Name, Timestamp> {
    let mut latest = HashMap::new();
    for run in tasks.iter().filter_map(|task| task.facts.runs().last()) {
        if run.end.is_some() && run.ended(Outcome::Limited).is_none() {
            let known = latest.entry(&run.agent).or_insert(run.started_at);
            *known = run.started_at.max(*known);
        }
    }
    latest
}

fn end_if_refused(run: &Run) -> Option<&End> {
    let end = run.ended(Outcome::Limited)?;
    let changed_nothing = end.head.is_none_or(|head| head == run.start);
    if end.resets_at.is_none() || !changed_nothing {
        return None;
    }
    Some(end)
}
