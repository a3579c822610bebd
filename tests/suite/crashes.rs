//! The daemon is killed before and after each of its effects, each time that it comes to one.

use std::collections::BTreeSet;

use indoc::indoc;

use crate::support::story::Story;
use crate::support::{Lab, Ran};

const GROUPS: [&[&str]; 3] = [
    &["ledger write"],
    &["push", "delivery", "container start"],
    &[
        "import",
        "branch move",
        "wipe",
        "journal write",
        "plan container start",
        "plan start",
    ],
];

/// In each round one task is worked on, and the plan of the one before it runs.
fn crash_at(effects: &[&str]) {
    let mut story = Story::new(Lab::empty().on_engine(), 1);
    story.add_task("0");
    story.lab.up_once();
    let mut rounds = 2;
    for point in effects
        .iter()
        .flat_map(|effect| [format!("before {effect}"), format!("after {effect}")])
    {
        for turn in 1.. {
            story.attend();
            story.add_task("0");
            let lab = &story.lab;
            (point.ends_with("container start") && !point.contains("plan"))
                .then(|| lab.run(&["down"]).ok());
            let ran = Ran::of(
                lab.command("agentlab")
                    .args(["up", "--once"])
                    .env("AGENTLAB_CRASH_AT", format!("{point}#{turn}")),
                "",
            );
            rounds += 1;
            if ran.code.is_some() {
                assert!(
                    ran.code == Some(0) && turn > 1,
                    "{point} was not reached: {ran:?}"
                );
                break;
            }
            lab.up_once();
        }
    }
    assert_eq!(story.told(), (rounds, rounds));
    story.finish();
}

#[test]
#[ignore = "needs a Docker engine"]
fn around_each_write_of_the_ledger() {
    crash_at(GROUPS[0]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn around_each_push_delivery_and_start_of_a_workspace() {
    crash_at(GROUPS[1]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn around_an_import_and_the_start_of_a_plan() {
    crash_at(GROUPS[2]);
}

#[test]
fn no_fail_point_is_left_out() {
    let found = Lab::empty().sh(concat!(
        "grep -rho 'crash::around(\"[a-z ]*' '",
        env!("CARGO_MANIFEST_DIR"),
        "/src' | cut -d'\"' -f2"
    ));
    assert_eq!(
        found.lines().collect::<BTreeSet<_>>(),
        GROUPS.concat().into_iter().collect()
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_lock_that_was_left_in_mid_write_is_broken() {
    let mut story = Story::new(Lab::empty().on_engine(), 1);
    story.add_task("0");
    story.lab.sh(indoc! {"
        cd .git/refs
        touch heads/agentlab/ledger.lock heads/agent/script/job-1.lock remotes/origin/agentlab/ledger.lock
    "});
    story.finish();
}
