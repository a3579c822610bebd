use std::collections::HashSet;
use std::sync::Arc;

use super::*;
use crate::board::{Facts, Source, assess};
use crate::documents::config::Config;
use crate::documents::names::Sha;
use crate::documents::task::Task;
use crate::repo::records::{Holds, Run, TaskRecord};

const NOON: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn source(id: &str, front_matter: &str) -> Source {
    let path = format!("tasks/{id}.md").parse().unwrap();
    let task = Task::parse(&path, format!("---\n{front_matter}\n---\nwork").as_bytes()).unwrap();
    Source::new(task.id.clone(), Some(path), Ok(Arc::new(task)), None)
}

fn running(mut source: Source, agent: &str) -> Source {
    let (agent, nothing) = (name(agent), Sha([0; 20]));
    let run = Run {
        number: 1,
        key: String::new(),
        branch: Card::branch(&agent, &source.id),
        agent,
        approval: nothing,
        trunk: nothing,
        start: nothing,
        started_at: NOON,
        receipt: Vec::new(),
        end: None,
    };
    source.record = Some(Arc::new(TaskRecord { runs: vec![run], ..TaskRecord::new(source.id.clone()) }));
    source
}

fn cards(sources: Vec<Source>, holds: &Holds) -> Vec<Card> {
    let config = Config::parse(
        b"version: 1\nagents: {a: {kind: claude}, s: {kind: command, command: x}, b: {kind: codex}}",
    )
    .unwrap();
    assess(
        sources,
        &Facts { config: &config, halt: None, holds, unread: HashMap::new(), checkouts: HashSet::new() },
        NOON,
    )
}

fn world(cards: &[Card]) -> World<'_> {
    let workspaces = ["a", "s", "b"].map(|agent| (name(agent), Workspace::Idle)).into();
    World {
        cards,
        executions: &[],
        workspaces,
        warm: Vec::new(),
        runs: HashMap::new(),
        executing: HashMap::new(),
        stopping: false,
    }
}

fn start(card: usize, agent: &str) -> Step {
    Step::Start { card, agent: name(agent) }
}

#[test]
fn a_settled_board_needs_no_steps() {
    let sources =
        vec![source("x", "status: done"), source("y", "status: draft"), source("z", "assignee: '@sam'")];
    assert_eq!(decide(&world(&cards(sources, &Holds::default())), NOON), []);
}

#[test]
fn agents_work_side_by_side_each_on_its_most_urgent_task() {
    let sources = vec![source("x", ""), source("y", "priority: high"), source("z", "agent: b")];
    assert_eq!(decide(&world(&cards(sources, &Holds::default())), NOON), [start(1, "a"), start(2, "b")]);
}

#[test]
fn an_agent_without_a_key_is_passed_over_but_not_for_a_script_and_not_if_it_is_named() {
    let holds = Holds { agents: [(name("a"), "no key".into())].into(), ..Holds::default() };
    let cards = cards(vec![source("x", "agent: a"), source("y", "")], &holds);
    assert_eq!(decide(&world(&cards), NOON), [start(1, "b")]);
    assert_eq!(cards[0].reason.as_deref(), Some("no key"));
}

#[test]
fn a_task_waits_for_what_it_comes_after_and_for_its_time() {
    let sources = vec![
        source("w", "status: done"),
        source("x", "after: [w, y]"),
        source("y", "not_before: 2030-01-01"),
        source("z", "after: w"),
    ];
    let wake = Step::WakeAt("2030-01-01T00:00Z".parse().unwrap());
    assert_eq!(decide(&world(&cards(sources, &Holds::default())), NOON), [start(3, "a"), wake]);
}

#[test]
fn abandoned_work_is_collected_before_its_workspace_is_used_again() {
    let cards =
        cards(vec![source("x", "priority: urgent"), running(source("y", ""), "a")], &Holds::default());
    let mut world = world(&cards);
    assert_eq!(decide(&world, NOON), [Step::Recover { card: 1, agent: name("a") }]);
    world.workspaces.clear();
    assert_eq!(decide(&world, NOON), [Step::Open { agent: name("a"), restart: true }]);
}

#[test]
fn stopping_interrupts_runs_and_starts_nothing() {
    let sources = vec![
        running(source("x", ""), "a"),
        running(source("y", "status: cancelled"), "s"),
        source("z", "agent: b"),
    ];
    let cards = cards(sources, &Holds::default());
    let runs = ["x", "y"].map(|id| (id.parse().unwrap(), Activity::Working)).into();
    let world = World { runs, stopping: true, ..world(&cards) };
    assert_eq!(decide(&world, NOON), [Step::Interrupt { card: 0 }, Step::Cancel { card: 1 }]);
}
