//! The promises that the planner must keep, worked out apart from the code that keeps them.
//!
//! The numbers here repeat those of the simulation's config and the default config.

use std::collections::BTreeMap;

use super::{MAX_CALL_DOLLARS, MAX_LIVE_RUNS, Simulation, Start, task_of};
use crate::model::names::Name;
use crate::model::reasons::HoldReason;
use crate::model::records::{Cause, End, Outcome, Run};
use crate::model::task::Mode;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::{State, TaskStatus};

const MAX_DAILY_RUNS_OF_B: usize = 9;
const MAX_IN_REVIEW: usize = 4;
const MAX_RETRIES: usize = 2;
const MAX_EARLIER_ROUNDS: usize = 2;

/// One budget, which the calls that are in flight together may pass.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Limit {
    name: String,
    dollars: u32,
    calls_in_flight: u32,
}

impl Simulation {
    /// What must be true of a task whenever the daemon goes to sleep.
    pub(super) fn check_idle(&self, status: &TaskStatus) {
        assert!(status.reason.is_some() || status.state == State::Done);
        if status.facts.repeats() {
            let is_out_of_budget =
                matches!(status.hold(), Some(HoldReason::TaskBudgetSpent { .. }));
            assert!(!is_out_of_budget, "{status:#?} will never run again");
        }
        if status.state == State::Queued && status.facts.in_progress().is_none() {
            let agent = status.agent.as_ref().unwrap();
            let runs = self.tasks.iter().filter_map(TaskFacts::in_progress);
            let busy = runs.filter(|run| run.agent == *agent).count();
            let agent_is_full = busy == self.scenario.config.agents[agent].value.parallel.get();
            let daemon_is_full = self.live_runs.len() == MAX_LIVE_RUNS;
            assert!(agent_is_full || daemon_is_full, "{status:#?} starves");
        }
    }

    pub(super) fn check_start(&self, statuses: &[TaskStatus], start: &Start<'_>) {
        self.check_agent_may_work(start.agent);
        if start.cause == Cause::Opinion {
            let author = &self.tasks[start.task].runs().last().unwrap().agent;
            assert_ne!(author, start.agent);
            return;
        }
        self.check_task_is_due(statuses, start);
        self.check_run_is_needed(start);
    }

    fn check_agent_may_work(&self, agent: &Name) {
        let today = self.scenario.config.timezone.day(self.now).start;
        let mut runs_today = 0;
        let runs = self.tasks.iter().flat_map(all_runs);
        for run in runs.filter(|run| run.agent == *agent) {
            if let Some(end) = &run.end {
                assert!(end.resets_at <= Some(self.now), "{agent} is limited");
            }
            let was_stopped =
                run.ended(Outcome::Limited).is_some() || run.ended(Outcome::Interrupted).is_some();
            if run.started_at >= today && !was_stopped {
                runs_today += 1;
            }
        }
        if &**agent == "b" {
            assert!(runs_today < MAX_DAILY_RUNS_OF_B);
        }
    }

    fn check_task_is_due(&self, statuses: &[TaskStatus], start: &Start<'_>) {
        let facts = &self.tasks[start.task];
        let task = task_of(facts);
        for named in &task.assignees {
            assert_eq!(named.as_str(), &**start.agent);
        }
        assert!(task.not_before.is_none_or(|moment| moment.0 <= self.now));
        assert!(start.slot <= Some(self.now));
        for id in &task.after {
            assert_eq!(statuses[self.position(id)].state, State::Done);
        }
        if facts.work.is_none() && task.mode == Mode::Change {
            let in_review = statuses
                .iter()
                .filter(|status| status.state == State::Review);
            assert!(in_review.count() < MAX_IN_REVIEW);
        }
    }

    fn check_run_is_needed(&self, start: &Start<'_>) {
        let facts = &self.tasks[start.task];
        let key = &task_of(facts).key;
        let earlier_ends: Vec<&End> = facts
            .runs()
            .iter()
            .filter(|run| run.key == *key && run.slot == start.slot)
            .filter_map(|run| run.end.as_ref())
            .collect();
        let count = |outcome| {
            earlier_ends
                .iter()
                .filter(|end| end.outcome == outcome)
                .count()
        };
        assert!(
            !earlier_ends.iter().any(|end| is_final(end)),
            "{facts:#?} runs twice"
        );
        assert!(count(Outcome::Failed) <= MAX_RETRIES, "{facts:#?}");
        assert!(count(Outcome::Finished) <= MAX_EARLIER_ROUNDS, "{facts:#?}");
        if start.cause == Cause::Schedule
            && let Some((_, end)) = facts.work_so_far()
        {
            assert_ne!(end.outcome, Outcome::Finished, "the last slot is unmerged");
        }
    }

    pub(super) fn check_spend(&self) {
        let mut totals = BTreeMap::<Limit, f64>::new();
        for facts in &self.tasks {
            for run in all_runs(facts) {
                for ((at, _), usage) in self.scenario.spend.lines(&run.account(&facts.id)) {
                    let day = self.scenario.config.timezone.at(*at).date();
                    for limit in limits_on(facts, run, day) {
                        *totals.entry(limit).or_default() += usage.usd.dollars();
                    }
                }
            }
        }
        for (limit, total) in totals {
            let allowed =
                f64::from(limit.dollars) + f64::from(limit.calls_in_flight) * MAX_CALL_DOLLARS;
            assert!(
                total <= allowed,
                "{}: {total} of {}",
                limit.name,
                limit.dollars
            );
        }
    }
}

fn all_runs(facts: &TaskFacts) -> impl Iterator<Item = &Run> {
    facts.record.iter().flat_map(|record| record.all_runs())
}

/// Whether a run that ended so must not be followed by another for the same task and slot.
fn is_final(end: &End) -> bool {
    match end.outcome {
        Outcome::Finished => end.checks.is_empty(),
        Outcome::Failed => !end.is_transient,
        Outcome::Answered | Outcome::Asked => true,
        Outcome::Limited | Outcome::Interrupted | Outcome::Cancelled => false,
    }
}

/// The budgets that a run's spending on a day counts against.
fn limits_on(facts: &TaskFacts, run: &Run, day: jiff::civil::Date) -> Vec<Limit> {
    let limit = |name, dollars, calls_in_flight| Limit {
        name,
        dollars,
        calls_in_flight,
    };
    let id = &facts.id;
    let task_dollars = if task_of(facts).budget.is_some() {
        1
    } else {
        6
    };
    let task_name = if facts.repeats() {
        format!("{id} for {:?} as {}", run.slot, run.key)
    } else {
        id.to_string()
    };
    let mut limits = vec![
        limit(format!("{id} at {}", run.started_at), 2, 1),
        limit(task_name, task_dollars, 1),
        limit(day.to_string(), 12, 3),
    ];
    match &*run.agent {
        "a" => limits.push(limit(format!("a on {day}"), 6, 2)),
        "c" => limits.push(limit(format!("c on {day}"), 3, 1)),
        _ => {}
    }
    limits
}
