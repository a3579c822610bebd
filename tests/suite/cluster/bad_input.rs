//! Each thing that a cluster may refuse holds only its own work, with the cluster's reason.

use indoc::{formatdoc, indoc};
use serde_json::Value;

use crate::support::cluster::Namespace;
use crate::support::lab::text;
use crate::support::{Lab, has, wait_until};

const AGENTS: &str = "agents: {pod: {SCRIPTED, ENGINE}, script: {SCRIPTED}}";

/// A lab with the agent `pod` on the cluster, and `script` on this machine's engine.
fn lab_with(namespace: &Namespace, from: &str, to: &str) -> Lab {
    let lab = namespace.lab(AGENTS);
    let config = lab.read(".agentlab/config.yaml");
    let engine = format!(", engine: '{}'}}", namespace.engine());
    lab.write(".agentlab/config.yaml", &config.replacen(&engine, "}", 1));
    lab.reconfigure(from, to);
    lab.script("held", "agent: pod", "touch out");
    lab.script("free", "agent: script", "touch out");
    lab
}

#[track_caller]
fn wait_for_reason(lab: &Lab, words: &[&str]) {
    // A retry clears the reason for a while, so one reading is checked.
    let mut task = Value::Null;
    wait_until(words[0], || {
        task = lab.task("held");
        task["reason"].to_string().contains(words[0])
    });
    assert_eq!(task["state"], "waiting");
    for part in words {
        has(text(&task["reason"]), part);
    }
    lab.wait_for("free", "review");
    assert!(lab.history("held").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_wrong_context_missing_rights_a_strict_namespace_and_a_full_quota_are_each_named() {
    let namespace = Namespace::new();
    let lab = lab_with(&namespace, "kubernetes://test/", "kubernetes://tset/");
    let _daemon = lab.up();
    wait_for_reason(&lab, &["has no context `tset`, only: test"]);

    lab.reconfigure(&format!("tset/{}", namespace.name), "test/default");
    wait_for_reason(&lab, &["is forbidden", "agentlab doctor"]);
    has(lab.run(&["doctor"]).stdout, "may not create pods/exec");

    let label = |value: &str| {
        let label = format!("pod-security.kubernetes.io/enforce={value}");
        namespace
            .kubectl(&["label", "--overwrite", "namespace", &namespace.name, &label])
            .ok()
    };
    label("baseline");
    lab.reconfigure("test/default", &format!("test/{}", namespace.name));
    wait_for_reason(
        &lab,
        &["violates PodSecurity", "NET_ADMIN", "enforce=privileged"],
    );

    namespace
        .kubectl(&["create", "quota", "full", "--hard=pods=0"])
        .ok();
    label("privileged");
    lab.run(&["resume"]).ok();
    wait_for_reason(
        &lab,
        &["exceeded quota: full", "raise the namespace's quota"],
    );

    namespace.apply(indoc! {"
        apiVersion: v1
        kind: LimitRange
        metadata: {name: floor}
        spec: {limits: [{type: Container, min: {cpu: 50m}}]}
    "});
    namespace.kubectl(&["delete", "quota", "full"]).ok();
    lab.run(&["resume"]).ok();
    wait_for_reason(&lab, &["minimum cpu usage per Container", "LimitRange"]);

    namespace.kubectl(&["delete", "limitrange", "floor"]).ok();
    lab.run(&["resume"]).ok();
    lab.wait_for("held", "review");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_with_no_node_and_a_claim_with_no_volume_are_each_named() {
    let namespace = Namespace::new();
    let lab = lab_with(&namespace, "storage_class: ", "storage_class: no-");
    let _daemon = lab.up();
    wait_for_reason(
        &lab,
        &["has no volume", "not found", "kubernetes.storage_class"],
    );

    lab.reconfigure(
        "storage_class: no-",
        "node_selector: {pool: none}, storage_class: ",
    );
    wait_for_reason(
        &lab,
        &["didn't match Pod's node affinity/selector", "node_selector"],
    );
    lab.reconfigure("node_selector: {pool: none}, ", "");
    lab.wait_for("held", "review");
}

#[test]
#[ignore = "needs a cluster"]
fn an_image_that_cannot_be_pushed_or_pulled_is_named() {
    let namespace = Namespace::new();
    // Only this machine's own network has this registry, so the node cannot pull from it.
    let port = crate::support::servers::free_port();
    let lab = lab_with(&namespace, "localhost:15000", &format!("localhost:{port}"));
    let _daemon = lab.up();
    wait_for_reason(&lab, &["cannot be pushed", "docker login"]);

    let listen = format!("TCP-LISTEN:{port},bind=127.0.0.1,fork");
    let mut relay = lab
        .command("socat")
        .args([&listen, "TCP:127.0.0.1:15000"])
        .spawn()
        .unwrap();
    lab.run(&["resume"]).ok();
    let outcome = std::panic::catch_unwind(|| {
        wait_for_reason(
            &lab,
            &["the image cannot be pulled", "kubernetes.pull_secrets"],
        );
    });
    relay.kill().unwrap();
    relay.wait().unwrap();
    outcome.unwrap();
}

#[test]
#[ignore = "needs a cluster"]
fn a_push_that_fails_once_is_made_again() {
    let namespace = Namespace::new();
    let port = crate::support::servers::free_port();
    let lab = lab_with(&namespace, "localhost:15000", &format!("localhost:{port}"));
    let relay = "grep -qs 'trying again' ../daemon.log && exec socat - TCP:127.0.0.1:15000";
    std::fs::write(lab.beside("relay.sh"), relay).unwrap();
    let listen = format!("TCP-LISTEN:{port},bind=127.0.0.1,fork");
    let _relay = lab.in_background(lab.command("socat").args([&listen, "EXEC:sh ../relay.sh"]));

    let log = lab.sh("agentlab up --once 2>../daemon.log; cat ../daemon.log");
    has(log, "trying again, as the image cannot be pushed");
    // The node cannot reach that port, so this is as far as it can get.
    has(lab.expect("held", "waiting"), "the image cannot be pulled");
}

#[test]
#[ignore = "needs a cluster"]
fn no_agent_starts_in_a_pod_that_keeps_its_network() {
    let namespace = Namespace::new();
    let lab = lab_with(&namespace, "kubernetes: {", "kubernetes: {idle: 1h, ");
    lab.run(&["doctor", "--fix"]).ok();
    // This is the same pod, as a cluster that skips the removal would run it.
    let mut pod = namespace.pods("workspace").remove(0);
    namespace.delete_pods("workspace");
    pod["spec"]["containers"][0]["command"] =
        serde_json::json!(["/usr/local/bin/agentlab-guest", "--version"]);
    pod["metadata"]["resourceVersion"].take();
    pod["metadata"]["uid"].take();
    namespace.apply(&pod.to_string());

    let _daemon = lab.up();
    wait_for_reason(
        &lab,
        &["network cannot be removed", "it has the interface eth0"],
    );
    has(
        lab.run(&["attach", "pod", "--", "true"]).refused(),
        "it has the interface eth0",
    );
    assert!(lab.json(&["scan"])["score"].as_u64() < Some(100));
}

#[test]
#[ignore = "needs a cluster"]
fn credentials_that_are_renewed_are_used_without_a_restart() {
    let namespace = Namespace::new();
    let lab = namespace.lab("agents: {script: {SCRIPTED}}");
    lab.reconfigure("kubernetes: {", "kubernetes: {idle: 1s, ");
    let _daemon = lab.up();
    lab.script("free", "", "touch out");
    lab.wait_for("free", "review");
    wait_until("no pod is left", || namespace.pods("workspace").is_empty());

    // A token ends with the account that it was made for.
    for verb in ["delete", "create"] {
        namespace.kubectl(&[verb, "serviceaccount", "daemon"]).ok();
    }
    wait_until("the token is refused", || {
        lab.run(&["doctor"])
            .stdout
            .contains("renew the credentials")
    });
    lab.script("held", "", "touch out");
    wait_for_reason(&lab, &["renew the credentials"]);
    namespace.admit(&lab);
    lab.run(&["resume"]).ok();
    lab.wait_for("held", "review");
}

#[test]
#[ignore = "needs a cluster"]
fn a_plans_pod_waits_for_the_node_that_an_autoscaler_has_promised() {
    let namespace = Namespace::new();
    let lab = namespace.lab(super::SCRIPT_AND_PRODUCTION);
    let label = &namespace.name;
    let selector = format!("kubernetes: {{node_selector: {{{label}: new}}, ");
    lab.reconfigure("kubernetes: {", &selector);
    lab.plan("pay", "echo paid >>/srv/log");
    lab.approve(&["--trunk"]);
    let _daemon = lab.up();
    wait_until("it has a pod", || !namespace.pods("execution").is_empty());
    let uid = || namespace.pods("execution")[0]["metadata"]["uid"].clone();
    let first_uid = uid();
    namespace.apply(&formatdoc! {"
        apiVersion: v1
        kind: Event
        metadata: {{name: promise}}
        reason: TriggeredScaleUp
        involvedObject: {{kind: Pod, namespace: {label}, uid: {first_uid}}}
    "});

    // Without the promise, the pod is removed after 30 seconds.
    std::thread::sleep(std::time::Duration::from_secs(40));
    assert_eq!(uid(), first_uid);
    namespace
        .kubectl(&["label", "nodes", "--all", &format!("{label}=new")])
        .ok();
    lab.wait_for_log("plans/pay.md", "succeeded");
    assert_eq!(lab.effects(), "paid\n");
}
