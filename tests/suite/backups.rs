//! `backup`, `restore` and `drain`, and a repo that is moved.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use indoc::indoc;

use crate::support::engine::docker;
use crate::support::{Lab, has, lacks};

const WAIT_FOR_A_NOTE: &str = "echo began; until agentlab notes | grep -q go; do sleep 0.2; done";

fn back_up(lab: &Lab) -> String {
    let file = lab.beside("backup.tar.gz").display().to_string();
    lab.run(&["backup", &file]).ok();
    file
}

fn restore_on_a_new_machine(file: &str) -> (Lab, String) {
    let new = Lab::empty().on_engine();
    let ran = new.run(&["restore", file, "."]);
    let warnings = ran.stderr.clone();
    ran.ok();
    (new, warnings)
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_backup_taken_during_a_run_comes_back_whole_on_another_machine_at_another_path() {
    let lab = Lab::with("agents: {script: {SCRIPTED, parallel: 2}}\nPRODUCTION");
    lab.type_in(&["secret", "set", "TOKEN"], "made-up-token\n")
        .ok();
    lab.sh(indoc! {"
        git tag -a v1 -m 'First release'
        git config --add remote.backup.url one; git config --add remote.backup.url two
        mkdir -p .git/hooks; ln -s ../../AGENTS.md .git/hooks/linked
        printf '#!/bin/sh\\n' >.git/hooks/post-merge; chmod +x .git/hooks/post-merge
    "});
    lab.plan("first", "echo first >>/srv/log");
    lab.approve(&["--trunk"]);
    lab.script("finished", "", "echo hello; echo done >file");
    lab.script("running", "", "echo began; sleep 2; echo done >other");
    let daemon = lab.up();
    lab.wait_for_log("plans/first.md", "succeeded");
    lab.wait_for("finished", "review");
    lab.wait_for_log("running", "began");
    let file = back_up(&lab);
    lab.run(&["drain"]).ok();
    daemon.wait();

    let mode = fs::metadata(&file).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let key = Path::new(&lab.env["AGENTLAB_HOME"]).join("host.key");
    let contents = lab.sh(&format!("tar -xzOf {file} | tr -cd '[:print:]'"));
    lacks(&contents, fs::read_to_string(&key).unwrap().trim());
    lacks(&contents, "made-up-token");

    let (new, warnings) = restore_on_a_new_machine(&file);
    has(warnings, "host.key");
    fs::copy(key, Path::new(&new.env["AGENTLAB_HOME"]).join("host.key")).unwrap();
    has(new.run(&["secret", "list"]).ok(), "TOKEN");
    assert_eq!(new.git(&["status", "--porcelain"]), "");
    assert_eq!(new.git(&["describe", "--abbrev=0"]), "v1");
    assert_eq!(
        new.git(&["config", "--get-all", "remote.backup.url"]),
        "one\ntwo"
    );
    new.sh("test -x .git/hooks/post-merge; test -L .git/hooks/linked; git fsck --no-dangling");
    has(new.run(&["logs", "finished"]).ok(), "hello");

    new.plan("second", "echo second >>/srv/log");
    new.approve(&["finished"]);
    new.up_once();
    new.expect("finished", "done");
    new.expect("running", "review");
    assert_eq!(lab.effects(), "first\nsecond\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_that_ran_after_the_backup_does_not_run_again_with_a_remote_or_without() {
    for has_remote in [false, true] {
        let lab = Lab::new();
        lab.plan("pay", "echo paid >>/srv/log");
        lab.approve(&["--trunk"]);
        if has_remote {
            lab.with_remote();
        }
        let file = back_up(&lab);
        lab.up_once();

        let (new, warnings) = restore_on_a_new_machine(&file);
        assert_eq!(warnings.contains("--rerun plans/pay.md"), !has_remote);
        new.up_once();
        assert_eq!(lab.effects(), "paid\n");
    }
}

#[test]
fn a_truncated_damaged_or_foreign_file_is_refused_before_anything_is_written() {
    let lab = Lab::offline();
    let whole = fs::read(back_up(&lab)).unwrap();
    lab.sh("tar -czf ../foreign.tar.gz .");
    let mut flipped = whole.clone();
    // Now and then, one changed bit unpacks to the same bytes.
    flipped[whole.len() / 2..][..8]
        .iter_mut()
        .for_each(|byte| *byte ^= 1);
    lab.sh(indoc! {r#"
        echo '{"format": 2}' >agentlab-backup.json
        tar -czf ../later.tar.gz agentlab-backup.json
    "#});
    let cases = [
        (whole[..whole.len() / 2].to_vec(), "is damaged"),
        (whole[..whole.len() - 1].to_vec(), "is damaged"),
        (flipped, "is damaged"),
        (Vec::new(), "does not begin as a backup"),
        (b"Notes\n".to_vec(), "does not begin as a backup"),
        (
            fs::read(lab.beside("foreign.tar.gz")).unwrap(),
            "does not begin as a backup",
        ),
        (
            fs::read(lab.beside("later.tar.gz")).unwrap(),
            "upgrade agentlab",
        ),
    ];
    let new = Lab::empty();
    for (bytes, cause) in cases {
        fs::write(new.beside("file"), bytes).unwrap();
        has(new.run(&["restore", "../file", "control"]).refused(), cause);
        assert!(!new.repo.join("control").exists());
        assert!(!Path::new(&new.env["AGENTLAB_HOME"]).exists());
    }
    let piped = new.type_in(&["restore", "-", "control"], "Notes\n");
    has(piped.refused(), "the input does not begin as a backup");
}

#[test]
fn neither_backup_nor_restore_overwrites_anything_but_an_earlier_backup() {
    let lab = Lab::offline();
    back_up(&lab);
    let file = back_up(&lab);
    has(
        lab.run(&["backup", "AGENTS.md"]).refused(),
        "is not a backup",
    );
    has(
        lab.run(&["restore", &file, "."]).refused(),
        "not an empty folder",
    );
    has(
        lab.run(&["restore", &file, "AGENTS.md"]).refused(),
        "not an empty folder",
    );
    assert_eq!(lab.git(&["status", "--porcelain"]), "");

    lab.sh("agentlab backup - | agentlab restore - ../new/control");
    lab.sh("agentlab -C ../new/control verify; rm -r ../new/control");
    let refusal = lab.run(&["restore", &file, "../new/control"]).refused();
    has(refusal, "has its state in");
    assert!(!lab.beside("new/control").exists());
    lab.sh("for state in $AGENTLAB_HOME/control-*; do mv $state $state.old; done");
    lab.run(&["restore", &file, "../new/control"]).ok();
}

#[test]
fn a_moved_repo_keeps_its_state_and_neither_a_copy_nor_a_new_repo_in_its_place_gets_it() {
    let lab = Lab::offline();
    lab.type_in(&["secret", "set", "TOKEN"], "made-up-token\n")
        .ok();
    let secrets_of = |folder: &str| lab.run(&["-C", folder, "secret", "list"]).stdout;
    lab.sh("cp -a . ../copy");
    lacks(secrets_of("../copy"), "TOKEN");
    has(
        lab.run(&["-C", "../copy", "status"]).refused(),
        "agentlab trust",
    );

    lab.sh("cd ..; mv lab renamed; mkdir lab");
    lab.run(&["-C", "../renamed", "status"]).ok();
    has(secrets_of("../renamed"), "TOKEN");
    lacks(secrets_of("../copy"), "TOKEN");

    lab.git(&["clone", "--quiet", "../renamed", "."]);
    lab.run(&["trust", "--yes"]).ok();
    lacks(secrets_of("."), "TOKEN");
    has(secrets_of("../renamed"), "TOKEN");
}

#[test]
fn a_repo_that_is_cloned_again_in_its_place_keeps_its_state() {
    let lab = Lab::offline();
    lab.type_in(&["secret", "set", "TOKEN"], "made-up-token\n")
        .ok();
    lab.sh("cd ..; mv lab old; git clone --quiet old lab");
    has(lab.run(&["secret", "list"]).ok(), "TOKEN");

    // Root can write to any folder, so a file stands in for one that is read-only.
    lab.sh("rm -r $AGENTLAB_HOME .git/agentlab/states; touch .git/agentlab/states");
    lab.run(&["trust", "--yes"]).ok();
    lab.type_in(&["secret", "set", "OTHER"], "made-up-token\n")
        .ok();
    lab.sh("cd ..; mv lab read-only; git clone --quiet old lab");
    has(lab.run(&["secret", "list"]).ok(), "OTHER");
}

#[test]
fn a_moved_repo_whose_state_is_lost_keeps_the_names_of_its_containers() {
    let lab = Lab::offline();
    let name = lab.repo_name();
    lab.sh("cd ..; mv lab renamed; mkdir lab; agentlab -C renamed status");
    lab.sh("rm -r $AGENTLAB_HOME; agentlab -C ../renamed trust --yes");
    assert_eq!(lab.repo_name(), name);

    lab.sh("rm -r $AGENTLAB_HOME; cp -a ../renamed ../copy; agentlab -C ../copy trust --yes");
    assert_ne!(lab.repo_name(), name);
}

/// As two servers do, or two containers of the daemon's image.
#[test]
#[ignore = "needs a Docker engine"]
fn two_repos_that_have_one_path_and_one_engine_share_no_workspace() {
    let lab = Lab::new();
    lab.script("ours", "", "mkdir -p ~/.cache; touch ~/.cache/ours done");
    lab.up_once();
    let our_workspace = lab.container("script");
    let our_config = lab.read(".agentlab/config.yaml");

    lab.sh("cd ..; mv lab our-lab; mv state our-state; mkdir lab");
    lab.write(".agentlab/config.yaml", &our_config);
    lab.run(&["init", "--yes"]).ok();
    lab.script("theirs", "", "mkdir -p ~/.cache; ls ~/.cache >seen");
    lab.up_once();
    let seen = lab.on_branch("theirs", "seen");
    lab.run(&["down", "--volumes", "--discard-work"]).ok();

    lab.sh("cd ..; rm -rf lab state; mv our-lab lab; mv our-state state");
    lacks(seen, "ours");
    docker(&["container", "inspect", &our_workspace]).ok();
}

#[test]
#[ignore = "needs a Docker engine"]
fn drain_lets_a_run_finish_starts_nothing_more_and_is_forgotten_by_the_next_daemon() {
    let lab = Lab::new();
    has(lab.run(&["drain"]).ok(), "No daemon is running");
    lab.script(
        "a",
        "",
        &format!("{WAIT_FOR_A_NOTE}; echo done >file; exit"),
    );
    let daemon = lab.up();
    lab.wait_for_log("a", "began");
    let drain = lab.start(&["drain"]);
    daemon.wait_for_log("draining");
    lab.script("b", "", "echo done >other");
    lab.plan("later", "echo later >>/srv/log");
    lab.approve(&["--trunk"]);
    lab.run(&["say", "a", "go"]).ok();
    has(drain.wait(), "has stopped");
    daemon.wait();
    assert_eq!(lab.history("a"), ["script request: finished"]);
    lab.expect("b", "queued");
    assert_eq!(lab.effects(), "");

    lab.up_once();
    lab.expect("b", "review");
    assert_eq!(lab.effects(), "later\n");
}

#[test]
fn folders_that_are_links_are_backed_up_and_a_checkout_that_fails_loses_nothing() {
    let lab = Lab::offline();
    lab.commit(".gitattributes", "AGENTS.md filter=locked\n");
    lab.sh(indoc! {"
        mkdir ../shared-hooks; echo true >../shared-hooks/post-merge
        rm -rf .git/hooks; ln -s ../../shared-hooks .git/hooks
        git config filter.locked.smudge false; git config filter.locked.required true
    "});
    let new = Lab::empty();
    let restored = new.run(&["restore", &back_up(&lab), "."]);
    has(&restored.stderr, "not checked out");
    restored.ok();
    assert_eq!(new.read(".git/hooks/post-merge"), "true\n");
    new.run(&["audit"]).ok();
    assert_eq!(
        new.sh("stat -c %a $AGENTLAB_HOME $AGENTLAB_HOME/*"),
        "700\n700"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_backup_that_was_taken_while_trunk_was_rewound_repeats_no_plan() {
    let lab = Lab::new();
    lab.plan("pay", "echo paid >>/srv/log");
    let approval = lab.approve(&["--trunk"]);
    lab.run(&["status"]).ok();
    lab.git(&["branch", "before"]);
    lab.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    let file = back_up(&lab);
    lab.git(&["reset", "--quiet", "--hard", &approval]);
    lab.up_once();

    let (new, _) = restore_on_a_new_machine(&file);
    new.git(&["reset", "--quiet", "--hard", &approval]);
    new.up_once();
    assert_eq!(lab.effects(), "paid\n");
}

#[test]
fn stashes_a_detached_head_and_a_bare_repo_come_back() {
    let lab = Lab::offline();
    lab.sh(indoc! {"
        echo one >>AGENTS.md; git stash -qm First
        echo two >>AGENTS.md; git stash -qm Second
        git switch -q --detach
    "});
    let new = Lab::empty();
    new.run(&["restore", &back_up(&lab), "."]).ok();
    assert_eq!(new.git(&["stash", "list"]), lab.git(&["stash", "list"]));
    has(new.git(&["stash", "show", "--patch", "stash@{1}"]), "+one");
    assert_eq!(new.git(&["branch", "--show-current"]), "");

    lab.sh(indoc! {"
        git switch -q main; git clone -q --bare . ../bare.git
        agentlab -C ../bare.git trust --yes
        agentlab -C ../bare.git backup - | agentlab restore /dev/stdin '../a copy.git'
        agentlab -C '../a copy.git' verify
    "});
    assert_eq!(
        lab.git(&["-C", "../a copy.git", "config", "core.bare"]),
        "true"
    );
}
