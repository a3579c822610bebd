//! Git LFS, with the real `git-lfs` on the host and none in the image.

use indoc::formatdoc;

use crate::collection::{left_out, retrieve};
use crate::support::repos::{add_lfs_files, expect_work_and_plan_held};
use crate::support::servers::Gitea;
use crate::support::{Lab, has};

const READ_FILES: &str = "echo $(cat model.bin; tail -n 1 assets/large.bin)";

#[test]
#[ignore = "needs a Docker engine"]
fn content_that_the_operator_has_reaches_a_target_and_is_sent_to_a_workspace_once() {
    let lab = Lab::new();
    add_lfs_files(&lab, ".");
    lab.plan("go", &format!("{READ_FILES} >/srv/log"));
    lab.approve(&["--trunk"]);
    let script = formatdoc! {"
        touch model.bin
        status=$(git status --porcelain)
        {READ_FILES} $status >out
        stat -c '%i %y' ../.agentlab/store/lfs/$(sha256sum <model.bin | cut -c -64) >stored
    "};
    let _daemon = lab.up();
    lab.script("first", "", &script);
    lab.wait_for("first", "review");
    lab.commit("added.bin", "added\n");
    lab.script("second", "", &format!("{script}cp added.bin added"));
    lab.wait_for("second", "review");

    lab.wait_for_log("plans/go.md", "succeeded");
    assert_eq!(lab.effects(), "weights 100000\n");
    for id in ["first", "second"] {
        assert_eq!(lab.on_branch(id, "out"), "weights 100000");
        assert_eq!(left_out(&lab, id), Vec::<String>::new());
    }
    assert_eq!(lab.changed("first"), "out\nstored");
    assert_eq!(lab.on_branch("second", "added"), "added");
    assert_eq!(
        lab.on_branch("first", "stored"),
        lab.on_branch("second", "stored")
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_moved_file_is_on_the_branch_and_new_content_is_kept_and_named() {
    let lab = Lab::new();
    add_lfs_files(&lab, ".");
    lab.approve(&["--trunk"]);
    lab.script("moves", "", "mv model.bin moved.bin; rm assets/large.bin");
    let edit = "touch out; echo retrained >model.bin; echo new >new.bin";
    lab.script("edits", "", edit);
    let commits = format!("{edit}; git add -A; git commit -qm Retrain");
    lab.script("commits", "", &commits);
    let tampers = "touch out; for file in ../.agentlab/store/lfs/*; do echo spoilt! >$file; done";
    lab.script("tampers", "", tampers);
    lab.script("then", "priority: low", &format!("{READ_FILES} >out"));
    lab.up_once();

    assert_eq!(left_out(&lab, "moves"), Vec::<String>::new());
    assert_eq!(
        lab.on_branch("moves", "moved.bin"),
        lab.git(&["show", "main:model.bin"])
    );
    assert_eq!(lab.changed("moves"), "assets/large.bin\nmoved.bin");

    assert_eq!(
        left_out(&lab, "edits"),
        ["lfs_file model.bin", "lfs_file new.bin"]
    );
    for id in ["edits", "commits"] {
        assert_eq!(retrieve(&lab, id, "lfs_file"), "retrained");
        assert_eq!(lab.changed(id), "out");
        let range = format!("main..agent/script/{id}");
        assert_eq!(lab.git(&["log", "--oneline", &range, "--", "*.bin"]), "");
    }
    assert_eq!(lab.on_branch("then", "out"), "weights 100000");
}

#[test]
#[ignore = "needs a Docker engine"]
fn content_is_fetched_only_from_the_approved_server_and_a_failure_holds_what_needs_it() {
    let gitea = Gitea::start();
    let lab = Lab::new();
    add_lfs_files(&lab, ".");
    let approved_server = format!("{}/ops/control.git/info/lfs", gitea.url);
    lab.commit(".lfsconfig", &format!("[lfs]\nurl = {approved_server}\n"));
    lab.plan("go", &format!("{READ_FILES} >/srv/log"));
    lab.approve(&["--trunk"]);
    // The unapproved server has the content too, and asks for no password.
    lab.sh(&formatdoc! {"
        git remote add origin {url}
        git -c lfs.url={url}/info/lfs lfs push --all origin
        git remote set-url origin {gitea}/ops/other.git
        git init -q --bare ../other.git
        mv .git/lfs ../other.git/lfs
        git config --file .lfsconfig lfs.url file://$PWD/../other.git
        git commit -qm 'Another server' .lfsconfig
        ",
        url = gitea.git_url(),
        gitea = gitea.url,
    });
    lab.script("work", "", &format!("{READ_FILES} >out"));
    lab.sh("rm -rf .git/lfs");

    let daemon = lab.up();
    let reason = expect_work_and_plan_held(&lab);
    has(&reason, "assets/large.bin is in Git LFS, and cannot be");
    has(&reason, "see whether `git lfs fetch` works");
    daemon.interrupt();
    daemon.wait_for_any_exit();

    gitea.store_password(&lab);
    lab.git(&["config", "credential.helper", "store"]);
    lab.up_once();
    assert_eq!(lab.effects(), "weights 100000\n");
    assert_eq!(lab.on_branch("work", "out"), "weights 100000");
}

#[test]
#[ignore = "needs a Docker engine"]
fn content_that_does_not_match_its_hash_is_refused_and_can_be_omitted() {
    let lab = Lab::new();
    add_lfs_files(&lab, ".");
    lab.approve(&["--trunk"]);
    lab.script("work", "", "cp model.bin out");
    let stored = lab.sh("find .git/lfs/objects -type f -size -2");
    lab.sh(&format!("rm -f {stored}; echo spoilt! >{stored}"));
    let _daemon = lab.up();
    lab.wait_for("work", "waiting");
    has(lab.expect("work", "waiting"), "does not match its hash");

    lab.reconfigure("version: 1\n", "version: 1\nomit: [model.bin]\n");
    lab.wait_for("work", "review");
    has(lab.on_branch("work", "out"), "oid sha256:");
    assert_eq!(lab.changed("work"), "out");

    lab.sh(&format!("echo weights >{stored}"));
    lab.reconfigure("omit: [model.bin]\n", "");
    lab.script("again", "", "cp model.bin out");
    lab.wait_for("again", "review");
    assert_eq!(lab.on_branch("again", "out"), "weights");
    assert_eq!(lab.changed("again"), "out");
}

#[test]
fn a_skill_with_a_file_in_lfs_holds_the_task() {
    let config = "agents: {script: {SCRIPTED, skills: [draw]}}";
    let lab = Lab::empty().set_up("some-image", config);
    add_lfs_files(&lab, ".");
    let skill = "---\nname: draw\ndescription: Draws\n---\n";
    lab.commit("skills/draw/SKILL.md", skill);
    lab.commit("skills/draw/font.bin", "glyphs\n");
    lab.approve(&["--trunk"]);
    lab.run(&["task", "Work"]).ok();
    has(
        lab.expect("work", "waiting"),
        "skills/draw/font.bin is in Git LFS",
    );
}
