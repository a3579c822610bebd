//! Reason codes, and what is decided by a reason's kind and not by its words.

use serde_json::Value;

use crate::support::lab::{plan_writer, text};
use crate::support::{Lab, array, has, lacks};

fn execution_codes(lab: &Lab) -> Vec<Value> {
    let status = lab.json(&["status"]);
    let executions = array(&status["executions"]).iter();
    executions
        .map(|execution| execution["reason_code"].clone())
        .collect()
}

#[test]
fn status_gives_a_code_beside_each_reason() {
    let lab = Lab::offline();
    lab.script("finished", "status: done", "true");
    lab.script("next", "", "true");
    lab.script("orphan", "after: budget-report", "true");
    lab.commit("notes.md", "Not approved.\n");

    assert_eq!(lab.task("finished").get("reason_code"), Some(&Value::Null));
    assert_eq!(lab.task("next")["reason_code"], "queued");
    assert_eq!(lab.task("orphan")["reason_code"], "after_unknown");
    assert_eq!(
        lab.json(&["show", "orphan"])["reason_code"],
        "after_unknown"
    );
    let status = lab.json(&["status"]);
    assert_eq!(status["trunk"]["reason_code"], "unapproved_changes");
    assert_eq!(status["agents"][0].get("reason_code"), Some(&Value::Null));
}

#[test]
fn a_waiting_plan_stays_dropped_when_its_file_is_deleted_and_comes_back() {
    let lab = Lab::offline();
    for name in ["first", "second", "third"] {
        lab.plan(name, &format!("echo {name}"));
        lab.approve(&["--trunk"]);
    }
    lab.sh("mkdir plans/old && git mv plans/second.md plans/old && git commit -qm 'File it away'");
    lab.approve(&["--trunk"]);
    lab.sh("git mv plans/old/second.md plans && git commit -qm 'Bring it back'");
    lab.approve(&["--trunk"]);

    assert_eq!(
        lab.executions(),
        [
            "plans/first.md pending",
            "plans/second.md skipped",
            "plans/third.md pending"
        ]
    );
    let codes = execution_codes(&lab);
    assert_eq!(codes[0], Value::Null);
    assert_eq!(codes[1], "plan_removed");
    assert_eq!(codes[2], "waits_for_earlier");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_whose_plan_will_start_by_itself_is_under_way() {
    let lab = Lab::new();
    lab.script("deploy", "", &plan_writer("deploy", "echo ran >>/srv/log"));
    lab.up_once();
    lab.approve(&["deploy"]);
    assert_eq!(lab.task("deploy")["reason_code"], "plan_under_way");
    has(lab.run(&["status"]).ok(), "Under way (1)");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_whose_plan_is_held_needs_you_and_is_not_under_way() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS, secrets: [DEPLOY_KEY]}}",
    );
    lab.script("deploy", "", &plan_writer("deploy", "echo ran >>/srv/log"));
    lab.up_once();
    lab.approve(&["deploy"]);
    lab.up_once();
    let task = lab.task("deploy");
    assert_eq!(task["reason_code"], "plan_held");
    has(text(&task["reason"]), "DEPLOY_KEY is not set");
    assert_eq!(execution_codes(&lab), ["target_unavailable"]);
    let status = lab.run(&["status"]).ok();
    has(&status, "Needs you (1)");
    lacks(&status, "Under way");
}
