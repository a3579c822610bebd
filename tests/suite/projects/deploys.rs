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
