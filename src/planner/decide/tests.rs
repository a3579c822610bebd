use jiff::ToSpan;

use super::fixture::{MORNING, Office, begin, finish, name};
use super::*;
use crate::model::money::Usd;
use crate::model::records::{End, Outcome};
use crate::model::spend::Usage;

const TEAM: &str = "agents: {a: {kind: claude}, s: {kind: command, command: x}, b: {kind: codex}}";

fn task(id: &str, front_matter: &str) -> TaskFacts {
    fixture::source(id, front_matter, "work")
}

fn running(mut source: TaskFacts, agent: &str) -> TaskFacts {
    begin(&mut source, &name(agent), Cause::Request, MORNING);
    source
}

fn after_a_run(source: TaskFacts, agent: &str, end: End) -> TaskFacts {
    let mut source = running(source, agent);
    finish(&mut source, End { at: MORNING, ..end }, true);
    source
}

fn limited(source: TaskFacts) -> TaskFacts {
    let resets_at = Some(MORNING + 5.hours());
    after_a_run(
        source,
        "a",
        End {
            resets_at,
            ..End::new(Outcome::Limited, "the limit is reached")
        },
    )
}

fn steps(config: &str, sources: Vec<TaskFacts>) -> Vec<Step> {
    let office = Office::new(config);
    decide(&office.world(&office.assess(sources, MORNING)), MORNING)
}

/// Of the last task.
fn card(config: &str, sources: Vec<TaskFacts>) -> TaskStatus {
    Office::new(config)
        .assess(sources, MORNING)
        .0
        .pop()
        .unwrap()
}

fn start(task: &str, agent: &str) -> Step {
    Step::Start {
        task: task.parse().unwrap(),
        workspace: WorkspaceId::new(&name(agent), 0),
    }
}

#[test]
fn a_settled_board_needs_no_steps() {
    let sources = vec![
        task("x", "status: done"),
        task("y", "status: draft"),
        task("z", "assignee: '@sam'"),
    ];
    assert_eq!(steps(TEAM, sources), []);
}

#[test]
fn the_most_urgent_task_goes_first_and_then_the_oldest() {
    let old = TaskFacts {
        arrived: Some(MORNING - 1.hour()),
        ..task("y", "")
    };
    assert_eq!(
        steps(
            TEAM,
            vec![task("x", ""), old.clone(), task("z", "priority: high")]
        ),
        [start("z", "a")]
    );
    assert_eq!(steps(TEAM, vec![task("x", ""), old]), [start("y", "a")]);
}

#[test]
fn a_task_is_routed_by_name_then_label_then_lane_then_preference() {
    let team = "agents: {docs: {kind: gemini, lane: [docs, '*.md']}, any: {kind: claude}, ops: {kind: codex, labels: Infra, lane: monitoring}}";
    for (front_matter, body, why) in [
        (
            "assignee: ['@sam', '@Any']\nlabels: [infra]",
            "docs/a.md",
            "the task names any",
        ),
        (
            "labels: [bug, INFRA]",
            "docs/a.md",
            "the label `infra` is ops's",
        ),
        ("labels: monitoring", "", "the label `monitoring` is ops's"),
        (
            "",
            "See README.md, then mend `monitoring/a.yml` and ./monitoring/b.yml.",
            "monitoring/a.yml is in ops's lane",
        ),
        (
            "labels: [bug]",
            "src/main.rs",
            "docs is first in the config",
        ),
    ] {
        let source = fixture::source("x", front_matter, &format!("# Work\n{body}"));
        assert_eq!(card(team, vec![source]).routing.unwrap(), why);
    }
}

#[test]
fn an_agent_without_a_key_is_passed_over_but_not_for_a_script_and_not_if_it_is_named() {
    let mut office = Office::new(TEAM);
    office.holds.agents.insert(name("a"), "no key".into());
    let board = office.assess(vec![task("x", "agent: a"), task("y", "")], MORNING);
    assert_eq!(decide(&office.world(&board), MORNING), [start("y", "b")]);
    assert_eq!(board.0[0].reason.as_deref(), Some("no key"));
}

#[test]
fn a_limit_passes_the_task_on_unless_its_agent_is_named_or_waits() {
    let reset = Step::WakeAt(MORNING + 5.hours());
    assert_eq!(
        steps(TEAM, vec![limited(task("x", ""))]),
        [start("x", "b"), reset.clone()]
    );
    let patient = TEAM.replace("kind: claude", "kind: claude, on_limit: wait");
    for (config, front_matter) in [(TEAM, "agent: a"), (&patient, "")] {
        assert_eq!(
            steps(config, vec![limited(task("x", front_matter))]),
            std::slice::from_ref(&reset)
        );
    }
    let waiting = card(TEAM, vec![limited(task("x", "agent: a"))]);
    assert_eq!(
        waiting.reason.unwrap(),
        "the limit is reached; work resumes at 13:00 UTC"
    );
}

#[test]
fn a_task_waits_for_what_it_comes_after_and_for_its_time() {
    let sources = vec![
        task("w", "status: done"),
        task("x", "after: [w, y]"),
        task("y", "not_before: 2030-01-01"),
        task("z", "after: w"),
    ];
    assert_eq!(
        steps(TEAM, sources),
        [
            start("z", "a"),
            Step::WakeAt("2030-01-01T00:00Z".parse().unwrap())
        ]
    );
}

