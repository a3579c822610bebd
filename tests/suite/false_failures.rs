//! A run is not failed or sent back for what is no fault of its own.

use indoc::indoc;

use crate::support::model::{Model, Reply};
use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_that_only_proposed_tasks_or_had_nothing_to_do_on_schedule_has_not_failed() {
    let hook = Model::start(|_| Reply::json(200, &serde_json::json!({})));
    let channel = format!(
        "hook: {{kind: webhook, url: '{}', secret: HOOK_SECRET}}",
        hook.url
    );
    let mut lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}}}\nchannels: {{{channel}}}"
    ))
    .with_secrets(&[("HOOK_SECRET", "made-up-secret")]);
    let yearly = "schedule: 0 0 1 1 *";
    lab.env
        .insert("GIT_COMMITTER_DATE".into(), "2020-01-01T00:00:00Z".into());
    lab.script("quiet", yearly, "echo All is well");
    lab.script(
        "notes",
        yearly,
        "mkdir -p handoffs; echo \"Saw $(ls | grep -c newer) new\" >handoffs/notes.md",
    );
    lab.script("stashes", yearly, "touch work; git stash -qu");
    lab.env.remove("GIT_COMMITTER_DATE");
    lab.script(
        "surveys",
        "",
        "agentlab propose 'Prune logs' They are large",
    );
    lab.script("follows", "after: [surveys]", "touch out");
    lab.up_once();

    lab.expect("surveys", "done");
    assert_eq!(lab.json(&["status"])["proposals"][0]["id"], "prune-logs");
    lab.expect("follows", "review");
    for id in ["quiet", "notes"] {
        has(lab.expect(id, "waiting"), "its next run is at");
    }
    has(lab.expect("stashes", "failed"), "for stash@{0}");
    let messages = hook.received();
    let titles: String = messages
        .iter()
        .map(|message| message.body["title"].to_string())
        .collect();
    has(&titles, "surveys proposes tasks");
    lacks(&titles, "quiet");

    // A handoff alone makes no branch, so the next run starts from trunk as it then is.
    assert_eq!(lab.json(&["show", "notes"])["summary"], "Saw 0 new");
    lab.commit("newer", "");
    lab.run(&["retry", "notes"]).ok();
    lab.up_once();
    assert_eq!(lab.json(&["show", "notes"])["summary"], "Saw 1 new");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_schedule_starts_from_trunk_again_after_a_failure_that_left_only_a_handoff() {
    let mut lab = Lab::with("agents: {script: {SCRIPTED}}\nretry: {times: 0}");
    lab.env
        .insert("GIT_COMMITTER_DATE".into(), "2020-01-01T00:00:00Z".into());
    let script = indoc! {"
        mkdir -p handoffs
        echo $(ls) >handoffs/$AGENTLAB_TASK.md
        [ -e mended ] || exit 1
        touch out
    "};
    lab.script("notes", "schedule: 0 0 1 1 *", script);
    lab.script(
        "works",
        "schedule: 0 0 1 1 *",
        &format!("touch half; {script}"),
    );
    lab.env.remove("GIT_COMMITTER_DATE");
    lab.up_once();
    lab.expect("notes", "failed");

    lab.commit("mended", "");
    for id in ["notes", "works"] {
        lab.run(&["retry", id]).ok();
    }
    lab.up_once();
    lab.expect("notes", "review");
    assert_eq!(lab.changed("notes"), "out");
    has(lab.on_branch("notes", "handoffs/notes.md"), "mended");
    // Real work is still carried on.
    assert_eq!(lab.changed("works"), "half");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_check_that_already_fails_on_trunk_sends_nobody_back() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\nchecks: {old: 'test -e mended', new: 'test ! -e mess'}",
    );
    lab.script("innocent", "", "date +%N >out");
    lab.script(
        "guilty",
        "",
        "if [ -e mess ]; then rm mess; else touch mess out; fi",
    );
    lab.up_once();

    assert_eq!(lab.history("innocent"), ["script request: finished"]);
    has(
        lab.expect("innocent", "review"),
        "it fails old, as trunk does too",
    );
    has(
        lab.run(&["review", "innocent"]).ok(),
        "failed  old (it fails on trunk too)",
    );
    assert_eq!(lab.task("innocent")["checks"][0]["fails_on_trunk"], true);

    assert_eq!(
        lab.history("guilty"),
        ["script request: finished", "script sent back: finished"]
    );
    let briefing = lab.run(&["brief", "guilty"]).ok();
    has(&briefing, "The check `new` failed");
    lacks(&briefing, "The check `old` failed");
}
