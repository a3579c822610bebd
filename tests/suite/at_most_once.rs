//! A plan runs at most once: across two daemons, a copied state folder, a restored backup and a
//! missing ledger.

use std::fs;

use indoc::indoc;

use crate::support::lab::plan_writer;
use crate::support::{Lab, has, lacks, wait_until};

const FAST_POLLING: &str = indoc! {"
    agents: {script: {SCRIPTED}}
    remote: {poll: 300ms}
    PRODUCTION
"};

/// Commits, pushes and approves a plan that logs its own name.
fn approve_plan(lab: &Lab, name: &str) {
    lab.approve_plan_on_remote(name, &format!("echo {name} >>/srv/log"));
}

/// A script for an agent, which writes a plan that logs this id.
fn deploying(id: &str) -> String {
    plan_writer(id, &format!("echo {id} >>/srv/log"))
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_waits_until_the_remote_has_accepted_its_claim() {
    let lab = Lab::with(FAST_POLLING);
    lab.with_remote();
    lab.up_once();
    approve_plan(&lab, "pay");
    lab.hook_on_remote("! grep -q agentlab/ledger");
    lab.up_once();
    assert_eq!(lab.effects(), "");
    assert_eq!(lab.executions(), ["plans/pay.md pending"]);
    has(
        lab.json(&["status"])["executions"][0]["reason"].to_string(),
        "accepted the claim",
    );

    let _daemon = lab.up();
    lab.hook_on_remote("true");
    wait_until("it has run", || {
        lab.executions() == ["plans/pay.md succeeded"]
    });
    assert_eq!(lab.effects(), "pay\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn two_daemons_that_start_together_run_a_plan_once() {
    for is_a_copy in [false, true] {
        let first = Lab::with(FAST_POLLING);
        let second = first.laptop(&first.with_remote()).on_engine();
        if is_a_copy {
            first.up_once();
            second.copy_state_from(&first.state());
        }
        approve_plan(&first, "pay");
        first.hook_on_remote("sleep 1");
        let daemons = [
            first.start(&["up", "--once"]),
            second.start(&["up", "--once"]),
        ];
        let logs = daemons.map(|daemon| daemon.wait_for_any_exit());
        has(logs.concat(), "another daemon");
        assert_eq!(first.effects(), "pay\n", "{logs:#?}");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_backup_of_the_whole_machine_repeats_nothing_even_if_it_was_taken_in_mid_plan() {
    let lab = Lab::with(FAST_POLLING);
    lab.with_remote();
    lab.plan(
        "slow",
        indoc! {"
            echo slow >>/srv/log
            echo waiting
            until [ -e /srv/go ]; do sleep 0.1; done
        "},
    );
    approve_plan(&lab, "then");
    let daemon = lab.start(&["up", "--once"]);
    lab.wait_for_log("plans/slow.md", "waiting");
    lab.sh("mkdir ../backup; cp -a .git ../state ../backup");
    fs::write(lab.production.join("go"), "").unwrap();
    daemon.wait();

    lab.sh(indoc! {"
        rm -r .git ../state
        cp -a ../backup/.git .
        cp -a ../backup/state ..
    "});
    // With the remote unreachable, the restored daemon's ledger diverges from the remote's.
    lab.sh(indoc! {"
        mv ../hub.git ../away
        agentlab pause
        agentlab up --once
        mv ../away ../hub.git
    "});
    lab.up_once();
    assert_eq!(lab.effects(), "slow\nthen\n");
    assert_eq!(
        lab.executions(),
        ["plans/slow.md succeeded", "plans/then.md succeeded"]
    );
    assert_eq!(
        lab.git(&["rev-parse", "agentlab/ledger"]),
        lab.git(&["rev-parse", "origin/agentlab/ledger"])
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_deleted_ledger_is_restored_and_a_lost_one_reruns_nothing_that_landed() {
    let lab = Lab::new();
    lab.script("merged", "", "date +%N >>merged");
    lab.script("squashed", "", "date +%N >>squashed");
    lab.script("deploy", "", &deploying("deploy"));
    lab.up_once();
    lab.sh("git merge -q --squash agent/script/squashed; git commit -qm Squashed");
    lab.approve(&["merged"]);
    lab.approve(&["deploy"]);
    let backup = fs::read(lab.state().join("state.db")).unwrap();
    lab.up_once();

    let ledger = lab.git(&["rev-parse", "agentlab/ledger"]);
    lab.git(&["branch", "-D", "agentlab/ledger"]);
    assert_eq!(lab.task("merged")["runs"], 1);
    has(lab.up_once(), "is restored");
    assert_eq!(lab.git(&["rev-parse", "agentlab/ledger"]), ledger);

    lab.sh("git branch -D agentlab/ledger; git update-ref -d refs/agentlab/spare-ledger");
    fs::write(lab.state().join("state.db"), backup).unwrap();
    // The first daemon to miss the ledger finds trunk rewound, and starts a new one.
    lab.sh(indoc! {"
        git reset -q --hard HEAD~1
        agentlab up --once
        git reset -q --hard ORIG_HEAD
    "});
    has(lab.up_once(), "the ledger is gone");
    assert_eq!(lab.effects(), "deploy\n");
    for id in ["merged", "squashed"] {
        lab.expect(id, "done");
        assert_eq!(lab.task(id)["runs"], 0);
    }
    has(
        lab.expect("deploy", "merged"),
        "nothing records that it ran",
    );
    lab.approve(&["--trunk", "--skip", "deploy"]);
    lab.expect("deploy", "done");

    lab.run(&["revise", "merged", "true"]).ok();
    lab.up_once();
    assert_eq!(lab.on_branch("merged", "merged").lines().count(), 2);
}

#[test]
#[ignore = "needs a Docker engine"]
fn moving_to_a_server_carries_the_ledger_and_the_work_in_review() {
    let laptop = Lab::new();
    laptop.script("landed", "", "touch landed");
    laptop.script("open", "", "touch open");
    laptop.up_once();
    laptop.approve(&["landed"]);
    laptop.sh(indoc! {"
        git init -q --bare -b main ../hub.git
        git remote add origin $PWD/../hub.git
        git push -qu origin main
    "});
    has(
        laptop.run(&["trust", "--yes", "--remote", "origin"]).ok(),
        "--take-over",
    );

    let server = laptop
        .laptop(laptop.beside("hub.git").to_str().unwrap())
        .on_engine();
    lacks(
        server.start(&["up", "--once", "--take-over"]).wait(),
        "running",
    );
    server.expect("landed", "done");
    server.expect("open", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_whose_plan_was_waiting_when_the_state_was_lost_is_not_done() {
    let lab = Lab::new();
    lab.script("migrate", "", &deploying("migrate"));
    lab.script("next", "after: [migrate]", "touch next");
    lab.up_once();
    lab.approve(&["migrate"]);
    fs::remove_dir_all(lab.state()).unwrap();
    lab.run(&["trust", "--yes"]).ok();
    lab.run(&["up", "--once", "--take-over"]).ok();
    has(lab.expect("migrate", "merged"), "--rerun plans/migrate.md");
    lab.expect("next", "waiting");

    lab.approve(&["--trunk", "--rerun", "migrate"]);
    lab.up_once();
    assert_eq!(lab.effects(), "migrate\n");
    lab.expect("next", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_deletion_that_the_remote_refuses_keeps_no_claim_from_it() {
    let lab = Lab::with(FAST_POLLING);
    lab.script("one", "", "date +%N >>one");
    lab.with_remote();
    lab.up_once();
    lab.sh("git -C ../hub.git config receive.denyDeletes true");
    lab.sh(indoc! {"
        git merge -q --squash agent/script/one
        git commit -qm Squashed
        git push -q origin main
    "});
    lab.run(&["revise", "one", "true"]).ok();
    let daemon = lab.up();
    daemon.wait_for_log("the remote refused agent/script/one");
    lab.sh("mv ../hub.git ../away");
    daemon.wait_for_log("the remote cannot be reached");
    lab.sh("mv ../away ../hub.git");
    approve_plan(&lab, "pay");
    wait_until("it has run", || lab.effects() == "pay\n");
}
