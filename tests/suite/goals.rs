//! A goal becomes a graph of tasks, and a chain of them runs as a stack.

mod project_stacks;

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
    lab.run(&["cancel", "low"]).ok();
    has(
        lab.type_in(&["approve", "low", "middle"], "y\n").refused(),
        "low, which is cancelled",
    );
    lab.run(&["retry", "low"]).ok();
    lab.up_once();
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

fn stack_in_shop(lab: &Lab) {
    lab.script(
        "low",
        "project: shop",
        "echo v$(grep -c '^## Revision' /tmp/briefing) >low; exit",
    );
    let above = |below: &str| format!("project: shop\nafter: [{below}]\nstack: true");
    lab.script(
        "middle",
        &above("low"),
        "sed s/^/middle-/ low >middle; grep -c '^## Revision' /tmp/briefing >>middle; exit 0",
    );
    lab.script(
        "a-top",
        &above("middle"),
        "sed s/^/top-/ middle >top; echo more >>code.txt; sort -uo code.txt code.txt; exit",
    );
    let push = "for remote in $(git remote); do git push -q $remote main; done";
    lab.sh(push);
    lab.up_once();
    lab.run(&["revise", "low", "Again"]).ok();
    lab.up_once();
    let own_work = lab.run(&["review", "a-top"]).ok();
    has(&own_work, "+top-middle-v1");
    lacks(&own_work, "+middle-v1");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_stack_in_a_project_is_merged_commit_by_commit_under_one_signature_from_a_laptop() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    lab.project("site", "bolt", "");
    let hub = lab.with_remote();
    lab.script(
        "other-client",
        "project: site\nafter: [low]\nstack: true",
        "touch out",
    );
    lab.script("beside", "project: shop", "touch beside");
    stack_in_shop(&lab);
    lab.expect("other-client", "waiting");
    shop.commit("theirs", "by the client\n");

    lab.laptop(&hub)
        .type_in(&["review"], "t\nt\nt\nt\ny\n")
        .ok();
    lab.up_once();
    let subjects = shop.git("log -4 --reverse --format=%s origin/trunk");
    assert_eq!(subjects, "Task beside\nTask low\nTask middle\nTask a-top");
    assert_eq!(
        shop.git("show --format= --name-only origin/trunk"),
        "code.txt\ntop"
    );
    assert_eq!(shop.git("show origin/trunk:top"), "top-middle-v1\ntop-0");
    lab.expect("a-top", "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_stack_of_pull_requests_is_offered_as_the_client_merges_each() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "");
    stack_in_shop(&lab);
    let pass = lab.type_in(&["review"], "t\nt\nt\ny\n");
    has(
        &pass.stderr,
        "middle is stacked on work that shop has not merged yet",
    );
    pass.ok();
    lab.up_once();
    has(
        lab.type_in(&["approve", "middle"], "y\n").refused(),
        "has not merged yet",
    );
    // This waits for the client, and then moves the work onto what the client has merged.
    lab.run(&["revise", "middle", "Look again"]).ok();

    for (merged, next, files) in [
        ("low", "middle", "middle"),
        ("middle", "a-top", "code.txt\ntop"),
    ] {
        shop.squash(merged);
        lab.up_once();
        lab.expect(merged, "done");
        lab.approve(&[next]);
        lab.up_once();
        assert_eq!(
            shop.git(&format!("diff --name-only origin/trunk origin/{next}")),
            files
        );
    }
}