#[test]
fn a_cycle_or_an_unknown_id_is_named() {
    let reason = |sources| card(TEAM, sources).reason.unwrap();
    let ring = vec![
        task("x", "after: y"),
        task("y", "after: z"),
        task("z", "after: x"),
    ];
    assert_eq!(
        reason(ring),
        "its `after` goes round in a cycle, x → y → z → x; break it"
    );
    assert_eq!(
        reason(vec![task("x", "after: x")]),
        "its `after` goes round in a cycle, x → x; break it"
    );
    assert_eq!(
        reason(vec![task("x", "after: q")]),
        "it comes after q, and there is no such task; mend its `after`"
    );
}

#[test]
fn a_slot_is_skipped_while_the_last_is_unmerged_and_downtime_is_caught_up_once() {
    let (office, later) = (Office::new(TEAM), MORNING + 100.hours());
    let state = |source: &TaskFacts, now| office.assess(vec![source.clone()], now).0.remove(0);
    let mut hourly = task("x", "schedule: hourly");
    assert_eq!(state(&hourly, MORNING).wakes_at, Some(MORNING + 1.hour()));
    let due = state(&hourly, later);
    assert_eq!(due.state, State::Queued);

    begin(&mut hourly, &name("a"), Cause::Schedule, later).slot = due.pending_run.unwrap().slot;
    let mut unmerged = hourly.clone();
    finish(
        &mut hourly,
        End {
            at: later,
            outcome: Outcome::Answered,
            ..End::default()
        },
        false,
    );
    assert_eq!(state(&hourly, later).wakes_at, Some(later + 1.hour()));
    finish(
        &mut unmerged,
        End {
            at: later,
            outcome: Outcome::Finished,
            ..End::default()
        },
        true,
    );
    assert_eq!(state(&unmerged, later + 100.hours()).state, State::Review);
}

#[test]
fn a_draft_gets_no_second_opinion_and_stuck_work_takes_no_place_in_review() {
    let team = format!("{TEAM}\nreview: {{by: b, queue: 1}}");
    let finished = |front_matter| {
        after_a_run(
            task("x", front_matter),
            "a",
            End::new(Outcome::Finished, ""),
        )
    };
    assert_eq!(steps(&team, vec![finished("")]), [start("x", "b")]);
    assert_eq!(steps(&team, vec![finished("status: draft")]), []);
    let stuck = after_a_run(
        task("x", "after: y"),
        "a",
        End::new(Outcome::Interrupted, ""),
    );
    assert_eq!(steps(&team, vec![stuck, task("y", "")]), [start("y", "a")]);
}

#[test]
fn a_specialist_does_not_stand_in_for_general_work() {
    let team = "agents: {a: {kind: claude}, ops: {kind: codex, lane: monitoring}}";
    assert_eq!(
        steps(
            team,
            vec![limited(task("w", "status: done")), task("x", "")]
        ),
        [Step::WakeAt(MORNING + 5.hours())]
    );
}

#[test]
fn a_limit_that_every_paid_run_meets_before_changing_anything_is_no_retry_loop() {
    let usage = Usage {
        requests: 1,
        usd: Usd::from_dollars(2.0),
        ..Usage::default()
    };
    let mut source = task("x", "");
    for expected in [State::Queued, State::Queued, State::Failed] {
        source = running(source, "a");
        let end = End {
            resets_at: Some(MORNING),
            usage: [("m".into(), usage)].into(),
            ..End::new(Outcome::Limited, "too large")
        };
        finish(&mut source, end, false);
        assert_eq!(card(TEAM, vec![source.clone()]).state, expected);
    }
}

#[test]
fn abandoned_work_is_collected_before_its_workspace_is_used_again() {
    let office = Office::new(TEAM);
    let board = office.assess(
        vec![task("x", "priority: urgent"), running(task("y", ""), "a")],
        MORNING,
    );
    let (mut world, seat) = (office.world(&board), WorkspaceId::new(&name("a"), 0));
    assert_eq!(
        decide(&world, MORNING),
        [Step::Recover {
            task: "y".parse().unwrap(),
            workspace: seat.clone()
        }]
    );
    world.workspaces.clear();
    assert_eq!(
        decide(&world, MORNING),
        [Step::Open {
            workspace: seat,
            restart: true
        }]
    );
}

#[test]
fn stopping_interrupts_runs_and_starts_nothing() {
    let office = Office::new(TEAM);
    let sources = vec![
        running(task("x", ""), "a"),
        running(task("y", "status: cancelled"), "s"),
        task("z", "agent: b"),
    ];
    let board = office.assess(sources, MORNING);
    let runs = ["x", "y"]
        .map(|id| (id.parse().unwrap(), Activity::Working))
        .into();
    let expected = [
        Step::Stop {
            task: "x".parse().unwrap(),
            why: Stop::Interrupted,
        },
        Step::Stop {
            task: "y".parse().unwrap(),
            why: Stop::Withdrawn,
        },
    ];
    assert_eq!(
        decide(
            &World {
                runs,
                stopping: true,
                ..office.world(&board)
            },
            MORNING
        ),
        expected
    );
}
