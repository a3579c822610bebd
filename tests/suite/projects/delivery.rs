//! What a project's remote gets, and when.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::lab::text;
use crate::support::projects::ClientRepo;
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
    add_to_branch(&api, "t", "theirs");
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

/// Commits a file on a branch of the client's, as one of their people.
fn add_to_branch(api: &ClientRepo<'_>, branch: &str, path: &str) {
    api.sh(&formatdoc! {"
        git fetch -q
        git switch -q {branch}
        mkdir -p $(dirname {path})
        echo theirs >{path}
        git add -A
        git commit -qm Theirs
        git push -q origin {branch}
        git switch -q trunk
    "});
}

fn reviewed_paths(lab: &Lab, id: &str) -> Vec<String> {
    let review = lab.json(&["review", id]);
    let files = array(&review["files"]).iter();
    files.map(|file| text(&file["path"]).into()).collect()
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_review_of_a_revision_shows_what_it_does_to_the_clients_own_commits_and_no_more() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let script = "if [ -e a ]; then git merge -q --no-edit trunk; rm theirs; fi; echo a >>a\nexit";
    lab.script("t", "project: api", script);
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    add_to_branch(&api, "t", "theirs");
    add_to_branch(&api, "t", ".github/workflows/theirs.yml");
    api.commit("upstream", "moved\n");

    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    assert_eq!(reviewed_paths(&lab, "t"), ["a", "theirs"]);
    assert_eq!(lab.task("t")["findings"], json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_that_only_undoes_merged_work_is_not_taken_for_delivered() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let script = "if [ -e a ]; then rm b; else echo a >a; echo b >b; fi\nexit";
    lab.script("t", "project: api", script);
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    let first = api.git("rev-parse origin/t");
    lab.run(&["revise", "t", "Without b."]).ok();
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    api.sh(&format!(
        "git merge -q --squash {first}; git commit -qm 'Only the first'; git push -q origin trunk"
    ));
    lab.up_once();
    lab.expect("t", "delivered");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_that_began_before_the_first_push_goes_on_top_of_that_push() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let hook = format!("{}/hooks/pre-receive", api.url);
    lab.sh(&format!(
        "printf '#!/bin/sh\\nexit 1' >{hook}; chmod +x {hook}"
    ));
    let script = "if [ -e a ]; then echo second >a; else echo first >a; fi\nexit";
    lab.script("t", "project: api", script);
    lab.up_once();
    lab.approve(&["t"]);
    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    std::fs::remove_file(hook).unwrap();
    lab.up_once();
    let first = api.git("rev-parse origin/t");

    assert_eq!(lab.task("t")["conflicts"], json!([]));
    lab.approve(&["t"]);
    lab.up_once();
    assert_eq!(api.git("rev-parse origin/t^@"), first);
    assert_eq!(api.git("show origin/t:a"), "second");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_of_a_closed_pull_request_brings_back_nothing_that_was_taken_out_of_history() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    api.commit("leaked", "a password\n");
    lab.script("t", "project: api", "echo line >>a\nexit");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    api.sh("git reset -q --hard HEAD^; git push -qf origin trunk :t");
    lab.up_once();
    has(lab.type_in(&["approve", "t"], "y\n").refused(), "rewritten");

    lab.run(&["revise", "t", "--update"]).ok();
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    assert_eq!(api.git("ls-tree --name-only origin/t"), "a\ncode.txt");
    lacks(api.git("log --name-only origin/t"), "leaked");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_schedule_goes_on_from_the_projects_head_once_the_client_has_turned_its_work_down() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let fields = "project: api\nschedule: daily\nattempt: 2";
    lab.script("t", fields, "echo line >>a");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();
    api.sh("git push -q origin :t");
    lab.up_once();
    assert_eq!(lab.task("t")["reason_code"], "next_slot");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_whose_delivery_file_is_deleted_is_not_done() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    lab.script("t", "project: api", "echo a >a");
    lab.up_once();
    lab.approve(&["t"]);
    lab.sh("git rm -q .agentlab/deliveries/t.md; git commit -qm 'Tidy up'");
    lab.up_once();
    has(lab.expect("t", "failed"), "restore that file");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_that_is_given_another_url_has_nothing_of_the_first() {
    let lab = Lab::new();
    let first = lab.project("api", "acme", "");
    let theirs = first.commit("secret", "acme's own\n");
    lab.script("one", "project: api\nmode: answer", "true");
    lab.up_once();
    let second = lab.empty_client_repo("other");
    second.commit("code.txt", "globex's own\n");
    let from = format!("client: acme, url: {}", first.url);
    lab.reconfigure(&from, &format!("client: globex, url: {}", second.url));

    let finds = format!("git cat-file -t {theirs} 2>/dev/null || true");
    let found = lab.sh(&format!(
        "for mirror in .git/agentlab/projects/api-*; do (cd $mirror; {finds}); done"
    ));
    assert_eq!(found.trim(), "commit");
    assert_eq!(lab.sh("ls .git/agentlab/projects").lines().count(), 2);
}
