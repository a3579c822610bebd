//! Boards that are made in memory, for the tests and the benchmarks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Workspace, WorkspaceId, World};
use crate::model::config::Config;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::records::{Cause, End, Holds, Run, TaskRecord};
use crate::model::spend::Spend;
use crate::model::task::Task;
use crate::model::task_facts::{TaskFacts, WorkBranch};
use crate::model::task_status::TaskStatus;
use crate::planner::assess::{Assessment, Conditions, assess};

/// 2027-01-15 08:00 UTC.
pub const MORNING: Timestamp = Timestamp::constant(1_800_000_000, 0);
const NO_COMMIT: Sha = Sha([0; 20]);

/// Everything that a board is made from, but the tasks.
pub struct Scenario {
    pub config: Config,
    pub holds: Holds,
    pub spend: Spend,
}

impl Scenario {
    pub fn new(config: &str) -> Self {
        let config = format!("version: 1\n{config}");
        Self {
            config: Config::parse(config.as_bytes()).expect("a valid config"),
            holds: Holds::default(),
            spend: Spend::default(),
        }
    }

    pub fn assess(&self, tasks: Vec<TaskFacts>, now: Timestamp) -> Assessment {
        assess(
            tasks,
            &Conditions::new(&self.config, &self.holds, &self.spend, now),
        )
    }

    /// The status of a task that is alone on its board.
    #[cfg(test)]
    pub fn status_of(&self, task: TaskFacts, now: Timestamp) -> TaskStatus {
        self.assess(vec![task], now).tasks.remove(0)
    }

    /// A world in which every workspace is open and idle.
    pub fn world<'a>(&'a self, assessment: &'a Assessment) -> World<'a> {
        let mut workspaces = BTreeMap::new();
        for (name, agent) in &self.config.agents {
            for number in 0..agent.value.parallel.get() {
                workspaces.insert(WorkspaceId::new(name, number), Workspace::Idle);
            }
        }
        World {
            config: &self.config,
            tasks: &assessment.tasks,
            agents: &assessment.agents,
            executions: &[],
            workspaces,
            leases: &[],
            only_by_hand: false,
            draining: false,
            warm: Vec::new(),
            runs: HashMap::new(),
            executing: HashMap::new(),
            failed_rebases: HashSet::new(),
            fresh_projects: self.config.projects.keys().cloned().collect(),
            stopping: false,
        }
    }
}

pub fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

/// A task that was committed at [`MORNING`], and has had no run.
pub fn task(id: &str, front_matter: &str, body: &str) -> TaskFacts {
    let path = RepoPath::root().child(&format!("tasks/{id}.md"));
    let text = format!("---\n{front_matter}\n---\n{body}");
    let task = Task::parse(&path, text.as_bytes()).expect("a valid task");
    let mut facts = TaskFacts::new(task.id.clone(), Some(path), Ok(Arc::new(task)), None);
    facts.arrived = Some(MORNING);
    facts
}

/// Records the start of a run, and returns the run.
pub fn begin<'a>(
    facts: &'a mut TaskFacts,
    agent: &Name,
    cause: Cause,
    now: Timestamp,
) -> &'a mut Run {
    let key = match &facts.task {
        Ok(task) => task.key.clone(),
        Err(_) => String::new(),
    };
    let id = &facts.id;
    let record = facts
        .record
        .get_or_insert_with(|| Arc::new(TaskRecord::new(id.clone())));
    let runs = Arc::make_mut(record).runs_for_cause(cause);
    runs.push_mut(Run {
        stack: None,
        number: runs.len() + 1,
        generation: 0,
        rebased_onto: None,
        key,
        slot: None,
        cause,
        agent: agent.clone(),
        routing: None,
        workspace: 0,
        branch: TaskStatus::branch(agent, id),
        approval: NO_COMMIT,
        trunk: NO_COMMIT,
        start: facts.work.as_ref().map_or(NO_COMMIT, |work| work.head),
        started_at: now,
        project: None,
        receipt: Vec::new(),
        grants: Vec::new(),
        end: None,
    })
}

/// Ends what is in progress. With `has_work`, a run leaves a new commit on its branch.
pub fn finish(facts: &mut TaskFacts, mut end: End, has_work: bool) {
    let cause = facts.in_progress().expect("a run in progress").cause;
    let record = Arc::make_mut(facts.record.as_mut().expect("a record"));
    let run = record.runs_for_cause(cause).last_mut().expect("a run");
    if cause != Cause::Opinion {
        if has_work {
            facts.work = Some(WorkBranch {
                name: run.branch.clone(),
                head: Sha([run.number as u8; 20]),
            });
        }
        end.head = facts.work.as_ref().map(|work| work.head);
    }
    run.end = Some(end);
}

/// How long it takes to work out the state of every task on a busy board, and then to decide.
#[cfg(feature = "bench")]
pub fn time_a_large_board(tasks: usize) -> [std::time::Duration; 2] {
    let scenario = Scenario::new(
        "budget: {day: 100, task: 5}
agents:
  a: {kind: claude, parallel: 4}
  b: {kind: codex, lane: [docs]}
  c: {kind: gemini, labels: [ops]}",
    );
    let tasks = (0..tasks).map(task_of_a_busy_board).collect();
    let began = std::time::Instant::now();
    let assessment = scenario.assess(tasks, MORNING);
    let assessing = began.elapsed();
    let steps = super::decide(&scenario.world(&assessment), MORNING);
    assert!(!steps.is_empty());
    [assessing, began.elapsed() - assessing]
}

/// Half of these tasks have had a run.
#[cfg(feature = "bench")]
fn task_of_a_busy_board(number: usize) -> TaskFacts {
    use crate::model::records::Outcome;

    let after = format!("after: t{}", number.saturating_sub(7));
    let front_matter = ["", "priority: high", "labels: [ops]", &after, "agent: b"][number % 5];
    let body = "Rewrite docs/index.md and src/main.rs.";
    let mut facts = task(&format!("t{number}"), front_matter, body);
    let outcomes = [Outcome::Finished, Outcome::Answered, Outcome::Failed];
    if let Some(&outcome) = outcomes.get(number % 6) {
        begin(&mut facts, &name("a"), Cause::Request, MORNING);
        let end = End {
            at: MORNING,
            outcome,
            ..End::default()
        };
        finish(&mut facts, end, outcome == Outcome::Finished);
    }
    facts
}
