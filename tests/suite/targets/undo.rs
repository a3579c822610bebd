//! `agentlab undo`.

use indoc::formatdoc;

use super::{installed, lab_with, release, sign};
use crate::support::lab::plan_writer;
use crate::support::{Lab, has};

/// An agent's script that writes a plan whose step and rollback both log.
pub fn reversible_plan(name: &str) -> String {
    let blocks = formatdoc! {"
        echo did {name} >>/srv/log
        ```
        ## Rollback
        ```sh
        sh undo-{name}.sh"};
    format!(
        "echo 'echo undid {name} >>/srv/log' >undo-{name}.sh\n{}",
        plan_writer(name, &blocks)
    )
}

fn land(lab: &Lab, id: &str, front_matter: &str, script: &str) {
    lab.script(id, front_matter, script);
    lab.up_once();
    lab.approve(&[id]);
    lab.up_once();
    lab.expect(id, "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_undo_reverts_the_files_and_runs_the_rollbacks_latest_first() {
    let lab = lab_with("  production: {MOUNTS, ON_CHANGE, VERIFY}");
    release(&lab, "one");
    let plans = [
        reversible_plan("a"),
        reversible_plan("b"),
        plan_writer("c", "true"),
    ];
    land(
        &lab,
        "work",
        "",
        &format!("printf two >app/version\n{}", plans.concat()),
    );
    land(&lab, "later", "after: [work]", "touch later");

    let shown = lab
        .run(&["undo", "work", "--yes", "--head", &lab.head()])
        .ok();
    has(&shown, "cannot undo what plans/c.md did");
    has(
        &shown,
        "Later work depends on it, and stays as it is: later",
    );
    lab.up_once();
    lab.up_once();
    let effects = lab.effects();
    assert!(
        effects.ends_with("production two\nproduction one\nundid b\nundid a\n"),
        "{effects}"
    );
    assert_eq!(installed(&lab, "production"), "one");
    lab.expect("work", "reverted");
    lab.expect("later", "done");
    assert_eq!(lab.git(&["ls-files", "plans", "undo-*", "later"]), "later");
    has(lab.git(&["ls-files", "handoffs"]), "work.md");
    has(
        sign(&lab, &["undo", "work"]).refused(),
        "its state is reverted",
    );
    lab.run(&["verify"]).ok();
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_undo_that_conflicts_names_the_later_work_and_one_of_a_waiting_plan_runs_nothing() {
    let lab = lab_with("  production: {MOUNTS}");
    land(&lab, "first", "", "echo 1 >file");
    land(&lab, "second", "", "echo 2 >file");
    has(
        sign(&lab, &["undo", "first"]).refused(),
        "undo second first",
    );
    sign(&lab, &["undo", "second"]).ok();
    sign(&lab, &["undo", "first"]).ok();
    assert_eq!(lab.git(&["ls-files", "file"]), "");

    lab.script("third", "", &reversible_plan("a"));
    lab.up_once();
    has(
        sign(&lab, &["undo", "third"]).refused(),
        "nothing of third has landed",
    );
    lab.approve(&["third"]);
    sign(&lab, &["undo", "third"]).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "");
}
