//! `init`, `doctor` and `demo`.

pub mod adoption;

use indoc::indoc;

use crate::support::model::{Model, Reply};
use crate::support::{Lab, code_blocks, has, lacks};

#[test]
fn init_makes_a_signed_repo_whose_reading_is_whole() {
    let lab = Lab::empty();
    has(
        lab.run(&["init", "--dry-run"]).ok(),
        "create LLM-ENTRYPOINT.md",
    );
    has(lab.run(&["init"]).refused(), "--yes");
    assert_eq!(lab.sh("ls -A . ../home | wc -w"), "2");

    lab.run(&["init", "--yes"]).ok();
    let root = lab.head();
    has(lab.run(&["init", "--yes"]).ok(), "was set up in");
    assert_eq!(lab.head(), root);
    assert_eq!(lab.git(&["status", "--porcelain"]), "");
    assert_eq!(lab.sh("ls -A ../home"), ".ssh");
    lab.run(&["verify"]).ok();
    lab.run(&["task", "Work"]).ok();
    lab.expect("work", "queued");
}

#[test]
fn init_overwrites_nothing_and_says_which_tasks_would_start() {
    let lab = Lab::empty();
    lab.sh(indoc! {"
        git init -q -b master
        git config user.name Operator
        git config user.email operator@example.com
    "});
    lab.commit("AGENTS.md", "Ours.\n");
    lab.commit("tasks/old.md", "# Old\n");
    lab.commit("tasks/draft.md", "---\nstatus: draft\n---\n# Draft\n");
    lab.write("state/PLAN.md", "Uncommitted.\n");
    lab.write("unrelated", "Staged.\n");
    lab.git(&["add", "unrelated"]);

    has(
        lab.run(&["init", "--yes"]).ok(),
        "would start 1 task (to hold any back, give it `status: draft`):\n  tasks/old.md\n",
    );
    assert_eq!(lab.read("AGENTS.md"), "Ours.\n");
    assert_eq!(lab.read("state/PLAN.md"), "Uncommitted.\n");
    assert_eq!(lab.git(&["status", "--porcelain"]), "A  unrelated");
    assert_eq!(lab.json(&["status"])["trunk"]["name"], "master");
}

#[test]
fn doctor_names_each_thing_that_is_missing() {
    let lab = Lab::empty();
    lab.run(&["init", "--yes"]).ok();
    let doctor = lab.run(&["doctor"]);
    assert_eq!(doctor.code, Some(1));
    for line in [
        "ok   pin",
        "ok   signing",
        "ok   reading",
        "fail key for codex",
        "fail engine",
    ] {
        has(&doctor.stdout, line);
    }
}

#[test]
fn doctor_names_a_snap_selinux_and_limits_that_are_not_enforced() {
    // The fields are those of `/version` and `/info` in the Engine API's reference.
    let engine = Model::start(|_| {
        let answer = serde_json::json!({
            "Version": "28.1.1",
            "ApiVersion": "1.49",
            "DockerRootDir": "/var/snap/docker/common/var-lib-docker",
            "SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"],
            "MemoryLimit": false,
            "PidsLimit": true,
        });
        Reply::json(200, &answer)
    });
    let mut lab = Lab::empty();
    let address = format!("tcp://{}", engine.address());
    lab.env.insert("DOCKER_HOST".into(), address);

    let said = lab.run(&["doctor"]).stdout;
    has(&said, "fail snap");
    has(&said, "warn SELinux");
    has(&said, "cannot enforce `workspace.memory`");
    lacks(&said, "workspace.pids");
}

/// What `doctor` says of a Podman on cgroup v2 with these controllers and no bridge, and the
/// settings with which it makes a container there.
fn doctor_on_podman(controllers: &'static [&str]) -> (String, serde_json::Value) {
    // Podman answers Docker's routes, and has `/libpod/info` besides.
    let engine = Model::start(move |request| {
        let answer = match request.path.as_str() {
            path if path.contains("/networks/") => {
                return Reply::json(404, &serde_json::json!({"message": "no such network"}));
            }
            path if path.ends_with("/libpod/info") => {
                serde_json::json!({"host": {"cgroupControllers": controllers}})
            }
            path if path.contains("/containers/create") => {
                serde_json::json!({"Id": "probe", "Warnings": ["swap is not limited"]})
            }
            _ => serde_json::json!({
                "ApiVersion": "1.41",
                "Components": [{"Name": "Podman Engine", "Version": "5.4.2"}],
                "CgroupVersion": "2",
                "CpuCfsQuota": false,
                "NCPU": 8,
            }),
        };
        Reply::json(200, &answer)
    });
    let mut lab = Lab::offline();
    let address = format!("tcp://{}", engine.address());
    lab.env.insert("DOCKER_HOST".into(), address);
    let said = lab.run(&["doctor"]).stdout;
    let mut requests = engine.received().into_iter();
    let creation = requests.find(|request| request.path.contains("/containers/create"));
    let settings = creation.expect(&said).body["HostConfig"].take();
    (said, settings)
}

#[test]
fn podman_on_cgroup_v2_limits_cores_if_it_has_that_controller() {
    let (said, settings) = doctor_on_podman(&["cpu", "memory", "pids"]);
    lacks(&said, "cannot enforce");
    assert_eq!(settings["NanoCpus"], 2_000_000_000);

    let (said, settings) = doctor_on_podman(&["memory", "pids"]);
    has(&said, "cannot enforce `workspace.cpus`");
    assert!(settings["NanoCpus"].is_null());
}

#[test]
fn doctor_repeats_the_engines_warning_and_names_a_missing_bridge() {
    let (said, _) = doctor_on_podman(&["cpu"]);
    has(&said, "the engine says: swap is not limited");
    has(&said, "the engine has no `bridge` network");
}

#[test]
#[ignore = "needs a Docker engine"]
fn doctor_makes_a_container_to_hear_the_engines_warnings_and_leaves_none() {
    let lab = Lab::new();
    has(lab.run(&["doctor", "--fix"]).stdout, "ok   container");
    let probes = [
        "ps",
        "-aq",
        "--filter",
        &lab.label(),
        "--filter=label=agentlab.role=probe",
    ];
    assert_eq!(crate::support::engine::docker(&probes).ok(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_demo_refuses_and_then_reaches_its_stand_in_for_production() {
    let lab = Lab::empty().on_engine();
    let demo = lab.start(&["demo", "--console"]);
    demo.wait_for_log("install-the-alert-again: review");
    demo.wait_for_log("/sign-in?link=");
    demo.interrupt();
    let shown = demo.wait();
    has(&shown, "I am a script, not a model");
    let (before, after) = shown.split_once("5. Sign for it").unwrap();
    has(before, "The production folder is still empty.");
    has(before, "Preview on production: passed");
    has(after, "The production folder now holds disk.yml");
    has(after, "== healthy");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_guide_works_as_it_is_written() {
    crate::support::engine::warm_default_image();
    let mut lab = Lab::empty().on_engine();
    let tutorial = include_str!("../../docs/start/tutorial.md");
    let script = code_blocks(tutorial, "sh")
        .concat()
        .replace("agentlab init", r"printf 'y\n\n\n' | agentlab init")
        .replace("agentlab approve", "yes | agentlab approve");
    lab.sh(
        "git config --global user.name operator; git config --global user.email operator@localhost",
    );
    assert!(lab.sh(&script).ends_with("Hello from write-the-front-page"));
    lab.repo.push("control");
    lab.expect("write-the-front-page", "done");
}

#[test]
fn it_has_a_version_completions_and_man_pages_and_heeds_no_color() {
    let lab = Lab::offline();
    assert_eq!(
        lab.run(&["--version"]).ok(),
        concat!("agentlab ", env!("CARGO_PKG_VERSION"))
    );
    let complete = indoc! {"
        source <(agentlab completions bash)
        COMP_WORDS=(agentlab approve --re)
        COMP_CWORD=2
        _agentlab agentlab --re approve
        echo $COMPREPLY
    "};
    assert_eq!(lab.sh(&format!("bash -c '{complete}'")), "--rerun");
    has(lab.run(&["completions", "fish"]).ok(), "-l rerun");
    has(
        lab.sh("agentlab man ../man >/dev/null; cat ../man/agentlab.1 ../man/agentlab-approve.1"),
        r"\-\-rerun",
    );
    let is_coloured = |setting: &str| {
        lab.sh(&format!(
            "TERM=xterm {setting} script -qec 'agentlab status' /dev/null"
        ))
        .contains('\x1b')
    };
    assert!(is_coloured(""));
    assert!(!is_coloured("NO_COLOR=1"));
}
