//! The commands that a person runs against a cluster's pods.

use super::SCRIPT_AND_PRODUCTION;
use crate::support::cluster::Namespace;
use crate::support::{Lab, Ran, has, wait_until};

fn attach(lab: &Lab, script: &str) -> Ran {
    lab.run(&["attach", "script", "--", "sh", "-c", script])
}

#[test]
#[ignore = "needs a cluster"]
fn attach_doctor_sweep_and_down_work_on_pods() {
    let namespace = Namespace::new();
    let lab = namespace.lab("agents: {script: {SCRIPTED}, spare: {SCRIPTED}}");
    has(lab.run(&["doctor", "--fix"]).ok(), "Kubernetes v1.");
    assert_eq!(
        attach(&lab, "pwd; echo kept >~/file").ok(),
        "/workspace/repo"
    );
    assert_eq!(attach(&lab, "exit 7").code, Some(7));
    let mut terminal = lab.on_terminal("agentlab attach script");
    terminal.enter("test -t 0 && echo $((6 * 7)); exit");
    has(terminal.wait(), "42");

    lab.reconfigure(", spare: {", "}\n# {");
    has(lab.run(&["sweep"]).ok(), "-spare");
    assert_eq!(namespace.pods("workspace").len(), 1);
    lab.run(&["down"]).ok();
    assert_eq!(namespace.pods("workspace").len(), 0);
    assert_eq!(attach(&lab, "cat ~/file").ok(), "kept");
    lab.run(&["down", "--volumes"]).ok();
    assert_eq!(
        namespace
            .kubectl(&["get", "pods,pvc", "--output=name"])
            .ok(),
        ""
    );
}

#[test]
#[ignore = "needs a cluster"]
fn an_onlooker_changes_nothing_and_a_laptop_leaves_the_daemons_pods_alone() {
    let namespace = Namespace::new();
    let lab = namespace.lab(SCRIPT_AND_PRODUCTION);
    lab.script("work", "", "echo begun | tee draft; sleep 600");
    let hub = lab.with_remote();
    let _daemon = lab.up();
    lab.wait_for_log("work", "begun");
    has(lab.run(&["review", "work", "--so-far"]).ok(), "+begun");
    has(attach(&lab, "git status --short").ok(), "draft");
    has(attach(&lab, "rm draft").stderr, "Read-only");

    wait_until("the ledger is pushed", || {
        lab.sh("git ls-remote origin").contains("ledger")
    });
    let laptop = lab.laptop(&hub).on_engine();
    namespace.admit(&laptop);
    for command in [
        &["down"][..],
        &["sweep"],
        &["attach", "script", "--", "true"],
    ] {
        has(laptop.run(command).refused(), "belong to the daemon on");
    }
    lab.expect("work", "running");
}

#[test]
#[ignore = "needs a cluster"]
fn the_pod_of_an_app_that_a_laptop_has_open_is_not_swept_by_the_daemons_machine() {
    let namespace = Namespace::new();
    let lab = namespace.lab(SCRIPT_AND_PRODUCTION);
    lab.script("work", "", "touch app");
    let hub = lab.with_remote();
    lab.up_once();
    let laptop = lab.laptop(&hub).on_engine();
    namespace.admit(&laptop);
    let app = laptop.start(&[
        "open",
        "work",
        "--port=8000",
        "--",
        "echo serving; sleep 600",
    ]);
    app.wait_for_log("serving");

    lab.run(&["sweep"]).ok();
    assert_eq!(namespace.pods("workspace").len(), 1);
    app.interrupt();
    app.wait_for_any_exit();
    assert_eq!(namespace.pods("workspace").len(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn exec_runs_in_a_pod_that_goes_even_if_the_command_is_killed() {
    let namespace = Namespace::new();
    let lab = namespace.lab(SCRIPT_AND_PRODUCTION);
    let script = "cat; head -c 1 AGENTS.md; ls /sys/class/net | grep eth; echo oh >&2; exit 3";
    let ran = lab.type_in(
        &["exec", "--files", "HEAD", "--", "sh", "-c", script],
        "typed ",
    );
    assert_eq!(ran.stdout, "typed #");
    has(&ran.stderr, "oh");
    assert_eq!(ran.code, Some(3));
    assert_eq!(namespace.pods("execution").len(), 0);

    let killed = lab.start(&["exec", "--", "sh", "-c", "echo begun; sleep 600"]);
    killed.wait_for_log("begun");
    drop(killed);
    wait_until("the sweep removes it", || {
        lab.run(&["sweep"]).ok().contains(".exec-")
    });
    assert_eq!(namespace.pods("execution").len(), 0);
}
