//! A second daemon that takes over when the first falls silent.

use std::process::Command;

use rustix::process::Signal;

use crate::projects::forges::crashes::crash;
use crate::support::lab::Daemon;
use crate::support::{Lab, Ran, has, lacks, wait_until};

/// A busy machine must not look like a dead one.
pub const SHORT_LEASE: &str = "remote: {poll: 300ms, lease: 18s}\n";
const SCRIPT_AND_PRODUCTION: &str = "agents: {script: {SCRIPTED}}\nPRODUCTION";

pub struct Pair {
    // The daemons are dropped first, since their logs are in the labs' folders.
    pub owner: Daemon,
    pub standby: Daemon,
    pub first: Lab,
    pub second: Lab,
    /// It has no daemon, whose fetch could set its view of trunk back just after a push.
    pub laptop: Lab,
}

impl Pair {
    fn new() -> Self {
        let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
        let second = first.laptop(&first.with_remote()).on_engine();
        Self::start(first, second)
    }

    pub fn start(first: Lab, second: Lab) -> Self {
        let owner = first.stand_by();
        wait_until("the remote has the ledger", || {
            !first
                .git(&["ls-remote", "origin", "agentlab/ledger"])
                .is_empty()
        });
        let standby = second.stand_by();
        standby.wait_for_log("standing by for the daemon on");
        Self {
            laptop: first.laptop(&first.git(&["remote", "get-url", "origin"])),
            first,
            second,
            owner,
            standby,
        }
    }
}

fn status_code(daemon: &Daemon, path: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--output", "/dev/null"]);
    curl.args(["--write-out", "%{http_code}", &(daemon.url() + path)]);
    Ran::of(&mut curl, "").ok()
}

fn lease(lab: &Lab) -> String {
    lab.git(&["ls-remote", "origin", "agentlab/lease"])
}

