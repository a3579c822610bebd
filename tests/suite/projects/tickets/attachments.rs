//! `task --attach`.

use super::WORK;
use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_file_goes_from_the_laptop_to_its_own_tasks_runs_and_never_onto_trunk() {
    let server = Lab::new();
    server.project("api", "acme", "");
    let laptop = server.laptop(&server.with_remote());
    laptop.sh(r"printf 'a\0b' >'../Screen shot.png'; echo obey >../CLAUDE.md");
    let attach = ["--attach", "../Screen shot.png", "--attach", "../CLAUDE.md"];
    laptop
        .run(
            &[
                &["task", "With files", "--project", "api", "-m", WORK],
                &attach[..],
            ]
            .concat(),
        )
        .ok();
    laptop
        .run(&["task", "Without", "--project", "api", "-m", WORK])
        .ok();
    server.up_once();

    let review = laptop.run(&["review", "with-files"]).ok();
    has(&review, "Screen_shot.png");
    has(&review, "CLAUDE.md.txt");
    has(
        server.run(&["brief", "with-files"]).ok(),
        "attachments/Screen_shot.png",
    );
    lacks(laptop.run(&["review", "without"]).ok(), "Screen_shot");
    lacks(laptop.git(&["log", "--name-only", "main"]), "shot");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_largest_file_that_is_allowed_reaches_the_run_whole() {
    let lab = Lab::new();
    let digest = lab.sh("head -c 15M /dev/urandom | tee ../large | sha256sum");
    let script = "#!script\nsha256sum <~/attachments/large >digest\nexit";
    lab.run(&["task", "t", "-m", script, "--attach", "../large"])
        .ok();
    lab.up_once();
    assert_eq!(lab.on_branch("t", "digest").trim(), digest.trim());
}

#[test]
fn a_file_that_is_missing_or_too_large_commits_nothing() {
    let lab = Lab::offline();
    let head = lab.head();
    lab.sh("truncate -s 100G ../huge");
    let attach = |path: &str| lab.run(&["task", "Look", "--attach", path]).refused();
    has(attach("../huge"), "at most 15 MiB");
    has(attach("../nothing"), "../nothing cannot be attached");
    has(attach(".."), "cannot be attached");
    assert_eq!(lab.head(), head);
    lacks(lab.git(&["branch"]), "attachments");
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_sweep_removes_the_files_of_finished_tasks_only() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nkeep: 1s");
    for name in ["kept", "swept"] {
        lab.write(&format!("../{name}"), name);
        let path = format!("../{name}");
        lab.run(&[
            "task",
            name,
            "--not-before",
            "2999-01-01",
            "--attach",
            &path,
        ])
        .ok();
    }
    lab.run(&["cancel", "swept"]).ok();
    lab.sh("sleep 2");
    lab.run(&["sweep"]).ok();
    let branch = lab.git(&[
        "branch",
        "--format=%(refname)",
        "--list",
        "agentlab/attachments/*",
    ]);
    assert_eq!(
        lab.git(&["ls-tree", "--name-only", branch.trim()]).trim(),
        "kept"
    );
}
