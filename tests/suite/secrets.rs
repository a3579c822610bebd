//! The encrypted store, and known values in logs and diffs.

use std::fs;

use indoc::indoc;

use crate::support::lab::plan;
use crate::support::{Lab, has, lacks};

#[test]
fn the_store_is_encrypted_and_never_shows_a_value() {
    let lab = Lab::offline();
    lab.type_in(&["secret", "set", "ONE"], "first-made-up\r\n")
        .ok();
    let mut terminal = lab.on_terminal("agentlab secret set TWO");
    terminal.wait_for_log("not shown");
    terminal.enter("second-made-up");
    let mut printed = terminal.wait();
    for mistake in [
        &["THREE", "third-made-up"][..],
        &["THREE=third-made-up"],
        &["EMPTY"],
    ] {
        printed += &lab.run(&[&["secret", "set"], mistake].concat()).refused();
    }
    assert_eq!(lab.run(&["secret", "list"]).ok(), "ONE\nTWO");
    lacks(printed + &lab.everything_stored(), "-made-up");
    assert_eq!(
        lab.sh("stat -c %a ../state/host.key ../state/*/secrets.age"),
        "600\n600"
    );

    lab.run(&["secret", "rm", "ONE"]).ok();
    has(
        lab.run(&["secret", "rm", "ONE"]).refused(),
        "the store has no ONE",
    );
    fs::rename(lab.beside("state/host.key"), lab.beside("lost.key")).unwrap();
    has(
        lab.type_in(&["secret", "set", "ONE"], "another-value")
            .refused(),
        "restore that key",
    );
    assert_eq!(
        lab.sh("AGENTLAB_HOST_KEY=../lost.key agentlab secret list"),
        "TWO"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_running_daemon_takes_up_a_new_secret_and_masks_and_flags_its_value() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        review: {rounds: 0}
        targets: {production: {MOUNTS, secrets: [DEPLOY_KEY]}}
    "});
    lab.commit("plans/go.md", &plan("echo $DEPLOY_KEY >/srv/log"));
    lab.approve(&["--trunk"]);
    let daemon = lab.up();
    daemon.wait_for_log("agentlab secret set DEPLOY_KEY");
    lab.type_in(&["secret", "set", "DEPLOY_KEY"], "plain words here\n")
        .ok();
    daemon.wait_for_log("succeeded");
    assert_eq!(lab.effects(), "plain words here\n");

    lab.script(
        "leak",
        "",
        indoc! {r#"
            leak="plain $(echo words) here"
            echo $leak | tee out
            echo $leak | base64 >encoded
            agentlab propose Keep $leak
        "#},
    );
    lab.wait_for("leak", "review");
    has(lab.run(&["logs", "leak"]).ok(), "│ [redacted]");
    lacks(lab.run(&["logs", "leak"]).ok(), "plain words");
    lacks(lab.run(&["show", "leak"]).ok(), "plain words");
    lacks(lab.on_branch("leak", "handoffs/leak.md"), "plain words");
    // The findings are shown to a reviewer who does not have the secret, too.
    lab.run(&["secret", "rm", "DEPLOY_KEY"]).ok();
    has(
        lab.run(&["review", "leak"]).stdout,
        "secret: encoded adds the value of DEPLOY_KEY\n  secret: out adds the value of DEPLOY_KEY",
    );
    has(
        lab.type_in(&["approve", "leak"], "y\n").refused(),
        "2 policy findings",
    );
}
