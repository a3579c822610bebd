use jiff::ToSpan;

use super::fixture::{MORNING, Scenario, begin, finish, name};
use super::*;
use crate::model::money::Usd;
use crate::model::reasons::ReasonCode;
use crate::model::records::{End, Outcome, ProviderHold};
use crate::model::spend::Usage;

const TEAM: &str = "agents: {a: {kind: claude}, s: {kind: command, command: x}, b: {kind: codex}}";

fn task(id: &str, front_matter: &str) -> TaskFacts {
    fixture::task(id, front_matter, "work")
}

fn running(mut facts: TaskFacts, agent: &str) -> TaskFacts {
    begin(&mut facts, &name(agent), Cause::Request, MORNING);
    facts
}

/// The task after a run by `a` that left work on its branch.
fn after_a_run(facts: TaskFacts, end: End) -> TaskFacts {
    let mut facts = running(facts, "a");
    finish(&mut facts, End { at: MORNING, ..end }, true);
    facts
}

/// The task after `a` met a limit that lasts five hours.
fn limited(facts: TaskFacts) -> TaskFacts {
    let mut end = End::new(Outcome::Limited, "the limit is reached");
    end.resets_at = Some(MORNING + 5.hours());
    after_a_run(facts, end)
}

fn ended(outcome: Outcome, at: Timestamp) -> End {
    End {
        at,
        outcome,
        ..End::default()
    }
}

fn steps(config: &str, tasks: Vec<TaskFacts>) -> Vec<Step> {
    let scenario = Scenario::new(config);
    let assessment = scenario.assess(tasks, MORNING);
    decide(&scenario.world(&assessment), MORNING)
}

fn last_status(config: &str, tasks: Vec<TaskFacts>) -> TaskStatus {
    let mut assessment = Scenario::new(config).assess(tasks, MORNING);
    assessment.tasks.pop().unwrap()
}

fn start(task: &str, agent: &str) -> Step {
    Step::Start {
        task: task.parse().unwrap(),
        workspace: WorkspaceId::new(&name(agent), 0),
    }
}

fn stop(task: &str, why: Stop) -> Step {
    let task = task.parse().unwrap();
    Step::Stop { task, why }
}

#[test]
fn a_settled_board_needs_no_steps() {
    let tasks = vec![
        task("x", "status: done"),
        task("y", "status: draft"),
        task("z", "assignee: '@sam'"),
    ];
    assert_eq!(steps(TEAM, tasks), []);
}

#[test]
fn the_most_urgent_task_goes_first_and_then_the_oldest() {
    let mut old = task("y", "");
    old.arrived = Some(MORNING - 1.hour());
    let with_urgent = vec![task("x", ""), old.clone(), task("z", "priority: high")];
    assert_eq!(steps(TEAM, with_urgent), [start("z", "a")]);
    assert_eq!(steps(TEAM, vec![task("x", ""), old]), [start("y", "a")]);
}

#[test]
fn runs_start_together_unless_a_limit_counts_starts() {
    let starts = |config: &str| {
        let tasks = vec![task("w", ""), task("x", ""), task("y", ""), task("z", "")];
        steps(config, tasks).len()
    };
    let team = "agents: {a: {kind: claude, parallel: 3}}";
    assert_eq!(starts(team), 3);
    assert_eq!(starts(&format!("{team}\nparallel: 2")), 2);
    assert_eq!(starts(&format!("{team}\nreview: {{queue: 9}}")), 1);
    assert_eq!(starts(&format!("{team}\nbudget: {{runs: 9}}")), 1);
    let limited_agent = "agents: {a: {kind: claude, parallel: 3, budget: {runs: 9}}}";
    assert_eq!(starts(limited_agent), 1);
}

