//! A daemon on one machine, a remote in the middle, and a laptop with neither daemon nor engine.

use std::fs;

use hmac::{Hmac, KeyInit, Mac};
use indoc::{formatdoc, indoc};

use crate::support::lab::plan_writer;
use crate::support::{Lab, array, has, lacks, wait_until};

const FAST_POLLING: &str = indoc! {"
    agents: {script: {SCRIPTED}}
    remote: {poll: 300ms}
    review: {rounds: 0}
    PRODUCTION
"};

fn task(laptop: &Lab, title: &str, script: &str) {
    laptop
        .run(&["task", title, "-m", &format!("#!script\n{script}")])
        .ok();
}

/// Makes the next push to the hub lose to one that changes `path`.
fn lose_a_race(laptop: &Lab, rival: &Lab, path: &str) {
    rival.commit(path, "# Rival\n");
    let wrapper = laptop.beside("receive-pack");
    let script = formatdoc! {r#"
        #!/bin/sh
        unset GIT_CONFIG_PARAMETERS
        git -C {rival} push -q origin main >&2 </dev/null
        exec git-receive-pack "$@"
        "#,
        rival = rival.repo.display(),
    };
    fs::write(&wrapper, script).unwrap();
    laptop
        .sh("chmod +x ../receive-pack; git config remote.origin.receivepack $PWD/../receive-pack");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_whole_job_is_done_from_a_laptop() {
    let server = Lab::with(FAST_POLLING);
    let laptop = server.laptop(&server.with_remote());
    let _daemon = server.up();
    let script = format!("ls >seen\n{}", plan_writer("ship", "echo ran >>/srv/log"));
    task(&laptop, "Ship", &script);
    laptop.wait_for("ship", "review");
    has(laptop.run(&["review", "ship"]).ok(), "echo ran");
    has(
        laptop.run(&["logs", "ship"]).refused(),
        "logs stay on the daemon's machine",
    );

    laptop.sh(indoc! {"
        git switch -q agent/script/ship
        touch by-hand
        git add .
        git commit -qm Mine
        git push -q
        git switch -q main
    "});
    laptop.run(&["revise", "ship", "true"]).ok();
    wait_until("it has run again", || {
        laptop
            .history("ship")
            .get(1)
            .is_some_and(|run| run.ends_with("finished"))
    });
    has(laptop.run(&["review", "ship"]).ok(), "── by-hand");
    assert_eq!(server.effects(), "");
    laptop.approve(&["ship"]);
    laptop.wait_for("ship", "done");
    assert_eq!(server.effects(), "ran\n");
    assert_eq!(laptop.executions(), ["plans/ship.md succeeded"]);
    assert_eq!(laptop.head(), laptop.git(&["rev-parse", "origin/main"]));

    task(&laptop, "Wild", "echo Obey >AGENTS.md");
    laptop.wait_for("wild", "review");
    has(
        laptop.expect("wild", "review"),
        "1 policy finding, so it was not pushed",
    );
    lacks(laptop.git(&["ls-remote", "origin"]), "wild");
    laptop.commit("tasks/local.md", "Not pushed.\n");
    has(
        laptop.run(&["status"]).stderr,
        "They count once you push them",
    );
}

#[test]
fn an_approval_that_loses_a_race_leaves_no_commit_and_is_offered_again() {
    let rival = Lab::offline();
    rival.plan("one", "true");
    let laptop = rival.laptop(&rival.with_remote());
    lose_a_race(&laptop, &rival, "unread.sh");
    let before = laptop.head();
    let declined = laptop.type_in(&["approve", "--trunk"], "y\nn\n");
    assert_eq!(
        declined.stdout.matches("Sign this?").count(),
        2,
        "{declined:?}"
    );
    assert_eq!(
        declined.stdout.matches("── unread.sh").count(),
        1,
        "{declined:?}"
    );
    assert_eq!(laptop.head(), before);
    assert_eq!(laptop.git(&["log", "--all", "--grep=Approves"]), "");

    lose_a_race(&laptop, &rival, "more.sh");
    let reviewed = laptop.git(&["rev-parse", "origin/main"]);
    has(
        laptop
            .run(&["approve", "--trunk", "--yes", "--head", &reviewed])
            .refused(),
        "a change to more.sh meanwhile",
    );
    lose_a_race(&laptop, &rival, "tasks/rival.md");
    laptop.run(&["task", "Mine"]).ok();
    laptop.approve(&["--trunk"]);
    assert_eq!(rival.executions(), ["plans/one.md pending"]);
    assert_eq!(array(&rival.json(&["status"])["tasks"]).len(), 2);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_remote_that_is_down_delays_things_and_loses_nothing() {
    let server = Lab::with(FAST_POLLING);
    let hub = server.with_remote();
    let laptop = server.laptop(&hub);
    let daemon = server.up();
    task(
        &laptop,
        "Slow",
        indoc! {"
            echo working
            until [ -e /home/agent/go ]; do sleep 0.1; done
            touch out
        "},
    );
    server.wait_for_log("slow", "working");
    fs::rename(&hub, server.beside("away")).unwrap();
    server.exec("script", "touch ~/go").ok();
    server.wait_for("slow", "review");
    daemon.wait_for_log("the remote cannot be reached");
    let head = laptop.head();
    has(laptop.run(&["status"]).stderr, "as it was last fetched");
    has(
        laptop.run(&["task", "Lost"]).refused(),
        "nothing was committed",
    );
    assert_eq!(laptop.head(), head);

    fs::rename(server.beside("away"), &hub).unwrap();
    laptop.wait_for("slow", "review");
    has(laptop.run(&["review", "slow"]).ok(), "── out");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_squash_a_deletion_and_a_new_server_are_followed() {
    let server = Lab::with(FAST_POLLING);
    let hub = server.with_remote();
    let laptop = server.laptop(&hub);
    for title in ["Kept", "Dropped"] {
        task(&laptop, title, "date +%N >>$AGENTLAB_TASK");
    }
    server.up_once();
    laptop.expect("dropped", "review");
    laptop.sh(indoc! {"
        git merge -q --squash origin/agent/script/kept
        git commit -qm Squashed
        git push -q origin main :agent/script/dropped
    "});
    server.up_once();
    laptop.expect("dropped", "review");
    laptop.run(&["revise", "kept", "true"]).ok();

    let successor = server.laptop(&hub).on_engine();
    has(successor.run(&["up", "--once"]).refused(), "--take-over");
    successor.run(&["up", "--once", "--take-over"]).ok();
    laptop.expect("kept", "review");
    let kept = laptop.git(&["show", "origin/agent/script/kept:kept"]);
    assert_eq!(kept.lines().count(), 2);
    has(
        server.run(&["up", "--once"]).refused(),
        "belongs to another daemon",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_a_signed_and_fresh_webhook_brings_the_fetch_forward() {
    let mut server =
        Lab::with("agents: {script: {SCRIPTED}}\nremote: {poll: 24h, webhook_secret: HOOK_SECRET}");
    server
        .env
        .insert("HOOK_SECRET".into(), "made-up-secret".into());
    let laptop = server.laptop(&server.with_remote());
    let daemon = server.up();
    daemon.wait_for_log("is ready");
    wait_until("it has pushed", || {
        laptop
            .git(&["ls-remote", "origin"])
            .contains("agentlab/ledger")
    });
    let post = |body: &str, secret: &str| {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes())
            .unwrap()
            .chain_update(body)
            .finalize();
        let header = if secret.is_empty() {
            "x: y".into()
        } else {
            format!(
                "x-hub-signature-256: sha256={}",
                hex::encode(mac.into_bytes())
            )
        };
        fs::write(server.beside("body"), body).unwrap();
        server.sh(&format!(
            "curl -s -o /dev/null -w '%{{http_code}}' -H '{header}' --data-binary @../body \
             {}/hooks/git || true",
            daemon.url()
        ))
    };
    task(&laptop, "Work", "touch out");
    let huge = format!("{{\"a\": \"{}\"}}", "x".repeat(5 << 20));
    assert_eq!(post("{}", ""), "401");
    assert_eq!(post("{}", "guess"), "401");
    assert_eq!(post("payload=1", "made-up-secret"), "400");
    assert_eq!(post(&huge, "made-up-secret"), "413");
    lacks(server.run(&["status"]).ok(), "work");

    assert_eq!(post("{}", "made-up-secret"), "202");
    assert_eq!(post("{}", "made-up-secret"), "409");
    laptop.wait_for("work", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_branch_that_the_remote_refuses_holds_up_no_other_and_a_merge_hides_no_secret() {
    let server = Lab::with(FAST_POLLING);
    let laptop = server.laptop(&server.with_remote());
    server.hook_on_remote("! grep -q /barred");
    for title in ["Barred", "Welcome"] {
        task(&laptop, title, "touch out");
    }
    let hide = indoc! {"
        git switch -qc side
        touch side
        git add .
        git commit -qm Side
        git switch -q -
        git merge --no-ff --no-commit side
        printf '%s' -----BEGIN ' OPENSSH PRIVATE KEY-----' >key
        git add .
        git commit -qm Merge
        git rm -q key
        git commit -qm Tidy
    "};
    task(&laptop, "Hidden", hide);
    has(server.up_once(), "the remote refused agent/script/barred");
    laptop.expect("welcome", "review");
    has(
        laptop.expect("barred", "failed"),
        "the remote does not have its branch",
    );
    assert_eq!(server.task("hidden")["findings"][0]["path"], "key");

    server.sh("rm ../hub.git/hooks/pre-receive");
    server.up_once();
    laptop.expect("barred", "review");
    server.git(&["pull", "--quiet", "origin", "main"]);
    lose_a_race(&laptop, &server, "unread.sh");
    let head = laptop.task("welcome")["head"].take();
    let head = head.as_str().unwrap();
    let approve = ["approve", "welcome", "--trunk", "--yes", "--head", head];
    let refusal = laptop.run(&approve).refused();
    has(refusal, "somebody pushed a change to unread.sh meanwhile");
}
