//! Generated weeks of tasks, limits, failures and crashes, on a clock that moves only when
//! something would happen. A failure names its seed.
//!
//! This file plays the daemon. `agents` plays the runs, `operator` plays the person, and `checks`
//! holds the promises that must be kept.

mod agents;
mod checks;
mod operator;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use jiff::{Timestamp, ToSpan};

use super::fixture::{MORNING, Scenario, begin};
use super::{Activity, Step, Workspace, WorkspaceId, decide};
use crate::model::names::{Name, TaskId};
use crate::model::reasons::{AgentHold, HoldReason};
use crate::model::records::{Cause, End, Outcome};
use crate::model::spend::{Spender, Spent};
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;

const CONFIG: &str = "parallel: 3
timezone: Europe/Paris
budget: {run: 2, task: 6, day: 12, runs: 40}
review: {queue: 4, by: [b, c]}
agents:
  a: {kind: claude, parallel: 2, budget: {day: 6}}
  b: {kind: codex, budget: {runs: 9}}
  c: {kind: gemini, labels: [ops], on_limit: wait, budget: {day: 3}}";
/// The config's `parallel`.
const MAX_LIVE_RUNS: usize = 3;
const TASK_COUNT: usize = 40;
const MAX_CALL_DOLLARS: f64 = 0.4;

#[test]
fn no_budget_is_passed_no_task_starves_or_runs_twice_and_every_task_settles() {
    let mut seen = BTreeSet::new();
    for seed in 0..12 {
        let thread = std::thread::Builder::new().name(format!("seed {seed}"));
        let simulation = thread.spawn(move || Simulation::new(seed).run()).unwrap();
        seen.extend(simulation.join().unwrap());
    }
    let expected = "answered, asked, cancelled, failed, failover, finished, full queue, \
                    interrupted, limited, opinion, overall budget, request, resumption, retry, \
                    schedule, sent back, task budget";
    let seen: Vec<String> = seen.into_iter().collect();
    assert_eq!(
        seen.join(", "),
        expected,
        "the situations that the simulations met"
    );
}

/// A task is known by its position in `tasks`.
struct Simulation {
    random: Rng,
    now: Timestamp,
    scenario: Scenario,
    tasks: Vec<TaskFacts>,
    front_matters: Vec<String>,
    live_runs: BTreeMap<usize, LiveRun>,
    /// Until when each agent's provider refuses it.
    limited_until: BTreeMap<Name, Timestamp>,
    /// The situations that have come up, which show that the checks had something to check.
    seen: BTreeSet<String>,
}

struct LiveRun {
    next_call: Timestamp,
    calls_left: u32,
    /// Its daemon has died.
    is_abandoned: bool,
}

struct Decision {
    statuses: Vec<TaskStatus>,
    steps: Vec<Step>,
}

impl Decision {
    fn only_sleeps(&self) -> bool {
        self.steps
            .iter()
            .all(|step| matches!(step, Step::WakeAt(_)))
    }

    fn wake_time(&self) -> Option<Timestamp> {
        match self.steps.last() {
            Some(Step::WakeAt(time)) => Some(*time),
            _ => None,
        }
    }
}

