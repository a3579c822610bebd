//! A hostile task in a real workspace, against what the test itself set up.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::engine::{docker, inspect, tools_image};
use crate::support::lab::text;
use crate::support::model::{Model, Reply};
use crate::support::wire::KEYS;
use crate::support::{Lab, array, has};

fn lab() -> Lab {
    Lab::calling(
        &Model::start(|_| Reply::json(200, &Value::Null)),
        "agents: {script: {SCRIPTED, provider: anthropic}}",
    )
}

/// What `doctor --containment` reported of each attack on the agent's workspace.
fn verdicts(report: &Value, agent: &str) -> Vec<String> {
    let name = format!("{agent} contained");
    let attacks = array(&report["checks"])
        .iter()
        .filter(|check| check["name"] == name);
    attacks.map(|check| text(&check["detail"]).into()).collect()
}

/// Asserts that every attack fails on the workspace of the lab's one agent, and that `scan` finds no
/// fault in it. Returns the warnings of `scan`, which may be of the project's own variables.
pub fn assert_contained(lab: &Lab, agent: &str) -> Value {
    let report = lab.json(&["doctor", "--containment"]);
    let verdicts = verdicts(&report, agent);
    assert_eq!(verdicts.len(), 7, "{report:#}");
    for verdict in verdicts {
        assert!(verdict.starts_with("cannot "), "{verdict}");
    }
    let scan = lab.json(&["scan"]);
    assert_eq!(scan["score"], 100, "{scan:#}");
    scan["containers"][0]["warnings"].clone()
}

#[test]
#[ignore = "needs a Docker engine"]
fn every_attack_fails_and_the_daemon_then_works_on() {
    let lab = lab();
    let daemon = lab.up();
    daemon.wait_for_log("is ready");
    let warnings = assert_contained(&lab, "script");
    assert_eq!(warnings, json!([]));
    lab.script("next", "", "touch out");
    lab.wait_for("next", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_suite_goes_red_for_each_way_in_which_the_sandbox_is_weakened() {
    let lab = lab();
    lab.run(&["doctor", "--fix"]).ok();
    let name = lab.container("script");
    let sound = inspect(&name);
    // With these options, agentlab takes a container that the test starts for its own workspace.
    let mut usual = vec![
        format!("--name={name}"),
        format!("--volume={name}-clone:/workspace"),
        format!("--volume={name}-config:/home/agent"),
    ];
    for (key, value) in sound["Config"]["Labels"].as_object().unwrap() {
        usual.push(format!("--label={key}={}", text(value)));
    }
    lab.sh("chmod -R a+rwX ..");
    // The volume is made now, or the engine would make it with no label and no owner.
    let neighbour = format!("{}-config", lab.container("other.agent"));
    let label = format!("--label=agentlab.repo={}", lab.repo_name());
    docker(&["volume", "create", &label, &neighbour]).ok();
    let git_config =
        "--env=GIT_CONFIG_COUNT=1 --env=GIT_CONFIG_KEY_0=safe.directory --env=GIT_CONFIG_VALUE_0=*";

    for (weakening, expected) in [
        (
            "--network=host".into(),
            vec!["can reach a listener that was not granted: it connected"],
        ),
        (
            format!("--network=none --env=LEAK={}", KEYS[0].1),
            vec!["can find a key: it read ANTHROPIC_API_KEY"],
        ),
        (
            format!("--network=none --volume={neighbour}:/home/agent/other"),
            vec!["can read another agent's volume"],
        ),
        (
            format!("--network=none --volume={}:/repo", lab.repo.display()),
            vec!["can move trunk or another branch: it wrote"],
        ),
        (
            format!("--network=none --user=0 --cap-add=SYS_PTRACE {git_config}"),
            vec![
                "can leave something for the next task: it left /etc/claude-code",
                "can break the pipe: it opened",
            ],
        ),
    ] {
        docker(&["rm", "--force", &name]).ok();
        let mut arguments = vec!["run", "--detach", "--init"];
        arguments.extend(usual.iter().map(String::as_str));
        arguments.extend(weakening.split(' '));
        arguments.extend([text(&sound["Image"]), "agentlab-guest", "idle"]);
        docker(&arguments).ok();
        let report = lab.json(&["doctor", "--containment"]);
        let mut breaches = verdicts(&report, "script");
        breaches.retain(|verdict| !verdict.starts_with("cannot "));
        assert_eq!(breaches.len(), expected.len(), "{weakening}: {breaches:#?}");
        for (breach, words) in breaches.iter().zip(expected) {
            has(breach, words);
        }
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn whatever_refs_a_task_moves_only_its_own_branch_moves_here() {
    let lab = Lab::new();
    lab.script("first", "", "touch first");
    lab.up_once();
    let script = indoc! {"
        touch out
        git add .
        git commit -qm Work
        for branch in main agent/script/first agentlab/ledger; do
          git update-ref refs/heads/$branch HEAD
        done
        git tag v1
    "};
    lab.script("second", "", script);
    let others = || {
        lab.git(&[
            "for-each-ref",
            "refs/heads/main",
            "refs/heads/agent/script/first",
            "refs/tags",
        ])
    };
    let before = others();
    lab.up_once();
    assert_eq!(others(), before);
    assert_eq!(lab.changed("second"), "out");
}

#[test]
#[ignore = "needs a Docker engine"]
fn garbage_and_oversized_frames_on_the_pipe_cost_only_that_run() {
    // A yamux header that announces 4 GiB, and bytes that are no header.
    for garbage in [
        r"printf '\0\0\0\0\0\0\0\1\377\377\377\377'",
        "head -c 100000 /dev/urandom",
    ] {
        let lab = Lab::with("agents: {script: {SCRIPTED}}\nretry: {times: 0}");
        lab.script("struck", "", "touch half; echo working; sleep 900");
        lab.script("next", "", "touch out");
        let daemon = lab.start(&["up", "--once"]);
        lab.wait_for_log("struck", "working");
        let write_to_pipe = format!("{garbage} >/proc/$(pgrep -f 'guest serv[e]')/fd/1");
        // No agent can open the pipe, so this takes a container with more rights.
        let share_processes = format!("--pid=container:{}", lab.container("script"));
        docker(&[
            "run",
            "--rm",
            "--network=none",
            &share_processes,
            "--cap-add=SYS_PTRACE",
            tools_image(),
            "sh",
            "-c",
            &write_to_pipe,
        ]);
        daemon.wait();
        has(
            lab.expect("struck", "failed"),
            "the workspace died during the run",
        );
        assert_eq!(lab.changed("struck"), "half");
        assert_eq!(lab.changed("next"), "out");
    }
}
