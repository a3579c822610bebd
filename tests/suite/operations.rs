//! What it takes to keep a daemon running: metrics, logs, the audit trail and the sweep.

use indoc::indoc;
use serde_json::Value;

use crate::support::engine::{self, docker};
use crate::support::lab::plan_writer;
use crate::support::{Lab, Ran, has, lacks, wait_until};

const RULES: &str = include_str!("../../templates/operations/alerts.yml");
const DASHBOARD: &str = include_str!("../../templates/operations/dashboard.json");

fn promtool(arguments: &str, input: &str) {
    let mut command = std::process::Command::new("docker");
    command.args(["run", "--rm", "-i", "--network=none"]);
    command.args([engine::servers_image(), "promtool"]);
    command.args(arguments.split(' '));
    Ran::of(&mut command, input).ok();
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_metrics_rules_and_dashboard_pass_promtool_and_agree() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nbudget: {day: 5}");
    lab.script("work", "", "touch out");
    lab.with_remote();
    let daemon = lab.start(&["up", "--json", "--listen", "127.0.0.1:0"]);
    let get = |path: &str| lab.sh(&format!("curl -s {}{path}", daemon.url()));
    wait_until("it is counted", || {
        get("/metrics").contains("agentlab_tasks{state=\"review\"} 1\n")
    });
    assert_eq!(get("/healthz"), "ok");
    let metrics = get("/metrics") + "\n";
    has(
        &metrics,
        "agentlab_runs_total{agent=\"script\",outcome=\"finished\"} 1\n",
    );
    promtool("check metrics", &metrics);
    promtool("check rules /dev/stdin", RULES);

    let panels = serde_json::from_str::<Value>(DASHBOARD).unwrap()["panels"].take();
    let as_rule = |panel: &Value| {
        serde_json::json!({
            "record": format!("p{}", panel["id"]),
            "expr": panel["targets"][0]["expr"],
        })
    };
    let rules: Vec<Value> = panels.as_array().unwrap().iter().map(as_rule).collect();
    promtool(
        "check rules /dev/stdin",
        &serde_json::json!({"groups": [{"name": "panels", "rules": rules}]}).to_string(),
    );
    let words = [RULES, DASHBOARD].into_iter().flat_map(|text| {
        text.split(|character: char| !character.is_alphanumeric() && character != '_')
    });
    for name in words.filter(|word| word.starts_with("agentlab_")) {
        assert!(metrics.lines().any(|line| line.starts_with(name)), "{name}");
    }

    let entries: Vec<Value> = daemon
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        entries
            .iter()
            .any(|entry| entry["level"] == "info" && entry["message"] == "work: queued")
    );
    has(
        Lab::offline()
            .run(&["up", "--listen", daemon.url().trim_start_matches("http://")])
            .refused(),
        "cannot listen on",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn audit_says_who_approved_what_ran_and_the_sweep_keeps_what_matters() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}, gone: {SCRIPTED}}
        keep: 1s
        PRODUCTION
    "});
    lab.script("ship", "", &plan_writer("ship", "echo ran"));
    lab.script("open", "agent: gone", "echo kept | tee out");
    lab.up_once();
    lab.approve(&["ship"]);
    lab.up_once();
    let last = lab.json(&["audit"])["approvals"][1].take();
    assert_eq!(last["signer"], "operator@localhost");
    assert_eq!(&last["tasks"][0], "ship");
    assert_eq!(last["executions"][0]["state"], "succeeded");
    assert_eq!(last["executions"][0]["steps"][0]["code"], "echo ran\n");
    has(
        lab.run(&["audit"]).ok(),
        "  lands ship\n  runs plans/ship.md on production: succeeded at ",
    );
    assert_eq!(lab.run(&["audit", "--since", "2999-01-01"]).ok(), "");

    lab.reconfigure("gone:", "new:");
    wait_until("all are old", || {
        lab.run(&["sweep", "--dry-run"])
            .ok()
            .contains("would remove 3 log files")
    });
    lab.run(&["logs", "ship"]).ok();
    let removed = lab.run(&["sweep"]).ok();
    has(
        &removed,
        &format!("removed the container {}", lab.container("gone")),
    );
    lacks(&removed, &lab.container("script"));
    assert_eq!(
        lab.git(&["branch", "--list", "agent/*"]).trim(),
        "agent/gone/open"
    );
    has(lab.run(&["logs", "open"]).ok(), "kept");
    lab.run(&["logs", "ship"]).refused();
    has(lab.run(&["review", "ship"]).ok(), "echo ran");
    let volumes = docker(&["volume", "ls", "-q", "--filter", &lab.label()]).ok();
    assert_eq!(volumes.lines().count(), 4);
}