#[test]
fn a_task_is_routed_by_name_then_label_then_lane_then_preference() {
    let team = "agents:
  docs: {kind: gemini, lane: [docs, '*.md']}
  any: {kind: claude}
  ops: {kind: codex, labels: Infra, lane: monitoring}";
    let routing = |front_matter: &str, body: &str| {
        let facts = fixture::task("x", front_matter, &format!("# Work\n{body}"));
        last_status(team, vec![facts]).routing.unwrap()
    };
    assert_eq!(
        routing("assignee: ['@sam', '@Any']\nlabels: [infra]", "docs/a.md"),
        "the task names any"
    );
    assert_eq!(
        routing("labels: [bug, INFRA]", "docs/a.md"),
        "the label `infra` is ops's"
    );
    assert_eq!(
        routing("labels: monitoring", ""),
        "the label `monitoring` is ops's"
    );
    let body = "See README.md, then mend `monitoring/a.yml` and ./monitoring/b.yml.";
    assert_eq!(routing("", body), "monitoring/a.yml is in ops's lane");
    assert_eq!(
        routing("labels: [bug]", "src/main.rs"),
        "docs is first in the config"
    );
}

#[test]
fn an_agent_without_a_key_is_passed_over_but_not_for_a_script_and_not_if_it_is_named() {
    let mut scenario = Scenario::new(TEAM);
    scenario.holds.agents.insert(name("a"), "no key".into());
    let assessment = scenario.assess(vec![task("x", "agent: a"), task("y", "")], MORNING);
    assert_eq!(
        decide(&scenario.world(&assessment), MORNING),
        [start("y", "b")]
    );
    assert_eq!(assessment.tasks[0].reason_text(), "no key");
}

#[test]
fn a_limit_passes_the_task_on_unless_its_agent_is_named_or_waits() {
    let reset = || Step::WakeAt(MORNING + 5.hours());
    let unassigned = limited(task("x", ""));
    assert_eq!(
        steps(TEAM, vec![unassigned.clone()]),
        [start("x", "b"), reset()]
    );

    let waiting_team = TEAM.replace("kind: claude", "kind: claude, on_limit: wait");
    assert_eq!(steps(&waiting_team, vec![unassigned]), [reset()]);

    let named = limited(task("x", "agent: a"));
    assert_eq!(steps(TEAM, vec![named.clone()]), [reset()]);
    assert_eq!(
        last_status(TEAM, vec![named]).reason_text(),
        "the limit is reached; work resumes at 13:00 UTC"
    );
}

#[test]
fn a_task_waits_for_what_it_comes_after_and_for_its_time() {
    let tasks = vec![
        task("w", "status: done"),
        task("x", "after: [w, y]"),
        task("y", "not_before: 2030-01-01"),
        task("z", "after: w"),
    ];
    let wake = Step::WakeAt("2030-01-01T00:00Z".parse().unwrap());
    assert_eq!(steps(TEAM, tasks), [start("z", "a"), wake]);
}