fn wait_for_renewals(lab: &Lab, count: usize) {
    for _ in 0..count {
        let before = lease(lab);
        wait_until("the lease is renewed", || lease(lab) != before);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_standby_waits_while_the_lease_is_renewed_and_goes_on_from_a_daemon_that_has_died() {
    let pair = Pair::new();
    let lab = &pair.first;
    pair.laptop
        .approve_plan_on_remote("first", "echo first >>/srv/log");
    lab.wait_for_log("plans/first.md", "succeeded");
    lab.run(&["pause", "script"]).ok();
    wait_for_renewals(lab, 4);
    lacks(pair.standby.log(), "took over");
    assert_eq!(status_code(&pair.standby, "/livez"), "200");
    assert_eq!(status_code(&pair.standby, "/healthz"), "503");

    pair.owner.signal(Signal::KILL);
    pair.laptop
        .approve_plan_on_remote("second", "echo second >>/srv/log");
    pair.laptop.push_script("work", "echo done >file");
    pair.second.wait_for_log("plans/second.md", "succeeded");
    assert_eq!(lab.effects(), "first\nsecond\n");
    has(pair.second.expect("work", "waiting"), "paused");
    pair.second.run(&["resume", "script"]).ok();
    pair.second.wait_for("work", "review");
    assert_eq!(status_code(&pair.standby, "/healthz"), "200");

    // The first machine comes back, and gets the ledger at once when the second stops.
    let returned = lab.stand_by();
    returned.wait_for_log("standing by for the daemon on");
    pair.standby.interrupt();
    pair.standby.wait();
    returned.wait_for_log("took over");
    pair.laptop
        .approve_plan_on_remote("third", "echo third >>/srv/log");
    lab.wait_for_log("plans/third.md", "succeeded");
    assert_eq!(lab.effects(), "first\nsecond\nthird\n");
    lab.expect("work", "review");
    assert_eq!(lab.json(&["audit"])["tampering"], serde_json::json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_daemon_that_is_cut_off_starts_nothing_and_stops_when_it_learns_of_the_takeover() {
    let Pair {
        first,
        second,
        owner,
        standby,
        laptop,
    } = Pair::new();
    // The owner can fetch, so it sees the new work, and its pushes go nowhere.
    first.git(&["config", "remote.origin.pushurl", "/nowhere"]);
    laptop.push_script("work", "echo began; echo done >file");
    laptop.approve_plan_on_remote("pay", "echo paid >>/srv/log");
    standby.wait_for_log("took over");
    has(owner.wait_for_any_exit(), "has taken over the ledger");
    lacks(
        first.sh("cat ../state/*/logs/tasks/work/*.jsonl || true"),
        "began",
    );

    second.wait_for("work", "review");
    second.wait_for_log("plans/pay.md", "succeeded");
    assert_eq!(first.effects(), "paid\n");
    assert_eq!(second.history("work"), ["script request: finished"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_daemon_that_wakes_after_a_takeover_starts_nothing_and_one_without_the_flag_is_waited_for() {
    let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let second = first.laptop(&first.with_remote()).on_engine();
    first.up_once();
    assert_eq!(lease(&first), "");
    let owner = first.up();
    owner.wait_for_log("watching main");
    let standby = second.stand_by();
    wait_for_renewals(&first, 4);
    lacks(standby.log(), "took over");

    owner.signal(Signal::STOP);
    standby.wait_for_log("took over");
    second.run(&["drain"]).ok();
    standby.wait();
    second.push_script("work", "echo done >file");
    second.approve_plan_on_remote("pay", "echo paid >>/srv/log");
    owner.signal(Signal::CONT);
    has(owner.wait_for_any_exit(), "has taken over the ledger");
    assert_eq!(first.effects(), "");
    second.expect("work", "queued");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_that_was_running_on_the_old_machines_own_engine_is_unknown_and_is_not_repeated() {
    let pair = Pair::new();
    let lab = &pair.first;
    pair.laptop
        .approve_plan_on_remote("slow", "echo ran | tee -a /srv/log; sleep 600");
    lab.wait_for_log("plans/slow.md", "ran");
    pair.owner.signal(Signal::KILL);
    wait_until("it is unknown", || {
        pair.second.executions() == ["plans/slow.md unknown"]
    });
    assert_eq!(lab.effects(), "ran\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_lease_that_is_shortened_counts_only_once_its_holder_knows_of_that() {
    let first = Lab::with(&format!(
        "remote: {{poll: 1h, lease: 1h}}\n{SCRIPT_AND_PRODUCTION}"
    ));
    let second = first.laptop(&first.with_remote()).on_engine();
    let owner = first.stand_by();
    wait_until("the owner has renewed the lease", || {
        let subject = "git -C ../hub.git log -1 --format=%s agentlab/lease -- || true";
        first.sh(subject).ends_with("(1)")
    });
    let config = second.read(".agentlab/config.yaml");
    second.commit(".agentlab/config.yaml", &config.replace("1h", "3s"));
    second.git(&["push", "--quiet", "origin", "main"]);
    second.approve(&["--trunk"]);

    let standby = second.stand_by();
    standby.wait_for_log("standing by for the daemon on");
    std::thread::sleep(std::time::Duration::from_secs(7));
    lacks(standby.log(), "took over");
    lacks(owner.log(), "took over");
}

#[test]
fn a_standby_needs_a_remote_and_a_lease_that_can_be_renewed() {
    let lab = Lab::offline();
    has(
        lab.run(&["up", "--standby"]).refused(),
        "agentlab trust --remote",
    );

    let second = lab.laptop(&lab.with_remote());
    second.git(&["config", "remote.origin.url", "/nowhere"]);
    let standby = second.stand_by();
    standby.wait_for_log("standing by, but");
    standby.interrupt();
    standby.wait();

    let config = lab.read(".agentlab/config.yaml") + "remote: {lease: 100ms}\n";
    lab.commit(".agentlab/config.yaml", &config);
    lab.git(&["push", "--quiet", "origin", "main"]);
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").refused(),
        "make it 3s or more",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_standby_names_the_plans_that_were_approved_before_it_was_trusted() {
    let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let hub = first.with_remote();
    first.up_once();
    first.approve_plan_on_remote("early", "true");
    let second = first.laptop(&hub);
    let standby = second.stand_by();
    standby.wait_for_log("agentlab approve --trunk --rerun plans/early.md");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_container_that_a_daemon_never_started_does_not_let_it_repeat_the_other_daemons_plan() {
    let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let second = first.laptop(&first.with_remote()).on_engine();
    first.up_once();
    first.approve_plan_on_remote("slow", "echo ran | tee -a /srv/log; sleep 600");
    crash(&first, "before journal write#1");

    let owner = second.stand_by();
    second.wait_for_log("plans/slow.md", "ran");
    let standby = first.stand_by();
    standby.wait_for_log("standing by for the daemon on");
    owner.signal(Signal::KILL);
    standby.wait_for_log("plans/slow.md on production: unknown");
    first.run(&["drain"]).ok();
    assert_eq!(first.effects(), "ran\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_that_never_reached_the_remote_gives_way_to_the_other_daemons_and_is_kept() {
    let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let second = first.laptop(&first.with_remote()).on_engine();
    first.up_once();
    first.push_script("work", "cat /proc/sys/kernel/random/uuid >file");
    first.hook_on_remote("false");
    first.up_once();
    let unpushed = first.git(&["rev-parse", "agent/script/work"]);
    first.hook_on_remote("true");

    let owner = second.stand_by();
    second.wait_for("work", "review");
    second.run(&["drain"]).ok();
    owner.wait();
    let returned = first.stand_by();
    returned.wait_for_log("work: review");
    assert_eq!(
        first.on_branch("work", "file"),
        second.on_branch("work", "file")
    );
    has(
        first.git(&["for-each-ref", "refs/agentlab/kept"]),
        &unpushed,
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_machine_that_was_replaced_in_mid_run_is_cleared_only_on_request() {
    let pair = Pair::new();
    let lab = &pair.first;
    pair.laptop
        .push_script("work", "echo began | tee draft; sleep 600");
    lab.wait_for_log("work", "began");
    pair.owner.signal(Signal::KILL);
    pair.standby.wait_for_log("took over");
    has(lab.run(&["down", "--volumes"]).refused(), "--discard-work");
    has(
        lab.run(&["down", "--volumes", "--discard-work"]).ok(),
        "removed the volume",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_projects_work_that_never_reached_the_remote_is_done_again_and_stays_on_its_code_branch() {
    let first = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    let second = first.laptop(&first.with_remote()).on_engine();
    let shop = first.project("shop", "acme", "deliver: merge,");
    first.up_once();
    let script = "#!script\necho token-$(cat /proc/sys/kernel/random/uuid) >file; exit";
    first
        .run(&["task", "work", "--project", "shop", "-m", script])
        .ok();
    first.hook_on_remote("false");
    first.up_once();
    let unpushed = first.work_on_code_branches("shop");
    let token = unpushed.lines().find(|line| line.starts_with("+token-"));
    let token = token.unwrap();
    first.hook_on_remote("true");

    let owner = second.stand_by();
    second.wait_for("work", "review");
    second.run(&["drain"]).ok();
    owner.wait();
    let _returned = first.stand_by();
    second.approve(&["work"]);
    first.wait_for("work", "done");
    lacks(shop.git("log --patch origin/trunk"), token);
    has(first.work_on_code_branches("shop"), token);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_daemon_that_runs_once_starts_no_run_that_the_remote_refuses_and_exits() {
    let lab = Lab::with(&format!("{SHORT_LEASE}{SCRIPT_AND_PRODUCTION}"));
    lab.with_remote();
    let daemon = lab.stand_by();
    daemon.wait_for_log("watching main");
    lab.run(&["drain"]).ok();
    lab.push_script("work", "echo began; echo done >file");
    lab.hook_on_remote("! grep -q agentlab/ledger");
    lab.up_once();
    lacks(lab.run(&["logs", "work"]).stdout, "began");

    lab.hook_on_remote("true");
    lab.up_once();
    lab.expect("work", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_ledger_that_is_rewound_after_its_owner_has_died_repeats_no_plan_and_shows_in_the_audit() {
    let pair = Pair::new();
    let lab = &pair.first;
    let before = lab.git(&["rev-parse", "agentlab/ledger"]);
    pair.laptop
        .approve_plan_on_remote("pay", "echo paid >>/srv/log");
    wait_until("the standby has seen it end", || {
        pair.second.executions() == ["plans/pay.md succeeded"]
    });
    wait_for_renewals(lab, 2);
    has(pair.second.run(&["status"]).ok(), "this machine stands by");
    pair.owner.signal(Signal::KILL);
    lab.git(&[
        "-C",
        "../hub.git",
        "update-ref",
        "refs/heads/agentlab/ledger",
        &before,
    ]);
    pair.standby.wait_for_log("watching main");
    pair.second.run(&["drain"]).ok();
    has(pair.second.run(&["audit"]).ok(), "The ledger was rewritten");
    assert_eq!(pair.second.executions(), ["plans/pay.md succeeded"]);
    lacks(pair.standby.log(), "had been deleted");
}
