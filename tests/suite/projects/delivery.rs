//! What a project's remote gets, and when.

use indoc::indoc;

use crate::support::lab::text;
use crate::support::{Lab, array, has, lacks};

const FIX: &str = indoc! {r#"
    echo fixed >>code.txt
    git commit -qam 'A first try'
    echo new >new.txt
    mkdir -p "$AGENTLAB_OUTPUT/agentlab"
    echo 'Invoices now round half up. Fixes #7.' >"$AGENTLAB_OUTPUT/agentlab/message.md"
    echo 'For the next agent.' >"$AGENTLAB_OUTPUT/agentlab/handoff.md"
"#};

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_gets_nothing_before_the_signature_and_then_one_commit_from_the_laptops_operator() {
    let server = Lab::new();
    let api = server.project("acme-api", "acme", "");
    let base = api.git("rev-parse trunk");
    let hub = server.with_remote();
    let laptop = server.laptop(&hub);
    laptop.sh("git config user.name 'The Operator'");
    let before = api.refs();

    let script = format!("#!script\n{FIX}");
    laptop
        .run(&[
            "task",
            "Fix the rounding",
            "--project",
            "acme-api",
            "-m",
            &script,
        ])
        .ok();
    server.up_once();
    let task = laptop.task("fix-the-rounding");
    assert_eq!(task["state"], "review", "{task:#}");
    assert_eq!(task["project"], "acme-api");
    assert_eq!(task["client"], "acme");
    let review = laptop.run(&["review", "fix"]).ok();
    has(&review, "+fixed");
    has(&review, "Invoices now round half up");
    has(&review, "+For the next agent.");
    assert_eq!(api.refs(), before);

    let head = text(&task["head"]);
    has(
        laptop
            .run(&["approve", "fix", "--yes", "--head", head])
            .ok(),
        "+fixed",
    );
    assert_eq!(api.refs(), before);
    assert_eq!(laptop.task("fix-the-rounding")["reason_code"], "delivering");
    server.up_once();
    laptop.expect("fix-the-rounding", "delivered");

    let branch = "origin/fix-the-rounding";
    let result = api.git(&format!("rev-parse {branch}"));
    assert_eq!(api.git(&format!("rev-parse {branch}^@")), base);
    assert_eq!(api.git("rev-parse origin/trunk"), base);
    assert_eq!(
        api.git(&format!("ls-tree -r --name-only {branch}")),
        "code.txt\nnew.txt"
    );
    let commit = api.git(&format!("cat-file commit {branch}"));
    has(&commit, "author The Operator <");
    has(&commit, "committer The Operator <");
    has(
        &commit,
        "Fix the rounding\n\nInvoices now round half up. Fixes ref. #7.",
    );
    lacks(&commit, "agentlab");

    has(
        laptop.git(&["log", "-1"]),
        &format!("Lands: acme-api {base} {result}"),
    );
    has(
        laptop.read("handoffs/fix-the-rounding.md"),
        "For the next agent.",
    );
    let verified = laptop.json(&["verify"]);
    assert_eq!(
        array(&verified["approvals"]).last().unwrap()["lands"][0]["result"],
        result
    );
    has(
        laptop.run(&["audit"]).ok(),
        &format!("lands {} in acme-api", &result[..10]),
    );

    api.commit("other.txt", "meanwhile\n");
    api.squash("fix-the-rounding");
    api.commit("code.txt", "changed again\n");
    server.up_once();
    laptop.expect("fix-the-rounding", "done");
    has(laptop.run(&["review", "fix"]).ok(), "+fixed");
}

#[test]
#[ignore = "needs a Docker engine"]
fn notes_that_an_agent_writes_into_the_clone_go_to_the_control_repo() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "deliver: merge,");
    let script =
        "echo a >a; mkdir handoffs; echo notes >handoffs/t.md; git add -A; git commit -qm A";
    lab.script("t", "project: api", script);
    lab.up_once();
    assert_eq!(lab.on_branch("t", "handoffs/t.md").trim(), "notes");
    lab.approve(&["t"]);
    lab.up_once();

    lab.expect("t", "done");
    assert_eq!(
        api.git("ls-tree -r --name-only origin/trunk"),
        "a\ncode.txt"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_merge_whose_base_has_moved_goes_back_to_review() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "deliver: merge,");
    lab.script("t", "project: api", "echo a >a");
    lab.up_once();
    lab.approve(&["t"]);
    let moved = api.commit("b", "b\n");
    lab.up_once();

    assert_eq!(lab.task("t")["reason_code"], "base_moved");
    lab.expect("t", "review");
    assert_eq!(api.git("rev-parse origin/trunk"), moved);
    has(lab.run(&["review", "t"]).ok(), "Next: agentlab approve t");

    let head = lab.task("t")["head"].clone();
    lab.run(&["approve", "t", "--yes", "--head", text(&head)])
        .ok();
    lab.up_once();
    lab.expect("t", "done");
    assert_eq!(api.git("rev-parse origin/trunk^@"), moved);
    assert_eq!(
        api.git("ls-tree --name-only origin/trunk"),
        "a\nb\ncode.txt"
    );
    assert_eq!(lab.history("t").len(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_needs_a_signature_and_goes_on_top_of_what_the_client_added() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    lab.script("t", "project: api", "ls >>seen\nexit");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    api.sh(indoc! {"
        git fetch -q
        git switch -q t
        echo theirs >theirs
        git add -A
        git commit -qm Theirs
        git push -q origin t
        git switch -q trunk
    "});
    let theirs = api.git("rev-parse origin/t");

    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    lab.expect("t", "review");
    assert_eq!(api.git("rev-parse origin/t"), theirs);

    lab.approve(&["t"]);
    lab.up_once();
    lab.expect("t", "delivered");
    assert_eq!(api.git("rev-parse origin/t^@"), theirs);
    has(api.git("show origin/t:seen"), "theirs");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_branch_that_the_client_deletes_is_not_pushed_again_without_a_signature() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    lab.script("t", "project: api", "echo line >>a\nexit");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    api.sh("git push -q origin :t");
    lab.up_once();
    lab.up_once();
    has(
        lab.expect("t", "failed"),
        "the branch t was closed or deleted",
    );
    lacks(api.refs(), "refs/heads/t\n");

    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    assert_eq!(api.git("show origin/t:a"), "line\nline");
    lab.run(&["cancel", "t"]).ok();
    lab.expect("t", "cancelled");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_branch_that_is_merged_by_hand_lands_nothing_until_an_approval_has_its_line() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    lab.script("t", "project: api", "echo a >a");
    lab.up_once();
    let before = api.refs();
    lab.sh("git merge -q --no-ff --no-edit agent/script/t");
    lab.up_once();
    assert_eq!(lab.task("t")["reason_code"], "delivery_unsigned");

    let path = ".agentlab/deliveries/t.md";
    let honest = lab.read(path);
    lab.approve(&["--trunk"]);
    let signed = lab.read(path);
    assert_ne!(signed, honest);
    // Whoever can push to trunk must not be able to send the signed commit elsewhere.
    lab.commit(path, &signed.replace("branch: \"t\"", "branch: \"trunk\""));
    lab.up_once();
    assert_eq!(lab.task("t")["reason_code"], "delivery_unsigned");
    assert_eq!(api.refs(), before);

    lab.commit(path, &signed);
    lab.up_once();
    lab.expect("t", "delivered");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_push_that_the_remote_refuses_is_reported_and_tried_again() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "deliver: merge,");
    let hook = format!("{}/hooks/pre-receive", api.url);
    lab.sh(&format!(
        "printf '#!/bin/sh\\necho trunk is frozen; exit 1' >{hook}; chmod +x {hook}"
    ));
    lab.script("t", "project: api", "echo a >a");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    has(lab.expect("t", "merged"), "trunk is frozen");

    std::fs::remove_file(hook).unwrap();
    lab.up_once();
    lab.expect("t", "done");
}