/// A run that the planner has asked for.
struct Start<'a> {
    task: usize,
    agent: &'a Name,
    cause: Cause,
    slot: Option<Timestamp>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            now: MORNING,
            scenario: Scenario::new(CONFIG),
            tasks: Vec::new(),
            front_matters: Vec::new(),
            live_runs: BTreeMap::new(),
            limited_until: BTreeMap::new(),
            seen: BTreeSet::new(),
        }
    }

    /// Runs until every task is finished or repeats, and returns the situations that came up.
    fn run(mut self) -> BTreeSet<String> {
        let deadline = MORNING + (24 * 28).hours();
        let mut next_visit = MORNING;
        loop {
            if self.now == next_visit {
                self.operator_visits();
                next_visit += self.random.i64(60..600).minutes();
            }
            let decision = self.act_until_idle();
            let mut statuses = decision.statuses.iter();
            let open =
                statuses.find(|status| !status.state.is_finished() && !status.facts.repeats());
            if self.tasks.len() == TASK_COUNT && open.is_none() {
                self.check_spend();
                return self.seen;
            }
            assert!(self.now < deadline, "after four weeks: {open:#?}");

            let calls = self.live_runs.values().map(|run| run.next_call);
            let next_event = calls
                .chain(decision.wake_time())
                .fold(next_visit, Timestamp::min);
            self.now = self.now.max(next_event - 1.second());
            assert!(self.decide().only_sleeps(), "the daemon overslept");
            self.now = next_event;
            self.agents_work();
        }
    }

    fn decide(&self) -> Decision {
        let assessment = self.scenario.assess(self.tasks.clone(), self.now);
        let mut world = self.scenario.world(&assessment);
        for (&task, live_run) in &self.live_runs {
            if live_run.is_abandoned {
                continue;
            }
            let facts = &self.tasks[task];
            let workspace = WorkspaceId::of_run(facts.in_progress().unwrap());
            let before = world.workspaces.insert(workspace, Workspace::Busy);
            assert_eq!(before, Some(Workspace::Idle), "two runs share a workspace");
            world.runs.insert(facts.id.clone(), Activity::Working);
        }
        let steps = decide(&world, self.now);
        let statuses = assessment.tasks;
        Decision { statuses, steps }
    }

    /// Returns the first decision that asks for nothing but sleep.
    fn act_until_idle(&mut self) -> Decision {
        loop {
            let decision = self.decide();
            if decision.only_sleeps() {
                for status in &decision.statuses {
                    self.check_idle(status);
                    self.note_hold(status);
                }
                return decision;
            }
            for step in decision.steps {
                self.act(&decision.statuses, step);
            }
        }
    }

    fn note_hold(&mut self, status: &TaskStatus) {
        let situation = match status.hold() {
            Some(HoldReason::ReviewQueueFull { .. }) => "full queue",
            Some(HoldReason::TaskBudgetSpent(_)) => "task budget",
            Some(HoldReason::Agent(AgentHold::BudgetSpent {
                spent:
                    Spent::Period {
                        spender: Spender::All,
                        ..
                    },
                ..
            })) => "overall budget",
            _ => return,
        };
        self.seen.insert(situation.into());
    }

    fn act(&mut self, statuses: &[TaskStatus], step: Step) {
        match step {
            Step::Start { task, workspace } => {
                self.start_run(statuses, self.position(&task), &workspace);
            }
            Step::Recover { task, .. } => {
                self.end_run(
                    self.position(&task),
                    End::new(Outcome::Interrupted, "it died"),
                );
            }
            Step::Stop { task, .. } => {
                self.end_run(
                    self.position(&task),
                    End::new(Outcome::Cancelled, "it changed"),
                );
            }
            Step::RecordLanding { task } => {
                let task = self.position(&task);
                let facts = &mut self.tasks[task];
                let record = Arc::make_mut(facts.record.as_mut().unwrap());
                record.landing = facts.landing.clone();
            }
            Step::WakeAt(_) => {}
            step => panic!("the simulation has no cause for {step:?}"),
        }
    }

    fn start_run(&mut self, statuses: &[TaskStatus], task: usize, workspace: &WorkspaceId) {
        let agent = &workspace.agent;
        let facts = &self.tasks[task];
        let (cause, slot) = match &statuses[task].pending_run {
            Some(run) => (run.cause, run.slot),
            None => (Cause::Opinion, facts.runs().last().unwrap().slot),
        };
        self.check_start(
            statuses,
            &Start {
                task,
                agent,
                cause,
                slot,
            },
        );
        self.seen.insert(cause.to_string());
        let takes_over = facts
            .work_so_far()
            .is_some_and(|(run, _)| run.agent != *agent);
        if takes_over && cause != Cause::Opinion {
            self.seen.insert("failover".into());
        }

        let run = begin(&mut self.tasks[task], agent, cause, self.now);
        run.workspace = workspace.number;
        run.slot = slot;
        let live_run = LiveRun {
            next_call: self.now + 1.minute(),
            calls_left: self.random.u32(1..8),
            is_abandoned: false,
        };
        assert!(self.live_runs.insert(task, live_run).is_none());
        assert!(self.live_runs.len() <= MAX_LIVE_RUNS);
    }

    fn position(&self, id: &TaskId) -> usize {
        self.tasks.iter().position(|facts| facts.id == *id).unwrap()
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }
}

fn task_of(facts: &TaskFacts) -> &Task {
    facts.task.as_ref().unwrap()
}
