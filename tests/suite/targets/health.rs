//! `verify` and `drift`.

use std::fs;

use serde_json::json;

use super::{installed, lab_with, reason_on, release, target};
use crate::support::client::Client;
use crate::support::lab::plan;
use crate::support::model::{Model, Reply};
use crate::support::{Lab, array, has, lacks, wait_until};

#[test]
#[ignore = "needs a Docker engine"]
fn verify_is_retried_and_its_failure_rolls_a_plan_back_and_opens_a_task_with_the_log() {
    let verify = "echo >>/srv/tries; test $(wc -l </srv/tries) -gt 1 && ! cat /srv/bad";
    let lab = lab_with(&format!(
        "  production: {{MOUNTS, diagnose: script, verify: {{run: '{verify}', every: 1s, timeout: 6s}}}}"
    ));
    lab.plan("good", "true");
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(installed(&lab, "tries"), "\n\n");

    let rollback = "\n## Rollback\n\n```sh\nrm /srv/bad\n```\n";
    lab.commit(
        "plans/bad.md",
        &(plan("echo 'disk is full' >/srv/bad") + rollback),
    );
    lab.approve(&["--trunk"]);
    lab.up_once();
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["plans/good.md succeeded", "plans/bad.md failed"]
    );
    assert!(!lab.production.join("bad").exists());
    assert_eq!(target(&lab, "production")["health"], "healthy");
    assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), 1);
    has(lab.sh("cat tasks/diagnose-production*"), "disk is full");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_command_that_hangs_or_floods_is_stopped_and_is_no_pass() {
    let lab = lab_with(
        "  hangs: {ON_CHANGE, MOUNTS, verify: {run: sleep 600, timeout: 1s}}
  floods: {ON_CHANGE, MOUNTS, verify: 'yes || true'}
  slow: {drift: {run: sleep 600, timeout: 1s}}
  loud: {drift: 'yes || true'}
  missing: {drift: no-such-program}",
    );
    release(&lab, "one");
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["on_change:hangs failed", "on_change:floods failed"]
    );
    for name in ["hangs", "floods"] {
        assert_eq!(target(&lab, name)["health"], "unhealthy");
    }
    for name in ["slow", "loud", "missing"] {
        assert_eq!(target(&lab, name)["drift"], "unknown");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn drift_and_ill_health_are_found_on_schedule_told_once_and_never_corrected() {
    let hook = Model::start(|_| Reply::json(200, &json!({})));
    let compare = "touch /srv/written || true; diff app/version /srv/staging";
    let lab = lab_with(&format!(
        "  staging:
    MOUNTS
    ON_CHANGE
    verify: {{run: '! grep broken /srv/staging', timeout: 8s, every: 20s, schedule: '* * * * *'}}
    drift: {{run: '{compare}', schedule: '* * * * *', diagnose: script}}
  production: {{MOUNTS, after: staging}}
channels: {{hook: {{kind: webhook, url: '{}', secret: HOOK}}}}",
        hook.url
    ));
    let lab = lab.with_secrets(&[("HOOK", "a-made-up-value-123")]);
    release(&lab, "one");
    lab.up_once();
    // What it lacks of a later approval is no drift.
    lab.commit("app/version", "two");
    lab.approve(&["--trunk", "--skip", "staging"]);
    assert_eq!(target(&lab, "staging")["drift"], "none");

    fs::write(lab.production.join("staging"), "broken by hand").unwrap();
    let daemon = lab.up();
    wait_until("both are found", || {
        let staging = target(&lab, "staging");
        staging["drift"] == "drifted" && staging["health"] == "unhealthy"
    });
    let difference = target(&lab, "staging")["drift_output"].to_string();
    has(&difference, "< one");
    has(&difference, "> broken by hand");
    let client = Client::new(&lab, &daemon, "viewer");
    wait_until("the console shows it", || {
        client.page("/production").contains("drifted")
    });
    let metrics = client.page("/metrics");
    has(&metrics, "agentlab_target_drifted{target=\"staging\"} 1");
    has(&metrics, "agentlab_target_behind{target=\"staging\"} 1");
    daemon.interrupt();
    daemon.wait();

    lab.up_once();
    lab.commit("app/version", "one");
    lab.plan("next", "echo ran >>/srv/log");
    lab.approve(&["--trunk", "--skip", "staging"]);
    lab.up_once();
    assert_eq!(reason_on(&lab, "production"), "held_by_stage");
    lacks(lab.effects(), "ran");
    assert_eq!(installed(&lab, "staging"), "broken by hand");
    assert!(!lab.production.join("written").exists());
    for news in ["staging has drifted", "staging is unhealthy"] {
        let messages = hook.received().into_iter();
        assert_eq!(
            messages.filter(|sent| sent.text().contains(news)).count(),
            1,
            "{news}"
        );
    }
    has(lab.sh("cat tasks/diagnose-staging*"), "broken by hand");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_secret_that_a_command_prints_is_stored_nowhere() {
    let config = "agents: {script: {SCRIPTED}}
targets: {production: {secrets: [TOKEN], drift: 'echo is $TOKEN; exit 1'}}";
    let lab = Lab::with(config).with_secrets(&[("TOKEN", "a-made-up-value-123")]);
    lab.up_once();
    has(
        target(&lab, "production")["drift_output"].to_string(),
        "is ",
    );
    lacks(lab.everything_stored(), "a-made-up-value-123");
}
