//! Each project's dev container, and how long its workspace runs.

use crate::support::engine::{docker, tools_image};
use crate::support::{Lab, has, lacks, wait_until};

fn dev_container(value: &str) -> String {
    let image = tools_image();
    format!(r#"{{"image": "{image}", "containerEnv": {{"FLAVOUR": "{value}"}}}}"#)
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_projects_dev_container_is_the_version_that_an_approval_last_named() {
    let lab = Lab::new();
    let api = lab.empty_client_repo("api");
    api.commit(".devcontainer/devcontainer.json", &dev_container("first"));
    lab.run(&["project", "add", "api", "../api.git", "--client", "acme"])
        .ok();
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").ok(),
        r#""FLAVOUR": "first""#,
    );

    api.commit(".devcontainer/devcontainer.json", &dev_container("second"));
    lab.script("one", "project: api", "echo $FLAVOUR >flavour");
    lab.up_once();
    has(lab.run(&["review", "one"]).ok(), "+first");

    let preview = lab.type_in(&["approve", "--trunk", "--project", "api"], "y\n");
    has(preview.ok(), r#""FLAVOUR": "second""#);
    lab.script("two", "project: api", "echo $FLAVOUR >flavour");
    lab.up_once();
    has(lab.run(&["review", "two"]).ok(), "+second");

    api.commit(".devcontainer/devcontainer.json", &dev_container("third"));
    let head = lab.task("one")["head"].take();
    let unread = lab.run(&["approve", "one", "--yes", "--head", head.as_str().unwrap()]);
    has(unread.ok(), "nobody has read them");
    lacks(lab.git(&["log", "-1"]), "Builds:");
    has(
        lab.type_in(&["approve", "two"], "y\n").ok(),
        r#""FLAVOUR": "third""#,
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn containers_follow_the_work_and_not_the_number_of_projects() {
    let lab = Lab::new();
    for number in 0..6 {
        lab.project(&format!("p{number}"), "acme", "");
    }
    let containers = || {
        let listed = docker(&["ps", "-a", "--filter", &lab.label(), "--format={{.Names}}"]);
        listed.ok()
    };
    let script = "#!script\necho ran >>/home/agent/count; cp /home/agent/count .";
    lab.run(&["task", "Count", "--project", "*", "-m", script])
        .ok();
    let daemon = lab.up();
    for number in 0..6 {
        lab.wait_for(&format!("count-p{number}"), "review");
    }
    wait_until("only the latest are kept", || {
        containers().matches("-script-p").count() == 4
    });
    daemon.interrupt();
    daemon.wait();
    lacks(containers(), "-script-p");

    lab.run(&["task", "Again", "--project", "p0", "-m", script])
        .ok();
    lab.up_once();
    assert_eq!(lab.json(&["review", "again"])["files"][0]["additions"], 2);
    lacks(containers(), "-script-p");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_workspace_that_does_not_open_holds_only_its_own_project() {
    let lab = Lab::new();
    let broken = lab.empty_client_repo("broken");
    broken.commit(".devcontainer/devcontainer.json", "{ nonsense");
    lab.add_project("broken", &format!("url: {}", broken.url));
    lab.project("api", "acme", "");
    lab.script("a-held", "project: broken", "echo a >a");
    lab.script("b-fine", "project: api", "echo a >a");
    lab.script("c-own", "", "echo a >a");
    lab.up_once();

    has(
        lab.expect("a-held", "waiting"),
        "broken: .devcontainer/devcontainer.json:1",
    );
    lab.expect("b-fine", "review");
    lab.expect("c-own", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_new_container_is_sent_only_what_has_changed_unless_its_history_was_altered() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let packs_seen_by = |id: &str| {
        api.commit("code.txt", id);
        let script = "git fsck && ls /workspace/.agentlab/packs/*.pack >packs";
        lab.script(id, "project: api", script);
        lab.up_once();
        lab.json(&["review", id])["files"][0]["additions"].take()
    };
    assert_eq!(packs_seen_by("first"), 1);
    assert_eq!(packs_seen_by("second"), 2);

    let damage = "find /v -name '*.pack' | while read p; do chmod u+w $p; echo x >>$p; done";
    let volumes = docker(&["volume", "ls", "-q", "--filter", &lab.label()]).ok();
    for volume in volumes.lines() {
        let mount = format!("{volume}:/v");
        docker(&[
            "run",
            "--rm",
            "-v",
            &mount,
            tools_image(),
            "sh",
            "-c",
            damage,
        ])
        .ok();
    }
    assert_eq!(packs_seen_by("third"), 1);
}
