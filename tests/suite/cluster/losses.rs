//! Pods that are deleted or evicted, and daemons that die.

use rustix::process::Signal;

use super::SCRIPT_AND_PRODUCTION;
use crate::projects::forges::crashes::crash;
use crate::standby::{Pair, SHORT_LEASE};
use crate::support::cluster::Namespace;
use crate::support::{has, wait_until};

/// A script that is still at work on its first run, and finishes on its second.
const DRAFT_THEN_FINISH: &str =
    "if [ -e draft ]; then echo second >>draft; else echo first | tee draft; sleep 600; fi; exit";

const WAIT_FOR_GO: &str =
    "echo began | tee -a /srv/log; until [ -e /srv/go ]; do sleep 0.1; done; echo ended";

fn two_daemons(namespace: &Namespace) -> Pair {
    let first = namespace.lab(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let second = first.laptop(&first.with_remote()).on_engine();
    namespace.admit(&second);
    Pair::start(first, second)
}

#[test]
#[ignore = "needs a cluster"]
fn a_lost_pod_loses_no_work_and_repeats_no_plan() {
    let namespace = Namespace::new();
    let lab = namespace.lab(SCRIPT_AND_PRODUCTION);
    lab.reconfigure("agents:", "retry: {wait: 1s}\nagents:");
    lab.script("work", "", DRAFT_THEN_FINISH);
    let _daemon = lab.up();
    lab.wait_for_log("work", "first");
    namespace.delete_pods("workspace");
    lab.wait_for("work", "review");
    assert_eq!(lab.on_branch("work", "draft"), "first\nsecond");

    lab.plan("slow", "echo ran | tee -a /srv/log; sleep 600");
    lab.approve(&["--trunk"]);
    lab.wait_for_log("plans/slow.md", "ran");
    namespace.delete_pods("execution");
    wait_until("it is unknown", || {
        lab.executions().concat().contains("unknown")
    });
    assert_eq!(lab.effects(), "ran\n");
}

#[test]
#[ignore = "needs a cluster"]
fn a_plan_runs_once_wherever_its_daemon_dies_and_its_verdict_outlasts_the_pod() {
    let namespace = Namespace::new();
    let lab = namespace.lab(SCRIPT_AND_PRODUCTION);
    let mut expected = String::new();
    for (number, point) in [
        "before journal write#1",
        "before plan container start#1",
        "before plan start#1",
        "after plan start#1",
    ]
    .iter()
    .enumerate()
    {
        lab.plan(
            &format!("p{number}"),
            &format!("echo {number} | tee -a /srv/log"),
        );
        lab.approve(&["--trunk"]);
        crash(&lab, point);
        lab.up_once();
        expected += &format!("{number}\n");
        assert_eq!(lab.effects(), expected, "{point}");
        let log = lab.run(&["logs", &format!("plans/p{number}.md")]).ok();
        assert_eq!(log.matches("== step 1 of 1").count(), 1, "{log}");
        has(log, "succeeded");
    }
    lab.plan("fails", "exit 9");
    lab.approve(&["--trunk"]);
    lab.up_once();
    has(
        lab.run(&["logs", "plans/fails.md"]).ok(),
        "failed: exit code 9",
    );
    assert_eq!(namespace.pods("execution").len(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_standby_follows_the_running_plan_to_its_end_and_collects_the_running_agents_work() {
    let namespace = Namespace::new();
    let pair = two_daemons(&namespace);
    let lab = &pair.first;
    pair.laptop.push_script("work", DRAFT_THEN_FINISH);
    pair.laptop.approve_plan_on_remote("slow", WAIT_FOR_GO);
    lab.wait_for_log("work", "first");
    lab.wait_for_log("plans/slow.md", "began");

    pair.owner.signal(Signal::KILL);
    pair.second.wait_for_log("plans/slow.md", "began");
    lab.sh("touch ../production/go");
    pair.second.wait_for_log("plans/slow.md", "succeeded");
    assert_eq!(lab.effects(), "began\n");
    pair.second.wait_for("work", "review");
    assert_eq!(pair.second.on_branch("work", "draft"), "first\nsecond");
}

#[test]
#[ignore = "needs a cluster"]
fn a_daemon_that_cannot_tell_the_remote_how_a_plan_ended_leaves_its_pod_for_the_standby() {
    let namespace = Namespace::new();
    let pair = two_daemons(&namespace);
    let lab = &pair.first;
    pair.laptop.approve_plan_on_remote("slow", WAIT_FOR_GO);
    lab.wait_for_log("plans/slow.md", "began");

    lab.git(&["config", "remote.origin.pushurl", "/nowhere"]);
    lab.sh("touch ../production/go");
    pair.standby
        .wait_for_log("plans/slow.md on production: succeeded");
    has(pair.second.run(&["logs", "plans/slow.md"]).ok(), "ended");
    wait_until("its pod is removed", || {
        namespace.pods("execution").is_empty()
    });
    assert_eq!(lab.effects(), "began\n");
}
