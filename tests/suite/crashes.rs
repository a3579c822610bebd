//! The daemon is killed before and after each of its effects, at each time that it performs one.

use std::collections::BTreeSet;

use indoc::indoc;

use crate::projects::forges::crashes::{DELIVERY_EFFECTS, TICKET_EFFECTS};
use crate::support::Lab;
use crate::support::story::Story;

/// Every effect that has fail points, divided among three tests so that they run side by side.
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

/// The story has no services, so the tests of services kill the daemon before and after this one.
const SERVICE_START: &str = "service start";

/// In each round one task is worked on, and the plan of the one before it runs.
fn crash_at(effects: &[&str]) {
    let mut story = Story::new(Lab::empty().on_engine(), 1);
    story.add_task("0");
    story.lab.up_once();
    // The story's own unapproved task, and the one above.
    let mut tasks = 2;
    for effect in effects {
        tasks += crash_at_each_occurrence(&mut story, &format!("before {effect}"));
        tasks += crash_at_each_occurrence(&mut story, &format!("after {effect}"));
    }
    // Each task's review was announced, in exactly one message.
    assert_eq!(story.notified("task").len(), tasks);
    assert_eq!(story.notified("id").len(), tasks);
    story.finish();
}

/// Crashes at the first occurrence of `point`, then at the second, and so on until the daemon
/// finishes without reaching it. Returns how many tasks that took.
fn crash_at_each_occurrence(story: &mut Story, point: &str) -> usize {
    let is_workspace_start = point.ends_with("container start") && !point.contains("plan");
    let mut occurrence = 1;
    loop {
        story.attend();
        story.add_task("0");
        if is_workspace_start {
            story.lab.run(&["down"]).ok();
        }
        let ran = story.lab.up_until_crash(&format!("{point}#{occurrence}"));
        if ran.code.is_some() {
            assert_eq!(ran.code, Some(0), "{point}: {ran:?}");
            assert!(occurrence > 1, "{point} was not reached: {ran:?}");
            return occurrence;
        }
        story.lab.up_once();
        occurrence += 1;
    }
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
        "grep -rho 'fail_points::around(\"[a-z ]*' '",
        env!("CARGO_MANIFEST_DIR"),
        "/src' | cut -d'\"' -f2"
    ));
    let mut tested: BTreeSet<&str> = GROUPS.concat().into_iter().collect();
    tested.insert(SERVICE_START);
    tested.extend(DELIVERY_EFFECTS);
    tested.extend(TICKET_EFFECTS);
    assert_eq!(found.lines().collect::<BTreeSet<_>>(), tested);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_lock_that_was_left_in_mid_write_is_broken() {
    let mut story = Story::new(Lab::empty().on_engine(), 1);
    story.add_task("0");
    story.lab.sh(indoc! {"
        cd .git/refs
        touch heads/agentlab/ledger.lock heads/agent/script/job-1.lock
        touch remotes/origin/agentlab/ledger.lock
    "});
    story.finish();
}
