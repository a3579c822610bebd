//! Projects that are unknown, out of reach or rewritten.

use indoc::indoc;

use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_for_an_unknown_project_is_invalid_and_runs_nowhere() {
    let lab = Lab::new();
    lab.project("acme-api", "acme", "");
    lab.script("typo", "project: acme-apj", "echo a >a");
    lab.script("two", "project: [acme-api, other]", "echo a >a");
    lab.script("key", "projct: acme-api", "echo a >a");
    lab.script("spelt", "Project: ACME-API", "echo a >a");
    lab.script("old", "project: Website\nstatus: done", "true");
    lab.up_once();

    has(lab.expect("typo", "invalid"), "did you mean acme-api?");
    lab.expect("two", "invalid");
    has(
        lab.expect("key", "invalid"),
        "tasks/key.md:2: this key looks like `project`",
    );
    lab.expect("old", "done");
    assert_eq!(
        lab.git(&["branch", "--list", "agent/*"]).trim(),
        "agent/script/spelt"
    );
    has(
        lab.run(&["task", "A", "--project", "b*"]).refused(),
        "no project `b*`",
    );

    lab.script("spelt", "", "echo b >b");
    has(lab.expect("spelt", "invalid"), "a task cannot move");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_that_is_gone_or_empty_holds_only_its_own_tasks_until_it_is_back() {
    let lab = Lab::new();
    lab.project("moved", "acme", "");
    lab.project("fine", "acme", "");
    let empty = lab.empty_client_repo("empty");
    lab.add_project("empty", &format!("url: {}", empty.url));
    lab.script("signed", "project: moved", "echo a >a");
    lab.up_once();
    lab.approve(&["signed"]);
    lab.sh("mv ../moved.git ../renamed.git");
    for name in ["moved", "fine", "empty"] {
        lab.script(name, &format!("project: {name}"), "echo a >a");
    }
    lab.up_once();

    has(
        lab.expect("moved", "waiting"),
        "moved: it cannot be fetched",
    );
    has(lab.expect("signed", "merged"), "cannot be pushed to moved");
    has(lab.expect("empty", "waiting"), "empty: it is empty");
    lab.expect("fine", "review");
    has(lab.run(&["project", "list"]).ok(), "it is empty");

    empty.commit("a.txt", "a\n");
    lab.reconfigure("moved.git", "renamed.git");
    // It was signed for another address.
    assert_eq!(lab.task("signed")["reason_code"], "delivery_unsigned");
    lab.approve(&["signed"]);
    lab.up_once();
    lab.expect("moved", "review");
    lab.expect("empty", "review");
    lab.expect("signed", "delivered");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_force_push_loses_no_work_and_nothing_brings_back_what_it_removed() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    api.commit("password.txt", "purged\n");
    lab.script("signed", "project: api", "echo a >a\nexit");
    lab.script("unsigned", "project: api", "echo line >>b\nexit");
    lab.up_once();
    lab.approve(&["signed"]);
    api.sh("git reset -q --hard HEAD^ && git push -qf origin trunk");
    let rewritten = api.commit("later.txt", "later\n");
    lab.up_once();

    assert_eq!(lab.task("signed")["reason_code"], "base_moved");
    has(lab.expect("unsigned", "review"), "no longer has the commit");
    assert_eq!(api.git("branch -r --list origin/*signed"), "");
    for id in ["signed", "unsigned"] {
        has(
            lab.type_in(&["approve", id], "y\n").refused(),
            "has been rewritten",
        );
        lab.run(&["revise", id, "--update"]).ok();
        lab.up_once();
        lab.approve(&[id]);
        lab.up_once();
        assert_eq!(api.git(&format!("rev-parse origin/{id}^@")), rewritten);
        lacks(api.git(&format!("ls-tree origin/{id}")), "password.txt");
    }
    assert_eq!(api.git("show origin/unsigned:b"), "line\nline");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_default_branch_that_is_renamed_is_followed() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "deliver: merge,");
    lab.script("t", "project: api", "echo a >a");
    lab.up_once();
    lab.git(&["-C", &api.url, "branch", "-m", "trunk", "main"]);
    lab.approve(&["t"]);
    lab.up_once();
    assert_eq!(api.git("show origin/main:a"), "a");
    lacks(api.refs(), "trunk");
}

#[test]
fn a_mistake_in_a_project_is_refused_with_its_fix() {
    let lab = Lab::offline();
    let api = lab.project("api", "acme", "");
    let added = |name: &str, url: &str| lab.run(&["project", "add", name, url]).refused();
    has(added("api", &api.url), "has a project `api` already");
    has(added("web", "../nowhere"), "is not a repo's address");
    let refusal = added("web", "https://me:hunter2@127.0.0.1:1/a/b.git");
    has(&refusal, "holds a credential");
    lacks(&refusal, "hunter2");

    let config = lab.read(".agentlab/config.yaml");
    let overlapping = indoc! {"
        projects:
          one: {url: /one, client: a, mounts: {intake: /srv/in}}
          two: {url: /two, client: b, mounts: {intake: /srv/in/two}}
    "};
    for (from, to, cause) in [
        (
            "api: {",
            "api: {agents: [claud], ",
            "`claud` is not under `agents`",
        ),
        ("api: {", "api: {deliver: push, ", "pull_request"),
        (
            "projects:\n",
            "clients: {acmee: {}}\nprojects:\n",
            "`acmee` has no project",
        ),
        ("projects:\n", overlapping, "overlaps /srv/in/two"),
    ] {
        lab.commit(".agentlab/config.yaml", &config.replace(from, to));
        has(lab.type_in(&["approve", "--trunk"], "y\n").refused(), cause);
    }
}

#[test]
fn project_add_commits_nothing_for_a_repo_or_a_branch_that_is_not_there() {
    let lab = Lab::offline();
    let api = lab.empty_client_repo("api");
    api.commit("code.txt", "code\n");
    let head = lab.head();
    let typo = api.url.replace("api.git", "apy.git");
    has(
        lab.run(&["project", "add", "api", &typo]).refused(),
        "nothing was committed",
    );
    let on_master = ["project", "add", "api", &api.url, "--branch", "master"];
    has(lab.run(&on_master).refused(), "it has no branch master");
    assert_eq!(lab.head(), head);
}
