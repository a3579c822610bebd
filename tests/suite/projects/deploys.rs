//! Plans that run from a project's files.

use indoc::indoc;

use crate::support::{Lab, has};

const DEPLOY: &str = indoc! {r#"
    echo new >version
    mkdir -p "$AGENTLAB_OUTPUT/agentlab"
    printf '%s\n' --- 'target: production' 'project: api' --- '```sh' \
        'echo $AGENTLAB_PROJECT_COMMIT $(cat version) $(ls) >>/srv/log' '```' \
        >"$AGENTLAB_OUTPUT/agentlab/plan.md"
"#};

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_deploys_the_signed_commit_once_it_is_pushed_and_never_one_that_was_not() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "deliver: merge,");
    lab.script("t", "project: api", DEPLOY);
    lab.up_once();
    has(lab.run(&["review", "t"]).ok(), "from the files of api");
    lab.approve(&["t"]);
    api.commit("hotfix", "x\n");
    lab.up_once();
    assert_eq!(lab.effects(), "");
    assert_eq!(
        lab.json(&["status"])["executions"][0]["reason_code"],
        "awaits_delivery"
    );

    lab.approve(&["t"]);
    lab.up_once();
    let deployed = api.git("rev-parse origin/trunk");
    assert_eq!(
        lab.effects().trim(),
        format!("{deployed} new code.txt hotfix version")
    );
    lab.expect("t", "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_of_your_own_deploys_the_head_that_was_shown() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let shown = api.commit("version", "one\n");
    let plan = "---\ntarget: production\nproject: api\n---\n```sh\ncat version >>/srv/log\n```\n";
    lab.commit("plans/release.md", plan);
    let preview = lab.type_in(&["approve", "--trunk"], "y\n").ok();
    has(preview, &format!("deploys {} of api", &shown[..10]));
    api.commit("version", "two\n");
    lab.up_once();
    assert_eq!(lab.effects().trim(), "one");
}

#[test]
fn a_plan_for_an_unknown_project_or_another_clients_target_cannot_run() {
    let lab = Lab::offline();
    lab.project("api", "acme", "");
    lab.reconfigure("production: {", "production: {client: globex, ");
    for (project, cause) in [("api", "another client's"), ("apy", "not under `projects`")] {
        let plan = format!("---\ntarget: production\nproject: {project}\n---\n```sh\ntrue\n```\n");
        lab.commit("plans/release.md", &plan);
        let ran = lab.type_in(&["approve", "--trunk"], "y\n");
        has(&ran.stdout, cause);
        has(ran.refused(), "nothing was signed");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_never_deploys_the_commit_of_a_task_that_was_stopped_before_its_push() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let before = api.refs();
    for id in ["cancelled", "closed"] {
        lab.script(id, "project: api", DEPLOY);
    }
    lab.up_once();
    lab.approve(&["cancelled"]);
    lab.run(&["cancel", "cancelled"]).ok();
    lab.approve(&["closed"]);
    let task = lab.read("tasks/closed.md");
    lab.commit(
        "tasks/closed.md",
        &task.replacen("project:", "status: done\nproject:", 1),
    );
    lab.up_once();
    lab.up_once();
    assert_eq!(api.refs(), before);
    assert_eq!(lab.effects(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agents_plan_runs_from_its_own_project_and_no_other() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    lab.project("web", "globex", "");
    lab.script(
        "silent",
        "project: api",
        &DEPLOY.replace("'project: api' ", ""),
    );
    lab.script(
        "foreign",
        "project: api",
        &DEPLOY.replace("project: api", "project: web"),
    );
    lab.up_once();
    has(lab.run(&["review", "silent"]).ok(), "from the files of api");
    has(
        lab.task("foreign")["findings"].to_string(),
        "must have `project: api`",
    );
    has(
        lab.type_in(&["approve", "foreign"], "y\n").refused(),
        "--override",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_approval_that_nobody_reads_must_name_the_commit_to_deploy() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let reviewed = api.commit("version", "one\n");
    api.commit("version", "two\n");
    let plan = "---\ntarget: production\nproject: api\n---\n```sh\ncat version >>/srv/log\n```\n";
    lab.commit("plans/release.md", plan);
    let head = lab.head();
    let approve = |flags: &[&str]| {
        lab.run(&[&["approve", "--trunk", "--yes", "--head", &head], flags].concat())
    };
    has(approve(&[]).refused(), "--deploy api=COMMIT");
    has(
        approve(&["--deploy", "api=1234567"]).refused(),
        "has no commit 1234567",
    );
    let preview = approve(&["--deploy", &format!("api={}", &reviewed[..8])]).ok();
    has(preview, "is: Work by the owner");
    lab.up_once();
    assert_eq!(lab.effects().trim(), "one");
}