#[test]
fn a_cycle_or_an_unknown_id_is_named() {
    let reason = |tasks| last_status(TEAM, tasks).reason_text();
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
fn a_task_that_has_not_run_has_the_code_of_what_holds_it() {
    for (front_matter, code) in [
        ("", ReasonCode::Queued),
        ("status: draft", ReasonCode::HeldByStatus),
        ("status: cancelled", ReasonCode::Cancelled),
        ("assignee: '@sam'", ReasonCode::UnknownAssignee),
        ("after: open", ReasonCode::AfterUnfinished),
        ("after: dropped", ReasonCode::AfterCancelled),
        ("after: budget-report", ReasonCode::AfterUnknown),
        ("after: x", ReasonCode::AfterCycle),
        ("not_before: 2030-01-01", ReasonCode::NotBefore),
        ("schedule: daily", ReasonCode::NextSlot),
    ] {
        let tasks = vec![
            task("dropped", "status: cancelled"),
            task("open", ""),
            task("x", front_matter),
        ];
        let reason = last_status(TEAM, tasks).reason.unwrap();
        assert_eq!(reason.code(), code, "{front_matter}");
    }
}

#[test]
fn a_failure_that_reads_like_another_reason_is_still_a_failure() {
    let cause = "ready: see `agentlab review x`";
    let failed = after_a_run(task("x", ""), End::new(Outcome::Failed, cause));
    let reason = last_status(TEAM, vec![failed]).reason.unwrap();
    assert_eq!(reason.code(), ReasonCode::RunFailed);
    assert!(!reason.is_simply_ready());
    assert_eq!(reason.without_commands(), cause);
}

#[test]
fn a_slot_is_skipped_while_the_last_is_unmerged_and_downtime_is_caught_up_once() {
    let scenario = Scenario::new(TEAM);
    let later = MORNING + 100.hours();
    let mut hourly = task("x", "schedule: hourly");
    let new = scenario.status_of(hourly.clone(), MORNING);
    assert_eq!(new.wakes_at, Some(MORNING + 1.hour()));
    let due = scenario.status_of(hourly.clone(), later);
    assert_eq!(due.state, State::Queued);

    let run = begin(&mut hourly, &name("a"), Cause::Schedule, later);
    run.slot = due.pending_run.unwrap().slot;
    let mut answered = hourly.clone();
    finish(&mut answered, ended(Outcome::Answered, later), false);
    assert_eq!(
        scenario.status_of(answered, later).wakes_at,
        Some(later + 1.hour())
    );

    let mut unmerged = hourly;
    finish(&mut unmerged, ended(Outcome::Finished, later), true);
    assert_eq!(
        scenario.status_of(unmerged, later + 100.hours()).state,
        State::Review
    );
}

#[test]
fn a_draft_gets_no_second_opinion_and_stuck_work_takes_no_place_in_review() {
    let team = format!("{TEAM}\nreview: {{by: b, queue: 1}}");
    let finished =
        |front_matter| after_a_run(task("x", front_matter), End::new(Outcome::Finished, ""));
    assert_eq!(steps(&team, vec![finished("")]), [start("x", "b")]);
    assert_eq!(steps(&team, vec![finished("status: draft")]), []);

    let stuck = after_a_run(task("x", "after: y"), End::new(Outcome::Interrupted, ""));
    assert_eq!(steps(&team, vec![stuck, task("y", "")]), [start("y", "a")]);
}

#[test]
fn a_specialist_does_not_stand_in_for_general_work() {
    let team = "agents: {a: {kind: claude}, ops: {kind: codex, lane: monitoring}}";
    let tasks = vec![limited(task("w", "status: done")), task("x", "")];
    assert_eq!(steps(team, tasks), [Step::WakeAt(MORNING + 5.hours())]);
}

/// A refusal with no end, whose hold on the agent is over by [`MORNING`].
fn outage(dollars: f64, follows_served_run: bool) -> End {
    let hold = ProviderHold {
        provider: name("anthropic"),
        settings: String::new(),
        model: None,
        is_open_ended: true,
        follows_served_run,
    };
    let usage = Usage {
        usd: Usd::from_dollars(dollars),
        ..Usage::default()
    };
    End {
        at: MORNING,
        resets_at: Some(MORNING),
        provider_hold: Some(hold),
        usage: [("m".into(), usage)].into(),
        ..End::new(Outcome::Limited, "overloaded")
    }
}

/// The task after this many more runs by `a` that changed nothing.
fn refused(mut facts: TaskFacts, times: usize, end: &End) -> TaskFacts {
    for _ in 0..times {
        facts = running(facts, "a");
        finish(&mut facts, end.clone(), false);
    }
    facts
}

#[test]
fn an_outage_of_any_length_fails_no_task() {
    // A CLI may pay a small model for a side job before its own model refuses it.
    for dollars in [0.0, 0.001] {
        let facts = refused(task("x", ""), 1, &outage(dollars, true));
        let facts = refused(facts, 1000, &outage(dollars, false));
        assert_eq!(last_status(TEAM, vec![facts]).state, State::Queued);
    }
}

#[test]
fn a_task_fails_if_it_is_refused_again_and_again_while_others_are_served() {
    let facts = refused(task("x", ""), 9, &outage(0.0, false));
    let facts = refused(facts, 2, &outage(0.0, true));
    assert_eq!(last_status(TEAM, vec![facts.clone()]).state, State::Queued);
    let facts = refused(facts, 1, &outage(0.0, true));
    assert_eq!(last_status(TEAM, vec![facts]).state, State::Failed);
}

#[test]
fn refused_runs_spend_only_so_much_before_their_task_waits_for_a_person() {
    let mut facts = task("x", "");
    for _ in 0..3 {
        assert_eq!(last_status(TEAM, vec![facts.clone()]).state, State::Queued);
        facts = refused(facts, 1, &outage(0.0, false));
        facts = refused(facts, 1, &outage(2.0, false));
    }
    let status = last_status(TEAM, vec![facts]);
    assert_eq!(status.hold().unwrap().code(), ReasonCode::WastedSpending);
    assert!(status.is_stuck());
}

#[test]
fn a_task_that_is_often_refused_lets_one_other_go_first() {
    let team = "agents: {a: {kind: claude}}";
    let urgent = |times| refused(task("x", "priority: urgent"), times, &outage(0.0, false));
    let first_step = |tasks| steps(team, tasks).remove(0);
    assert_eq!(first_step(vec![urgent(2), task("y", "")]), start("x", "a"));
    assert_eq!(first_step(vec![urgent(3), task("y", "")]), start("y", "a"));

    let served = after_a_run(task("z", ""), ended(Outcome::Finished, MORNING));
    let tasks = vec![urgent(3), task("y", ""), served];
    assert_eq!(first_step(tasks), start("x", "a"));
}

#[test]
fn a_subscriptions_limit_holds_its_agent_only_while_it_has_that_login() {
    let end = End {
        resets_at: Some(MORNING + 5.hours()),
        refused_login: Some("claude".into()),
        ..End::new(Outcome::Limited, "the limit is reached")
    };
    let facts = after_a_run(task("x", ""), end);
    for (settings, state) in [
        ("kind: claude, auth: login", State::Waiting),
        ("kind: claude", State::Queued),
        ("kind: codex, auth: login", State::Queued),
    ] {
        let team = format!("agents: {{a: {{{settings}}}}}");
        assert_eq!(last_status(&team, vec![facts.clone()]).state, state);
    }
}

#[test]
fn abandoned_work_is_collected_before_its_workspace_is_used_again() {
    let scenario = Scenario::new(TEAM);
    let tasks = vec![task("x", "priority: urgent"), running(task("y", ""), "a")];
    let assessment = scenario.assess(tasks, MORNING);
    let mut world = scenario.world(&assessment);
    let workspace = WorkspaceId::new(&name("a"), 0);
    let recover = Step::Recover {
        task: "y".parse().unwrap(),
        workspace: workspace.clone(),
    };
    assert_eq!(decide(&world, MORNING), [recover]);

    world.workspaces.clear();
    let reopen = Step::Open {
        workspace,
        restart: true,
    };
    assert_eq!(decide(&world, MORNING), [reopen]);
}

#[test]
fn stopping_interrupts_runs_and_starts_nothing() {
    let scenario = Scenario::new(TEAM);
    let tasks = vec![
        running(task("x", ""), "a"),
        running(task("y", "status: cancelled"), "s"),
        task("z", "agent: b"),
    ];
    let assessment = scenario.assess(tasks, MORNING);
    let mut world = scenario.world(&assessment);
    world.stopping = true;
    for id in ["x", "y"] {
        world.runs.insert(id.parse().unwrap(), Activity::Working);
    }
    let expected = [stop("x", Stop::Interrupted), stop("y", Stop::Withdrawn)];
    assert_eq!(decide(&world, MORNING), expected);
}

/// Allocations stand in for time, which no test can measure steadily.
#[test]
fn ten_times_the_queued_tasks_cost_at_most_ten_times_the_allocations() {
    let scenario = Scenario::new(&format!(
        "{TEAM}\nreview: {{queue: 5}}\nbudget: {{task: 5}}"
    ));
    let allocations = |count: usize| {
        let tasks = (0..count)
            .map(|number| task(&format!("t{number}"), ""))
            .collect();
        let measured = allocation_counter::measure(|| {
            let assessment = scenario.assess(tasks, MORNING);
            assert_eq!(decide(&scenario.world(&assessment), MORNING).len(), 1);
        });
        measured.count_total
    };
    let small = allocations(200);
    let large = allocations(2000);
    assert!(large <= 10 * small, "{large} against {small}");
    assert!(large <= 8 * 2000, "{large} for 2,000 tasks");
}
