//! Plans with `not_before`, `after`, `schedule` and `until`.

use serde_json::json;

use super::{approve_earlier, sign};
use crate::support::lab::plan;
use crate::support::{Lab, has, wait_until};

pub fn timed_plan(keys: &str, code: &str) -> String {
    plan(code).replacen("---\n", &format!("---\n{keys}\n"), 1)
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_signature_runs_each_slot_on_its_own_files_until_the_plan_is_changed() {
    let lab = Lab::new();
    lab.commit("scripts/prune.sh", ". \"$(dirname \"$0\")/lib.sh\"\n");
    lab.commit("scripts/lib.sh", "echo signed >>/srv/log\n");
    lab.commit(
        "plans/prune.md",
        &timed_plan("schedule: '* * * * *'", "sh scripts/prune.sh"),
    );
    has(approve_earlier(&lab, &[]), "at every slot of `* * * * *`");
    lab.commit("scripts/lib.sh", "echo changed >>/srv/log\n");
    lab.commit("unrelated", "");
    lab.approve(&["--trunk"]);

    let daemon = lab.up();
    wait_until("a second slot has run", || {
        lab.effects().lines().count() >= 2
    });
    daemon.interrupt();
    daemon.wait();
    assert_eq!(lab.effects(), "signed\nsigned\n");
    let standing = &lab.json(&["status"])["standing_plans"][0];
    assert_eq!(standing["changed_paths"], json!(["scripts/lib.sh"]));
    assert!(standing["next_slot"].is_string());
    has(
        lab.run(&["status"]).ok(),
        "trunk has changed scripts/lib.sh since this was signed",
    );

    lab.approve(&["--trunk", "--skip", "prune"]);
    assert_eq!(lab.json(&["status"])["standing_plans"], json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_that_waits_for_its_time_or_another_plan_holds_up_no_other() {
    let lab = Lab::new();
    lab.commit(
        "plans/a.md",
        &timed_plan("not_before: 2090-01-01", "echo a >>/srv/log"),
    );
    lab.commit("plans/b.md", &timed_plan("after: [c]", "echo b >>/srv/log"));
    lab.plan("c", "echo c >>/srv/log");
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(lab.effects(), "c\nb\n");
    let next_slot = lab.json(&["status"])["standing_plans"][0]["next_slot"].take();
    assert_eq!(next_slot, "2090-01-01T00:00:00Z");
}

#[test]
fn a_plan_whose_time_could_never_come_is_refused() {
    let lab = Lab::offline();
    for (keys, cause) in [
        ("until: 2020-01-01", "would never run"),
        ("after: [a]", "leads back to itself"),
        ("after: [nothing]", "which no approval runs"),
        ("schedule: sometimes", "policy finding"),
    ] {
        lab.commit("plans/a.md", &timed_plan(keys, "true"));
        has(sign(&lab, &["approve", "--trunk"]).refused(), cause);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_failure_holds_a_plan_that_had_stepped_aside_and_no_after_can_wait_on_that_for_ever() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}
targets: {production: {MOUNTS}, earlier: {MOUNTS}, later: {after: production}}",
    );
    let on = |target: &str, text: String| text.replace("production", target);
    let after_the_failure = "until [ -e /srv/failed ]; do sleep 0.1; done";
    lab.commit(
        "plans/a.md",
        &timed_plan("after: [slow]", "echo a >>/srv/log"),
    );
    lab.plan("b", "touch /srv/failed; false");
    lab.commit("plans/slow.md", &on("earlier", plan(after_the_failure)));
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(
        lab.executions(),
        [
            "plans/a.md pending",
            "plans/b.md failed",
            "plans/slow.md succeeded"
        ]
    );

    lab.commit("plans/b.md", &timed_plan("after: [c]", "true"));
    lab.plan("c", "true");
    has(
        sign(&lab, &["approve", "--trunk"]).refused(),
        "--skip plans/b.md --rerun plans/b.md",
    );
    lab.commit("plans/c.md", &on("later", plan("true")));
    let replacing = ["approve", "--trunk", "--skip", "b", "--rerun", "b"];
    has(
        sign(&lab, &replacing).refused(),
        "whose target comes after production",
    );
    lab.plan("c", "true");
    sign(&lab, &replacing).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "a\n");
    assert!(
        lab.executions()
            .ends_with(&["plans/b.md succeeded".into(), "plans/c.md succeeded".into()])
    );
}
