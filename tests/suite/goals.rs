//! A goal becomes a graph of tasks, and a chain of them runs as a stack.

use indoc::indoc;

use crate::support::{Lab, array, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_graph_that_cannot_run_goes_back_and_a_good_one_is_edited_and_accepted_at_once() {
    let lab = Lab::new();
    let script = indoc! {"
        agentlab plan '[{id: a, title: A, after: [b]}, {id: b, title: B, after: [a]}]'
        agentlab plan '[{id: a, title: A, project: nowhere}]'
        agentlab plan '[{id: api, title: The API, after: [schema], budget: 2},
          {id: schema, title: The schema, labels: [database]}]'
    "};
    lab.script("shop", "mode: plan\nstack: true", script);
    lab.up_once();
    let log = lab.run(&["logs", "shop", "--full"]).ok();
    has(&log, "makes a cycle");
    has(&log, "unknown project nowhere");
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 1);

    let before = lab.head();
    let accepted = lab
        .sh("echo y | EDITOR='sed -i s/The.API/Endpoints/' agentlab accept plan-for-shop --edit");
    has(accepted, "Endpoints");
    assert_eq!(lab.git(&["rev-parse", "HEAD^"]), before);
    let api = lab.read("tasks/api.md");
    for part in [
        "# Endpoints",
        "after: [\"schema\"]",
        "stack: true",
        "budget: 2",
    ] {
        has(&api, part);
    }
    has(lab.read("tasks/schema.md"), "database");
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 0);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_stack_runs_in_one_night_follows_a_revision_and_lands_together() {
    let lab = Lab::new();
    lab.script(
        "low",
        "",
        "echo v$(grep -c '^## Revision' /tmp/briefing) >low; exit",
    );
    lab.script(
        "middle",
        "after: [low]\nstack: true",
        "sed s/^/middle-/ low >middle",
    );
    lab.script(
        "top",
        "after: [middle]\nstack: true",
        "sed s/^/top-/ middle >top",
    );
    lab.script("plain", "after: [low]", "touch plain");
    lab.up_once();
    lab.expect("plain", "waiting");
    assert_eq!(lab.on_branch("top", "top"), "top-middle-v0");
    let own_work = lab.run(&["review", "top"]).ok();
    has(&own_work, "+top-middle-v0");
    lacks(&own_work, "+middle-v0");

    lab.run(&["revise", "low", "Again"]).ok();
    lab.up_once();
    assert_eq!(
        lab.history("top"),
        ["script request: finished", "script update: finished"]
    );
    has(
        lab.type_in(&["approve", "top"], "y\n").refused(),
        "is stacked on",
    );
    let shown = lab
        .type_in(&["approve", "top", "low", "middle"], "y\n")
        .ok();
    for line in ["+v1", "+middle-v1", "+top-middle-v1"] {
        has(&shown, line);
    }
    assert_eq!(lab.read("top"), "top-middle-v1\n");
    lab.up_once();
    lab.expect("top", "done");
    lab.expect("plain", "review");
}
