//! A stack in a project, when the work below it is delivered, dropped or revised.

use crate::support::lab::plan_writer;
use crate::support::{Lab, has, lacks};

fn above(below: &str) -> String {
    format!("project: shop\nafter: [{below}]\nstack: true")
}

/// A task that runs `first` in its first run, and adds to a file of its own in any other.
fn task(lab: &Lab, id: &str, front_matter: &str, first: &str) {
    let script = format!(
        "if grep -q '^## Revision\\|^# The work below' /tmp/briefing; \
         then date +%N >>{id}.later; else {first}; fi; exit"
    );
    lab.script(id, front_matter, &script);
}

#[test]
#[ignore = "needs a Docker engine"]
fn code_that_was_dropped_does_not_go_out_inside_the_task_above() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "");
    task(&lab, "low", "project: shop", "echo turned down >low");
    task(&lab, "top", &above("low"), "touch top");
    lab.up_once();
    lab.type_in(&["review"], "t\nt\ny\n").ok();
    lab.up_once();
    lab.run(&["cancel", "low"]).ok();
    has(lab.type_in(&["approve", "top"], "y\n").refused(), "`after`");

    lab.sh("sed -i /^after:/d tasks/top.md; git commit -qam Alone");
    lab.run(&["revise", "top", "Do without it"]).ok();
    lab.up_once();
    lab.type_in(&["review"], "t\ny\n").ok();
    lab.up_once();
    assert_eq!(
        shop.git("diff --name-only origin/trunk origin/top"),
        "top\ntop.later"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_deletion_stays_when_one_of_two_tasks_below_is_delivered() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    task(&lab, "a", "project: shop", "touch a; echo old >obsolete");
    task(&lab, "b", "project: shop", "touch b");
    task(&lab, "top", &above("a, b"), "rm obsolete");
    lab.up_once();
    lab.approve(&["a"]);
    lab.up_once();
    lab.run(&["revise", "top", "Look again"]).ok();
    lab.up_once();
    lab.approve(&["b", "top"]);
    lab.up_once();
    let files = shop.git("ls-tree --name-only origin/trunk");
    has(&files, "top.later");
    lacks(&files, "obsolete");
}

#[test]
#[ignore = "needs a Docker engine"]
fn three_tasks_in_one_file_are_delivered_one_by_one_with_no_conflict() {
    for settings in ["", "deliver: merge,"] {
        let lab = Lab::new();
        let shop = lab.project("shop", "acme", settings);
        task(&lab, "low", "project: shop", "echo low >file");
        task(&lab, "middle", &above("low"), "echo middle >>file");
        task(&lab, "top", &above("middle"), "echo top >>file");
        lab.up_once();
        for id in ["low", "middle", "top"] {
            lab.approve(&[id]);
            lab.up_once();
            if settings.is_empty() {
                shop.squash(id);
                lab.up_once();
            }
            lab.expect(id, "done");
        }
        assert_eq!(shop.git("show origin/trunk:file"), "low\nmiddle\ntop");
        assert_eq!(lab.history("top"), ["script request: finished"]);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_delivered_stack_that_is_revised_delivers_only_what_is_new() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    task(&lab, "low", "project: shop", "touch low");
    task(&lab, "top", &above("low"), "echo first >top");
    lab.up_once();
    lab.approve(&["low", "top"]);
    lab.up_once();
    shop.commit("top", "as the client wants it\n");
    for id in ["low", "top"] {
        lab.run(&["revise", id, "More"]).ok();
        lab.up_once();
    }
    lacks(lab.run(&["review", "top"]).ok(), "low.later");
    lab.approve(&["low", "top"]);
    lab.up_once();
    assert_eq!(
        shop.git("show --format= --name-only origin/trunk"),
        "top.later"
    );
    assert_eq!(shop.git("show origin/trunk:top"), "as the client wants it");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_signed_stack_whose_base_has_moved_is_signed_again_in_its_order() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    task(&lab, "low", "project: shop", "touch low");
    task(&lab, "a-top", &above("low"), "touch top");
    task(&lab, "beside", "project: shop", "touch beside");
    task(&lab, "other", &above("low"), "touch other");
    lab.up_once();
    lab.approve(&["low", "a-top"]);
    shop.commit("theirs", "by the client\n");
    lab.up_once();
    lab.expect("low", "review");
    has(
        lab.type_in(&["approve", "beside", "other"], "y\n")
            .refused(),
        "other is stacked on work that shop has not merged yet",
    );
    lab.approve(&["a-top", "other", "low"]);
    lab.up_once();
    let subjects = shop.git("log -3 --reverse --format=%s origin/trunk");
    assert_eq!(subjects, "Task low\nTask a-top\nTask other");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_with_no_code_passes_on_the_code_below_it() {
    let lab = Lab::new();
    lab.project("shop", "acme", "deliver: merge,");
    task(&lab, "low", "project: shop", "echo from below >low");
    lab.script("middle", &above("low"), &plan_writer("middle", "true"));
    task(&lab, "top", &above("middle"), "cp low top");
    lab.up_once();
    has(lab.run(&["review", "top"]).ok(), "+from below");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_is_told_of_a_conflict_that_leaves_no_marks() {
    let lab = Lab::new();
    let shop = lab.project("shop", "acme", "deliver: merge,");
    task(&lab, "low", "project: shop", "printf 'low\\0' >logo");
    let script = "printf 'top\\0' >logo; grep 'and conflicted in' /tmp/briefing >told; exit 0";
    lab.script("top", &above("low"), script);
    lab.up_once();
    lab.approve(&["low"]);
    lab.up_once();
    shop.commit("logo", "theirs\0");
    lab.up_once();
    has(lab.run(&["review", "top"]).ok(), "conflicted in logo");
}
