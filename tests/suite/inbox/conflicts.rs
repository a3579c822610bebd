//! Work that trunk has overtaken.

use super::writer;
use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_conflict_goes_back_to_its_agent_within_a_bound() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nreview: {updates: 1}");
    lab.script(
        "work",
        "",
        &format!("test -e own || echo untouched >own\n{}", writer("shared")),
    );
    lab.up_once();
    lab.commit("shared", "by hand\n");
    let both_sides = lab.run(&["review", "work"]).ok();
    has(&both_sides, "<<<<<<<");
    has(&both_sides, "by hand");
    lab.up_once();
    assert_eq!(
        lab.history("work"),
        ["script request: finished", "script update: finished"]
    );
    assert_eq!(lab.on_branch("work", "shared"), "work\nby hand");
    let resolution = lab.run(&["review", "work", "--since-last"]).ok();
    has(&resolution, "shared");
    lacks(&resolution, "+untouched");

    lab.commit("shared", "by hand again\n");
    lab.up_once();
    assert_eq!(lab.history("work").len(), 2);
    has(lab.expect("work", "review"), "conflicts");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_that_does_not_merge_and_a_branch_that_a_person_changed_are_left_alone() {
    let lab = Lab::new();
    lab.script("idle", "", "echo idle >>shared");
    lab.script("touched", "", &writer("shared"));
    lab.up_once();
    lab.sh("git checkout -q agent/script/touched; git commit -qm Mine --allow-empty; git checkout -q main");
    lab.commit("shared", "by hand\n");
    lab.up_once();
    assert_eq!(lab.history("idle").len(), 2);
    assert_eq!(lab.history("touched").len(), 1);
    has(lab.expect("idle", "review"), "conflicts");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_in_a_project_is_updated_too() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    lab.script("work", "project: shop", &writer("code.txt"));
    lab.up_once();
    shop.commit("code.txt", "by the client\n");
    lab.up_once();
    assert_eq!(lab.history("work").len(), 2);
    lab.approve(&["work"]);
    lab.up_once();
    assert_eq!(
        shop.git("show origin/trunk:code.txt"),
        "work\nby the client"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_resolution_that_drops_trunks_edit_of_a_deleted_file_is_shown() {
    let lab = Lab::new();
    lab.commit("notes", "old\n");
    lab.script(
        "work",
        "",
        "git merge main; git rm -qf notes; git commit -qm Remove; exit 0",
    );
    lab.up_once();
    lab.commit("notes", "old\nprecious\n");
    lab.commit("unrelated", "by hand\n");
    lab.up_once();
    has(
        lab.run(&["review", "work", "--since-last"]).ok(),
        "-precious",
    );
    has(lab.on_branch("work", "handoffs/work.md"), "\n- notes");
    lacks(lab.on_branch("work", "handoffs/work.md"), "- unrelated");
}
