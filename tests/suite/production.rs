//! Approved plans, in their one-shot containers.

use std::fs;

use indoc::indoc;

use crate::support::engine::{docker, inspect};
use crate::support::lab::{Daemon, plan, plan_writer};
use crate::support::{Lab, has, lacks, wait_until};

/// Runs until the test writes `/srv/go`.
const SLOW: &str = indoc! {"
    echo began >>/srv/log
    echo waiting
    until [ -e /srv/go ]; do sleep 0.1; done
    echo ended >>/srv/log
"};

fn approve_plan(lab: &Lab, name: &str, text: &str) {
    lab.commit(&format!("plans/{name}.md"), text);
    lab.approve(&["--trunk"]);
}

fn start_slow_plan(lab: &Lab) -> Daemon {
    approve_plan(lab, "slow", &plan(SLOW));
    let daemon = lab.up();
    lab.wait_for_log("plans/slow.md", "waiting");
    daemon
}

/// Lets a plan that waits for `/srv/go` go on.
fn release(lab: &Lab) {
    fs::write(lab.production.join("go"), "").unwrap();
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_runs_once_on_exactly_the_approved_files() {
    let lab = Lab::new();
    lab.commit(".gitattributes", "deploy.sh export-ignore\n");
    lab.commit("deploy.sh", "echo approved >>/srv/log\n");
    lab.commit("tasks/draft.md", "---\nstatus: draft\n---\nLater.\n");
    let blocks = indoc! {r"
        sh deploy.sh; test ! -e tasks
        ```
        ```text
        false
        ```
        ```python
        open('/srv/log', 'a').write('python\n')
        ```
        ```bash
        echo ${BASH_VERSION:+bash} >>/srv/log"};
    approve_plan(&lab, "one", &plan(blocks));
    lab.commit("deploy.sh", "echo unapproved >>/srv/log\n");
    lab.write("deploy.sh", "echo uncommitted >>/srv/log\n");

    let database = lab.state().join("state.db");
    let backup = fs::read(&database).unwrap();
    lab.up_once();
    lab.up_once();
    // The journal alone is enough, and so is the ledger alone.
    lab.git(&["branch", "-D", "agentlab/ledger"]);
    lab.up_once();
    fs::write(&database, backup).unwrap();
    lab.up_once();
    fs::remove_dir_all(lab.state()).unwrap();
    lab.run(&["trust", "--yes"]).ok();
    has(lab.run(&["up", "--once"]).refused(), "--take-over");
    lab.run(&["up", "--once", "--take-over"]).ok();

    assert_eq!(lab.effects(), "approved\npython\nbash\n");
    assert_eq!(lab.executions(), ["plans/one.md succeeded"]);
    assert_eq!(docker(&["ps", "-aq", "--filter", &lab.label()]).ok(), "");
    assert_eq!(
        docker(&["volume", "ls", "-q", "--filter", &lab.label()]).ok(),
        ""
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_secret_reaches_only_its_target_and_is_masked_in_the_log() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS, secrets: [DEPLOY_KEY]}}",
    );
    let print = indoc! {"
        echo $DEPLOY_KEY >/srv/key
        echo key $DEPLOY_KEY
        printf %.4s $DEPLOY_KEY
        sleep 0.2
        echo ${DEPLOY_KEY#????} >&2
    "};
    approve_plan(&lab, "slow", &plan(&format!("{print}\n{SLOW}")));
    has(lab.up_once(), "DEPLOY_KEY is not set");
    assert_eq!(lab.executions(), ["plans/slow.md pending"]);

    let env_file = lab.beside("secrets.env");
    fs::write(&env_file, "DEPLOY_KEY=hunter2-made-up\n").unwrap();
    lab.script("spy", "", "env >env.txt");
    let daemon = lab.start(&["up", "--once", "--env-file", env_file.to_str().unwrap()]);
    lab.wait_for_log("plans/slow.md", "waiting");
    let container = lab.execution_container();
    let engine_knows = inspect(&container).to_string() + &docker(&["logs", &container]).ok();
    release(&lab);
    let log = daemon.wait();

    assert_eq!(
        fs::read_to_string(lab.production.join("key")).unwrap(),
        "hunter2-made-up\n"
    );
    has(lab.on_branch("spy", "env.txt"), "AGENTLAB_TASK=spy");
    has(lab.run(&["logs", "plans/slow.md"]).ok(), "key [redacted]");
    lacks(
        [engine_knows, log, lab.everything_stored()].concat(),
        "hunter2",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_failure_rolls_back_and_holds_the_target_until_a_person_decides() {
    let lab = Lab::new();
    let steps = plan("echo try >>/srv/log; test -e /srv/go; echo done >>/srv/log");
    approve_plan(
        &lab,
        "a",
        &format!("{steps}\n## Rollback\n```sh\necho undo >>/srv/log\n```\n"),
    );
    approve_plan(&lab, "b", &plan("echo b >>/srv/log; exit 7"));
    approve_plan(&lab, "c", &plan("echo c >>/srv/log"));
    has(lab.up_once(), "exit code 1, and rolled back");
    assert_eq!(lab.effects(), "try\nundo\n");

    release(&lab);
    lab.approve(&["--trunk", "--rerun", "a"]);
    lab.up_once();
    assert_eq!(lab.json(&["status"])["executions"][1]["exit_code"], 7);
    lab.approve(&["--trunk", "--skip", "b"]);
    lab.up_once();
    assert_eq!(lab.effects(), "try\nundo\ntry\ndone\nb\nc\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn on_change_follows_the_plans_and_only_when_its_paths_change() {
    let on_change = "on_change: {paths: ['site/**'], run: 'cat site/page >>/srv/log'}";
    let lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}}}\ntargets: {{production: {{MOUNTS, {on_change}}}}}"
    ));
    lab.commit("site/page", "page\n");
    approve_plan(&lab, "first", &plan("echo plan >>/srv/log"));
    approve_plan(
        &lab,
        "first",
        &(plan("echo plan >>/srv/log") + "\nOnly prose is new.\n"),
    );
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["plans/first.md succeeded", "on_change:production succeeded"]
    );
    assert_eq!(lab.effects(), "plan\npage\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_that_outruns_its_timeout_is_stopped_and_rolled_back() {
    let lab =
        Lab::with("agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS, timeout: 2s}}");
    approve_plan(
        &lab,
        "slow",
        &format!(
            "{}\n## Rollback\n```sh\necho undo >>/srv/log\n```\n",
            plan(SLOW)
        ),
    );
    has(lab.up_once(), "it ran out of time, and rolled back");
    assert_eq!(lab.effects(), "began\nundo\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_killed_daemon_adopts_its_running_plan() {
    let lab = Lab::new();
    let killed = start_slow_plan(&lab);
    drop(killed);
    let daemon = lab.start(&["up", "--once"]);
    daemon.wait_for_log("running");
    release(&lab);
    daemon.wait();
    assert_eq!(lab.executions(), ["plans/slow.md succeeded"]);
    assert_eq!(lab.effects(), "began\nended\n");
    let log = lab.run(&["logs", "plans/slow.md"]).ok();
    assert_eq!(log.matches("waiting").count(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_whose_container_is_lost_is_unknown_and_never_runs_again() {
    let lab = Lab::new();
    let daemon = start_slow_plan(&lab);
    let container = lab.execution_container();
    drop(daemon);
    docker(&["rm", "--force", &container]).ok();
    release(&lab);
    approve_plan(&lab, "next", &plan("echo next >>/srv/log"));
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["plans/slow.md unknown", "plans/next.md pending"]
    );
    assert_eq!(lab.effects(), "began\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn ctrl_c_waits_for_a_running_plan() {
    let lab = Lab::new();
    let daemon = start_slow_plan(&lab);
    daemon.interrupt();
    daemon.wait_for_log("stopping once production is done");
    release(&lab);
    daemon.wait();
    assert_eq!(lab.executions(), ["plans/slow.md succeeded"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_running_daemon_sees_work_land_in_a_file_that_trunk_has_renamed() {
    let lab = Lab::new();
    lab.sh("seq 50 >old; git add old; git commit -qm Numbers");
    lab.script("edit", "", "echo 51 >>old");
    let daemon = lab.up();
    daemon.wait_for_log("edit: review");
    lab.sh(indoc! {"
        git mv old new
        git checkout agent/script/edit -- handoffs
        git commit -qm Rename
    "});
    lab.script("marker", "status: draft", "");
    daemon.wait_for_log("marker: waiting");
    lab.sh("git merge -q --squash agent/script/edit; git commit -qm Squashed");
    daemon.wait_for_log("edit: done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_merged_by_other_means_is_done_only_once_its_plan_has_run() {
    let lab = Lab::new();
    lab.script("deploy", "", &plan_writer("go", "echo ran >>/srv/log"));
    let daemon = lab.up();
    lab.wait_for("deploy", "review");
    lab.sh(indoc! {"
        git merge -q --squash agent/script/deploy
        git commit -qm Squashed
        git branch -qD agent/script/deploy
    "});
    has(lab.expect("deploy", "merged"), "agentlab approve --trunk");
    daemon.wait_for_log("deploy: merged");
    assert_eq!(lab.effects(), "");

    lab.approve(&["--trunk"]);
    wait_until("it is recorded", || {
        lab.git(&["log", "--format=%s", "agentlab/ledger"])
            .contains("deploy: done")
    });
    lab.sh(indoc! {"
        git rm -q plans/go.md
        git mv tasks/deploy.md tasks/Deploy.md
        git commit -qm Revert
    "});
    lab.expect("deploy", "done");
    assert_eq!(lab.effects(), "ran\n");
}
