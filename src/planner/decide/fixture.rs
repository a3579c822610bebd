//! Boards that are made in memory, for the tests and the benchmarks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Workspace, WorkspaceId, World};
use crate::model::config::Config;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::records::{Cause, End, Holds, Run, TaskRecord};
use crate::model::spend::Spend;
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;
use crate::planner::assess::{Facts, assess};
use crate::planner::roster::Roster;

/// 2027-01-15 08:00 UTC.
pub const MORNING: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Everything but the tasks.
pub struct Office {
    pub config: Config,
    pub holds: Holds,
    pub spend: Spend,
}

impl Office {
    pub fn new(config: &str) -> Self {
        let config =
            Config::parse(format!("version: 1\n{config}").as_bytes()).expect("a valid config");
        Self {
            config,
            holds: Holds::default(),
            spend: Spend::default(),
        }
    }

    pub fn assess(&self, sources: Vec<TaskFacts>, now: Timestamp) -> (Vec<TaskStatus>, Roster) {
        let Self {
            config,
            holds,
            spend,
        } = self;
        let (unread, checkouts, completed) = (HashMap::new(), HashSet::new(), HashSet::new());
        assess(
            sources,
            &Facts {
                config,
                halt: None,
                holds,
                spend,
                unread,
                checkouts,
                completed,
                is_remote: false,
                other_runs_today: Default::default(),
            },
            now,
        )
    }

    /// With every workspace open and idle.
    pub fn world<'a>(&'a self, (cards, agents): &'a (Vec<TaskStatus>, Roster)) -> World<'a> {
        let seats = self.config.agents.iter().flat_map(|(name, agent)| {
            (0..agent.value.parallel.get())
                .map(|number| (WorkspaceId::new(name, number), Workspace::Idle))
        });
        World {
            config: &self.config,
            tasks: cards,
            agents,
            executions: &[],
            workspaces: seats.collect(),
            leases: &[],
            only_by_hand: false,
            warm: Vec::new(),
            runs: HashMap::new(),
            executing: HashMap::new(),
            failed_rebases: HashSet::new(),
            stopping: false,
        }
    }
}

pub fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

pub fn source(id: &str, front_matter: &str, body: &str) -> TaskFacts {
    let path = RepoPath::root().child(&format!("tasks/{id}.md"));
    let task = Task::parse(
        &path,
        format!("---\n{front_matter}\n---\n{body}").as_bytes(),
    )
    .expect("a valid task");
    TaskFacts {
        arrived: Some(MORNING),
        ..TaskFacts::new(task.id.clone(), Some(path), Ok(Arc::new(task)), None)
    }
}

/// Records the start of a run, and returns it.
pub fn begin<'a>(
    source: &'a mut TaskFacts,
    agent: &Name,
    cause: Cause,
    now: Timestamp,
) -> &'a mut Run {
    let (nothing, id) = (Sha([0; 20]), &source.id);
    let runs = Arc::make_mut(
        source
            .record
            .get_or_insert_with(|| Arc::new(TaskRecord::new(id.clone()))),
    )
    .list(cause);
    runs.push_mut(Run {
        number: runs.len() + 1,
        generation: 0,
        rebased_onto: None,
        key: source
            .task
            .as_ref()
            .map(|task| task.key.clone())
            .unwrap_or_default(),
        slot: None,
        cause,
        agent: agent.clone(),
        routing: None,
        seat: 0,
        branch: TaskStatus::branch(agent, id),
        approval: nothing,
        trunk: nothing,
        start: source.work.as_ref().map_or(nothing, |(_, head)| *head),
        started_at: now,
        receipt: Vec::new(),
        grants: Vec::new(),
        end: None,
    })
}

/// Ends what is in progress. With `has_work`, a run leaves a new commit on its branch.
pub fn finish(source: &mut TaskFacts, mut end: End, has_work: bool) {
    let cause = source.in_progress().expect("a run in progress").cause;
    let run = source
        .record
        .as_mut()
        .and_then(|record| Arc::make_mut(record).list(cause).last_mut())
        .expect("a run");
    if cause != Cause::Opinion {
        let new = has_work.then(|| (run.branch.clone(), Sha([run.number as u8; 20])));
        source.work = new.or(source.work.take());
        end.head = source.work.as_ref().map(|(_, head)| *head);
    }
    run.end = Some(end);
}

/// How long it takes to work out the state of every task on a busy board, and then to decide.
#[cfg(feature = "bench")]
pub fn time_a_large_board(tasks: usize) -> [std::time::Duration; 2] {
    use crate::model::records::Outcome;

    let office = Office::new(
        "budget: {day: 100, task: 5}
agents: {a: {kind: claude, parallel: 4}, b: {kind: codex, lane: [docs]}, c: {kind: gemini, labels: [ops]}}",
    );
    let task = |number: usize| {
        let after = format!("after: t{}", number.saturating_sub(7));
        let front_matter = ["", "priority: high", "labels: [ops]", &after, "agent: b"][number % 5];
        let mut source = source(
            &format!("t{number}"),
            front_matter,
            "Rewrite docs/index.md and src/main.rs.",
        );
        let outcomes = [Outcome::Finished, Outcome::Answered, Outcome::Failed];
        if let Some(&outcome) = outcomes.get(number % 6) {
            begin(&mut source, &name("a"), Cause::Request, MORNING);
            finish(
                &mut source,
                End {
                    at: MORNING,
                    outcome,
                    ..End::default()
                },
                outcome == Outcome::Finished,
            );
        }
        source
    };
    let sources = (0..tasks).map(task).collect();
    let began = std::time::Instant::now();
    let board = office.assess(sources, MORNING);
    let assessed = began.elapsed();
    assert!(!super::decide(&office.world(&board), MORNING).is_empty());
    [assessed, began.elapsed() - assessed]
}
