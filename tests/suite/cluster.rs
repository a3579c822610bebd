//! Workspaces and plans as pods, on a real cluster whose network plugin enforces no policy.

mod bad_input;
mod chart;
mod commands;
mod losses;
mod soak;

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::containment::assert_contained;
use crate::support::cluster::{Namespace, REGISTRY};
use crate::support::lab::{plan_writer, text};
use crate::support::postgres::{self, compose_lab};
use crate::support::wire::{self, KEYS};
use crate::support::{array, has, lacks, wait_until};
use crate::vendors;

const SCRIPT_AND_PRODUCTION: &str = "agents: {script: {SCRIPTED}}\nPRODUCTION";

#[test]
#[ignore = "needs a cluster"]
fn claude_code_does_the_main_job_from_a_commit_to_a_signed_plan() {
    let write_plan = plan_writer("work", "cat disk.yml >>/srv/log");
    let model = wire::scripted(&["echo 'alert: DiskFull' >disk.yml", &write_plan], "Ready.");
    let namespace = Namespace::new();
    let lab = vendors::lab(&model);
    namespace.admit(&lab);
    let engine = format!("engine: '{}'", namespace.engine());
    lab.reconfigure("\nagents:", &format!("\n{}agents:", namespace.settings()));
    lab.reconfigure("  claude:\n", &format!("  claude:\n    {engine}\n"));
    lab.reconfigure("  production:\n", &format!("  production:\n    {engine}\n"));
    // A node's first pull of this image may take longer than a test waits for the daemon.
    lab.run(&["attach", "claude", "--", "true"]).ok();
    namespace.delete_pods("workspace");
    lab.run(&["task", "Work", "--agent", "claude"]).ok();
    has(lab.up_once(), "pushing");
    lab.expect("work", "review");
    assert_eq!(lab.effects(), "");

    lab.approve(&["work"]);
    lab.up_once();
    lab.expect("work", "done");
    assert_eq!(lab.effects(), "alert: DiskFull\n");
    let events = namespace.kubectl(&["get", "events"]).ok();
    has(&events, "-claude");
    has(&events, "-run-");
    assert_eq!(
        namespace.kubectl(&["get", "pods", "--output=name"]).ok(),
        ""
    );
    lacks(lab.everything_stored(), KEYS[0].1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_is_contained_has_the_configs_settings_and_comes_and_goes_with_the_queue() {
    let model = wire::scripted(&[], "Done.");
    let namespace = Namespace::new();
    let agents = "agents: {script: {SCRIPTED, provider: anthropic, parallel: 3}}";
    let lab = namespace
        .lab(&(model.providers() + agents))
        .with_secrets(&KEYS);
    let settings = "kubernetes: {idle: 2s, node_selector: {kubernetes.io/os: linux}, pull_secrets: puller, \
                    tolerations: [{key: spot, operator: Exists}], ";
    lab.reconfigure("kubernetes: {", settings);
    assert_eq!(assert_contained(&lab, "script"), json!([]));

    let pod = namespace.pods("workspace").remove(0);
    let spec = &pod["spec"];
    let processor = lab.sh("docker version --format {{.Server.Arch}}");
    assert_eq!(
        spec["nodeSelector"],
        json!({"kubernetes.io/os": "linux", "kubernetes.io/arch": processor})
    );
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "puller"}]));
    assert_eq!(spec["tolerations"][0]["key"], "spot");
    let main = &spec["containers"][1];
    assert_eq!(main["resources"]["limits"]["memory"], "4294967296");
    assert_eq!(main["resources"]["requests"]["memory"], "16777216");
    has(text(&main["image"]), &format!("{REGISTRY}@sha256:"));

    let _daemon = lab.up();
    wait_until("the pod that was left is gone", || {
        namespace.pods("workspace").is_empty()
    });
    let script = "ls /sys/class/net >seen; test ! -e /var/run/secrets; test ! -w /workspace
        until agentlab notes | grep -q go; do sleep 0.2; done";
    for id in ["a", "b", "c"] {
        lab.script(id, "", &format!("set -e; {script}"));
    }
    for id in ["a", "b", "c"] {
        lab.wait_for(id, "running");
    }
    assert_eq!(namespace.pods("workspace").len(), 3);
    for id in ["a", "b", "c"] {
        lab.run(&["say", id, "go"]).ok();
        lab.wait_for(id, "review");
        lacks(lab.on_branch(id, "seen"), "eth0");
    }
    wait_until("no pod is left", || namespace.pods("workspace").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_targets_secret_is_in_no_object_or_log_and_only_a_plan_with_a_network_has_one() {
    const SECRET: &str = "made-up-deploy-token";
    let namespace = Namespace::new();
    let config = "agents: {script: {SCRIPTED}}
targets: {production: {MOUNTS, ENGINE, secrets: [TOKEN], env: {PRICE: '$(HOME)'}}}";
    let lab = namespace.lab(config).with_secrets(&[("TOKEN", SECRET)]);
    let code = indoc! {r#"
        echo "token $TOKEN"; echo "$TOKEN $PRICE" $(ls /sys/class/net | grep eth) >>/srv/log
        until [ -e /srv/go ]; do sleep 0.1; done
    "#};
    lab.plan("first", code);
    lab.approve(&["--trunk"]);
    let _daemon = lab.up();
    lab.wait_for_log("plans/first.md", "token [redacted");
    let pod = namespace.pods("execution").remove(0);
    let everything = namespace.kubectl(&["get", "pods,secrets,configmaps,events", "--output=yaml"]);
    lacks(everything.ok(), SECRET);
    let log = namespace
        .kubectl(&["logs", text(&pod["metadata"]["name"]), "--container=main"])
        .ok();
    has(&log, "token [redacted");
    lacks(&log, SECRET);
    lab.sh("touch ../production/go");

    lab.plan("second", code);
    lab.reconfigure("secrets: [TOKEN]", "secrets: [TOKEN], network: pod");
    lab.wait_for_log("plans/second.md", "succeeded");
    assert_eq!(
        lab.effects(),
        format!("{SECRET} $(HOME)\n{SECRET} $(HOME) eth0\n")
    );
}

#[test]
#[ignore = "needs a cluster"]
fn postgresql_runs_beside_the_workspace_and_is_fresh_for_each_task_and_its_checks() {
    let namespace = Namespace::new();
    let image = postgres::image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}, environment: [PGHOST=db, PGUSER=postgres, PGPASSWORD=made-up]}}
          db:
            image: {image}
            environment: [POSTGRES_PASSWORD=made-up]
            volumes: ['data:/var/lib/postgresql/data', './sql:/docker-entrypoint-initdb.d:ro']
            healthcheck: {{test: pg_isready -U postgres}}
          other: {{image: {image}, user: postgres, entrypoint: [sh, -c, 'test $$(whoami) = postgres']}}
    "};
    let schema = "create table notes as select 'seeded' as note;";
    let config = formatdoc! {r#"
        workspace: {{engine: '{engine}'}}
        agents: {{script: {{SCRIPTED}}}}
        checks: {{fresh: 'test "$(psql -Atc "table notes")" = seeded'}}
        {settings}"#,
        engine = namespace.engine(),
        settings = namespace.settings(),
    };
    let lab = compose_lab(
        &[("compose.yaml", &compose), ("sql/schema.sql", schema)],
        &config,
    );
    namespace.admit(&lab);
    let script =
        r#"psql -qc "insert into notes values ('$AGENTLAB_TASK')"; psql -Atc 'table notes' >notes"#;
    lab.script("first", "", script);
    lab.script("second", "", script);
    let log = lab.up_once();
    for id in ["first", "second"] {
        assert_eq!(lab.on_branch(id, "notes"), format!("seeded\n{id}"));
        has(lab.run(&["logs", id]).ok(), "check fresh passed");
    }
    assert_eq!(
        log.matches("is ready").count(),
        2,
        "each has a new pod: {log}"
    );
    assert_eq!(array(&lab.json(&["show", "second"])["history"]).len(), 1);
}
