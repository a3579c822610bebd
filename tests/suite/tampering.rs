//! The audit trail shows what somebody else has done to the ledger.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::lab::text;
use crate::support::{Lab, array, has, wait_until};

fn tampering(lab: &Lab) -> Vec<Value> {
    array(&lab.json(&["audit"])["tampering"]).to_vec()
}

fn lab_with_a_run() -> Lab {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nremote: {poll: 300ms}");
    lab.script("work", "", "echo done >file");
    lab.up_once();
    assert_eq!(lab.json(&["audit"])["tampering"], json!([]));
    lab
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_ledger_that_is_rewritten_on_the_remote_is_shown_everywhere_and_cannot_be_hidden_again() {
    let lab = lab_with_a_run();
    let hub = lab.with_remote();
    lab.up_once();
    let laptop = lab.laptop(&hub);
    let old_head = lab.git(&["rev-parse", "agentlab/ledger"]);
    laptop.sh(indoc! {"
        git switch -q agentlab/ledger
        git -c user.email=intruder@example.com commit -q --amend -m 'Nothing happened'
        git push -q --force origin HEAD
    "});
    has(lab.up_once(), "The ledger was rewritten");
    let found = tampering(&laptop);
    assert_eq!(found.len(), 1, "{found:?}");
    assert_eq!(found[0]["replaced"], old_head);
    assert_eq!(found[0]["committer"], "intruder@example.com");
    has(laptop.run(&["audit"]).ok(), "The ledger was rewritten");
    lab.expect("work", "review");

    laptop.sh("git pull -q; git rm -rq tampering; git commit -qm Tidy; git push -q origin HEAD");
    lab.up_once();
    let found_later = tampering(&laptop);
    assert_eq!(found_later.len(), 2, "{found_later:?}");
    assert_eq!(found_later[0], found[0]);
    assert_eq!(found_later[1]["replaced"], Value::Null);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_commit_in_the_running_daemons_name_is_shown() {
    let lab = lab_with_a_run();
    let hub = lab.with_remote();
    let laptop = lab.laptop(&hub);
    let _daemon = lab.up();
    laptop.push_script("more", "echo done >other");
    laptop.wait_for("more", "review");
    laptop.sh(indoc! {"
        git switch -q agentlab/ledger
        git -c user.email=daemon@agentlab.invalid commit -q --allow-empty -m 'more: finished'
        git push -q origin HEAD
    "});
    wait_until("it is noticed", || !tampering(&lab).is_empty());
    assert_eq!(tampering(&lab)[0]["commit"], laptop.head());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_ledger_that_is_reset_on_the_daemons_own_machine_is_shown_and_its_history_is_kept() {
    let lab = lab_with_a_run();
    let old_head = lab.git(&["rev-parse", "agentlab/ledger"]);
    lab.git(&["branch", "--force", "agentlab/ledger", "agentlab/ledger~1"]);
    lab.up_once();
    assert_eq!(tampering(&lab)[0]["replaced"], old_head);
    has(lab.git(&["for-each-ref", "refs/agentlab/kept"]), &old_head);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plain_clone_is_told_what_ran_by_the_ledger_that_it_has_fetched() {
    let lab = Lab::new();
    let hub = lab.with_remote();
    lab.approve_plan_on_remote("pay", "true");
    lab.up_once();
    let auditor = Lab::empty();
    auditor.git(&["clone", "--quiet", &hub, "."]);
    let root = lab.json(&["audit"])["root"].clone();
    let outcome = "runs plans/pay.md on production: succeeded";
    has(auditor.run(&["audit", "--root", text(&root)]).ok(), outcome);
    auditor.run(&["trust", "--yes"]).ok();
    auditor.git(&["branch", "agentlab/ledger", "origin/agentlab/ledger~1"]);
    has(auditor.run(&["audit"]).ok(), outcome);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_delayed_fetch_that_sets_the_remotes_ref_back_is_no_tampering() {
    let lab = Lab::with("remote: {poll: 1h}\nagents: {script: {SCRIPTED}}");
    lab.with_remote();
    lab.up_once();
    let earlier = lab.git(&["rev-parse", "origin/agentlab/ledger"]);
    lab.push_script("work", "touch out");
    lab.up_once();
    let daemon = lab.up();
    daemon.wait_for_log("watching main");
    // Its first poll would set the ref right before the daemon had read it.
    std::thread::sleep(std::time::Duration::from_secs(3));

    let tracking_ref = "refs/remotes/origin/agentlab/ledger";
    lab.git(&["update-ref", tracking_ref, &earlier]);
    lab.run(&["pause"]).ok();
    wait_until("the daemon has set it right", || {
        lab.git(&["rev-parse", tracking_ref]) != earlier
    });
    lab.run(&["drain"]).ok();
    assert_eq!(lab.json(&["audit"])["tampering"], json!([]));
}
