//! `scan`, on files as people write them and on real containers.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::engine::{self, Container};
use crate::support::lab::text;
use crate::support::{Lab, array, has, lacks};

const COMPOSE: &str = indoc! {r#"
    x-hard: &hard
      cap_drop: [ALL]
      user: 1000:1000
      read_only: yes
      security_opt: ["no-new-privileges:true"]
      deploy: {resources: {limits: {memory: 1g, pids: 100}}}
    services:
      sound:
        <<: *hard
        networks: [back]
        volumes: ["./data:/data", "cache:/cache"]
      wild:
        <<: *hard
        privileged: true
        user: root
        pid: host
        volumes:
          - /var/run/docker.sock:/var/run/docker.sock:ro
          - {type: bind, source: ~/.ssh, target: /keys}
        environment:
          - DB_PASSWORD=hunter2
      vague:
        image: app
        network_mode: ${NETWORK:-none}
        volumes: ["${DATA:-/srv}:/data"]
    networks:
      back: {internal: true}
    volumes:
      cache:
"#};

const MANIFESTS: &str = "---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  jobTemplate:
    spec:
      template:
        metadata: {labels: {app: job}}
        spec:
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          volumes: [{name: run, hostPath: {path: /run}}]
          initContainers:
            - name: prepare
              securityContext: {runAsUser: 0, capabilities: {drop: [ALL], add: [NET_ADMIN]}}
              volumeMounts: [{name: run, mountPath: /host}]
              env: [{name: API_TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]
          containers:
            - name: work
              resources: {limits: {memory: 1Gi}}
              securityContext: {capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true, \
allowPrivilegeEscalation: false}
---
# An empty document, as Helm leaves them.
---
kind: NetworkPolicy
metadata: {name: closed}
spec: {podSelector: {matchLabels: {app: job}}, policyTypes: [Egress]}
---
kind: Pod
metadata: {name: bare}
spec: {containers: [{name: app}]}
";

fn scores(report: &Value) -> Vec<String> {
    array(&report["containers"])
        .iter()
        .map(|found| format!("{} {}", text(&found["name"]), found["score"]))
        .collect()
}

#[test]
fn files_are_graded_with_evidence_and_fixes() {
    let lab = Lab::empty();
    lab.write(
        "compose.yaml",
        &format!("\u{feff}{}", COMPOSE.replace('\n', "\r\n")),
    );
    lab.write("my jobs.yaml", MANIFESTS);
    let report = lab.json(&["scan", "compose.yaml", "my jobs.yaml"]);
    let expected = [
        "sound 100",
        "wild 10",
        "vague 15",
        "CronJob/nightly/prepare 40",
        "CronJob/nightly/work 100",
        "Pod/bare/app 25",
    ];
    assert_eq!(scores(&report), expected);
    assert_eq!(report["score"], 10);
    let shown = lab.run(&["scan", "compose.yaml", "my jobs.yaml"]).ok();
    lacks(&shown, "hunter2");
    insta::assert_snapshot!(shown);

    lab.type_in(&["scan", "-", "--min", "25"], MANIFESTS).ok();
    has(
        lab.type_in(&["scan", "-", "--min", "26"], MANIFESTS)
            .refused(),
        "25 is below the minimum of 26",
    );
    let sarif: Value =
        serde_json::from_str(&lab.run(&["scan", "my jobs.yaml", "--sarif"]).ok()).unwrap();
    let first = &sarif["runs"][0]["results"][0];
    let location =
        json!({"artifactLocation": {"uri": "my%20jobs.yaml"}, "region": {"startLine": 15}});
    assert_eq!(first["ruleId"], "capabilities");
    assert_eq!(first["locations"][0]["physicalLocation"], location);
}

#[test]
fn what_could_hide_a_socket_or_drop_the_profile_earns_nothing() {
    let top = "volumes: {theirs: {external: true}}\nsecrets: {s: {file: /var/run/docker.sock}}";
    for line in [
        "security_opt: ['${OPT}']",
        "volumes: ['theirs:/v']",
        "secrets: [s]",
        "volumes: ['~/.docker/run:/v']",
        "volumes: ['../../run:/v']",
    ] {
        let file = formatdoc! {"
            services:
              a:
                {{cap_drop: [ALL], user: '1', read_only: true, network_mode: none, {line}}}
            {top}
        "};
        has(
            Lab::empty().type_in(&["scan", "-"], &file).ok(),
            "Score: 85 of 100",
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_is_an_error_with_its_line_and_never_a_score() {
    for (file, complaint) in [
        ("services:\n  a:\n    image: [x\n", "-:3: "),
        (
            "services:\n  a:\n    cap_drop: ALL\n",
            "-:3: `cap_drop` should be a list",
        ),
        (
            "services:\n  a:\n    privileged: ${ROOT}\n",
            "-:3: `privileged` should be true or false; if it is a template",
        ),
        (
            "services:\n  a:\n    extends: b\n",
            "-:3: `extends` takes settings from elsewhere",
        ),
        (
            "services:\n  a: {privileged: true}\n  a: {}\n",
            "-:3: duplicate",
        ),
        (
            "kind: Service\n---\nkind: Deployment\nspec: {containers: []}\n",
            "-:3: this Deployment has no `containers`",
        ),
        (
            "kind: Pod\nspec:\n  containers: {{ .Values.all }}\n",
            "-:3: ",
        ),
        ("kind: ConfigMap\n", "-:1: this describes no container"),
        ("FROM debian\n", "-:1: "),
        ("", "-:1: "),
    ] {
        let ran = Lab::empty().type_in(&["scan", "-", "--json"], file);
        assert_eq!(ran.stdout, "", "{file}");
        has(ran.refused(), complaint);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_running_container_is_graded_as_its_engine_describes_it() {
    let lab = Lab::empty().on_engine();
    let folder = format!(
        "--volume={}:/run/docker.sock",
        lab.production.join("docker.sock").display()
    );
    let grade = |options: &str| {
        let mut arguments: Vec<&str> = options.split(' ').collect();
        arguments.extend([engine::tools_image(), "sleep", "900"]);
        let container = Container::run(&arguments);
        lab.json(&["scan", &container.0])["containers"][0].take()
    };
    assert_eq!(grade("--network=none")["score"], 55);
    assert_eq!(
        grade("--network=none --user=nobody --cap-drop=all --read-only")["score"],
        100
    );
    let worst = grade(&format!(
        "--network=host --security-opt=seccomp=unconfined --env=API_KEY=made-up {folder}"
    ));
    let rules: Vec<&str> = array(&worst["warnings"])
        .iter()
        .map(|warning| text(&warning["rule"]))
        .collect();
    assert_eq!(worst["score"], 0);
    assert_eq!(
        rules,
        vec![
            "limits",
            "limits",
            "privilege-escalation",
            "secret-in-environment"
        ]
    );
    has(
        lab.run(&["scan", "no-such"]).refused(),
        "neither a file nor a container",
    );
}
