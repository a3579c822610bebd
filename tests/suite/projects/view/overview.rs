//! The console's overview.

use indoc::indoc;
use serde_json::json;

use crate::support::client::Client;
use crate::support::lab::plan_writer;
use crate::support::servers::http;
use crate::support::{Lab, has, lacks, wait_until};

const CONFIG: &str = indoc! {"
    agents: {script: {SCRIPTED}}
    targets: {acme-live: {client: acme}, own: {}}
    clients: {acme: {budget: {month: 50}}}
    alerts: {secret: ALERT_TOKEN}
"};

/// The part of the page that is about one client.
fn card<'a>(page: &'a str, heading: &str) -> &'a str {
    let mut cards = page.split("<section class=\"card");
    cards.find(|card| card.contains(heading)).unwrap()
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_overview_has_what_needs_the_operator_what_runs_and_what_fires_for_each_client() {
    let lab = Lab::with(CONFIG);
    let template = "---\nagent: script\nproject: web\nstatus: draft\n---\n# Look into it\n";
    lab.commit(".agentlab/alerts/web.md", template);
    lab.project("api", "acme", "budget: {month: 20},");
    lab.project("web", "globex", "");
    let gone = lab.project("gone", "globex", "");
    lab.sh(&format!("rm -rf {}", gone.url));
    lab.script("ready", "project: api", "echo done >done.txt");
    lab.script("slow", "project: web", "sleep 600");
    lab.script("stuck", "project: gone", "true");
    lab.type_in(&["secret", "set", "ALERT_TOKEN"], "an-alert-token")
        .ok();
    let daemon = lab.up();
    let operator = Client::new(&lab, &daemon, "operator");
    let alert = |status: &str| {
        let alert = json!({"status": status, "labels": {"alertname": "Down"},
            "startsAt": "2026-01-01T00:00:00Z", "endsAt": "2026-01-01T01:00:00Z"});
        let body = json!({"groupKey": "down", "status": status, "alerts": [alert]});
        let url = format!("{}/hooks/alerts/web", daemon.url());
        let headers = [("authorization", "Bearer an-alert-token")];
        assert_eq!(http("POST", &url, &headers, body.to_string()).status, 202);
    };
    alert("firing");
    wait_until("the overview has it all", || {
        let page = operator.page("/overview");
        let parts = [
            "/review?task=ready",
            "pill running",
            "/tasks/alert-",
            "<strong>gone",
        ];
        parts.iter().all(|part| page.contains(part))
    });

    let page = operator.page("/overview");
    let acme = card(&page, "/?client=acme");
    has(acme, "/review?task=ready");
    has(acme, "$0.00 of $50.00");
    has(acme, "$0.00 of $20.00");
    has(acme, "acme-live");
    lacks(acme, "slow");
    let globex = card(&page, "/?client=globex");
    has(globex, "/tasks/slow");
    has(globex, r#"Alerts firing <span class="count">1</span>"#);
    has(card(&page, "No client"), "target-own");

    alert("resolved");
    wait_until("the alert has resolved", || {
        !operator.page("/overview").contains("Alerts firing <span")
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_failed_plan_counts_once_among_what_needs_the_operator_whoever_wrote_it() {
    let lab = Lab::new();
    lab.plan("rotate", "exit 4");
    lab.approve(&["--trunk"]);
    let daemon = lab.up();
    let operator = Client::new(&lab, &daemon, "operator");
    wait_until("the overview counts it", || {
        let page = operator.page("/overview");
        page.contains("<dt>Needs you</dt><dd>1</dd>")
    });
    let page = operator.page("/overview");
    has(card(&page, "No client"), "Held in production");
    has(card(&page, "No client"), "exit code 4");
    has(
        lab.run(&["status"]).ok(),
        "Production needs you (1)\n  failed     plans/rotate.md",
    );

    lab.approve(&["--trunk", "--skip", "rotate"]);
    wait_until("the overview no longer counts it", || {
        let page = operator.page("/overview");
        page.contains("<dt>Needs you</dt><dd>0</dd>")
    });
    lacks(lab.run(&["status"]).ok(), "needs you");

    lab.script("work", "", &plan_writer("work", "exit 5"));
    lab.wait_for("work", "review");
    lab.approve(&["work"]);
    wait_until("the task's plan has failed", || {
        lab.task("work")["reason_code"] == "plan_failed"
    });
    wait_until("the overview counts it once", || {
        let page = operator.page("/overview");
        page.contains("/tasks/work") && page.contains("<dt>Needs you</dt><dd>1</dd>")
    });
    lacks(operator.page("/overview"), "Held in production");
}
