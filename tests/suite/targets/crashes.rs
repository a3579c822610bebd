//! The daemon is killed around each effect of a slot, a promotion and a rollback.

use std::fs;

use super::standing::timed_plan;
use super::undo::reversible_plan;
use super::{approve_earlier, lab_with, release, sign};
use crate::support::Lab;

/// Calls `sign_for_it` and then crashes, at each time that the daemon reaches each fail point. The
/// effects are then either `expected` or, if the outcome is reported as unknown, none.
fn crash_around(lab: &Lab, expected: &str, sign_for_it: impl Fn()) {
    for effect in [
        "ledger write",
        "journal write",
        "plan container start",
        "plan start",
    ] {
        for side in ["before", "after"] {
            for occurrence in 1.. {
                sign_for_it();
                fs::write(lab.production.join("log"), "").unwrap();
                let point = format!("{side} {effect}#{occurrence}");
                let crashed = lab.up_until_crash(&point).code.is_none();
                lab.up_once();
                let is_unknown = lab.executions().last().unwrap().ends_with("unknown");
                let effects = lab.effects();
                assert!(
                    effects == expected || (is_unknown && effects.is_empty()),
                    "{point}: {effects}"
                );
                if !crashed {
                    assert!(occurrence > 1, "{point} was not reached");
                    break;
                }
            }
        }
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_slot_runs_at_most_once() {
    let lab = Lab::new();
    // Its next slot is a day after the one that is due.
    let schedule = lab.sh("date -u -d '1 hour ago' '+%-M %-H * * *'");
    lab.commit(
        "plans/a.md",
        &timed_plan(&format!("schedule: '{schedule}'"), "echo slot >>/srv/log"),
    );
    crash_around(&lab, "slot\n", || {
        approve_earlier(&lab, &["--rerun", "a"]);
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_promotion_and_its_rollback_run_at_most_once() {
    let lab = lab_with(
        "  staging: {on_change: {paths: [app], run: 'true'}}
  production: {MOUNTS, ON_CHANGE, after: staging, promote: manual}"
            .replace("ON_CHANGE", "on_change: {paths: [app], run: 'cat app/version >>/srv/log; grep good app/version', rollback: previous}")
            .as_str(),
    );
    release(&lab, "good\n");
    lab.up_once();
    sign(&lab, &["promote", "production"]).ok();
    release(&lab, "bad\n");
    lab.up_once();
    assert_eq!(lab.effects(), "good\n");
    crash_around(&lab, "bad\ngood\n", || {
        sign(&lab, &["promote", "production"]).ok();
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_rollback_of_an_undo_runs_at_most_once() {
    let lab = Lab::new();
    lab.script("work", "", &reversible_plan("a"));
    lab.up_once();
    let approval = lab.approve(&["work"]);
    lab.up_once();
    sign(&lab, &["undo", "work"]).ok();
    lab.up_once();
    crash_around(&lab, "undid a\n", || {
        lab.approve(&["--trunk", "--rerun", &format!("undo:{approval}:plans/a.md")]);
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_signed_preview_that_a_crash_cuts_short_waits_for_a_new_signature() {
    let lab =
        lab_with("  production: {MOUNTS, ON_CHANGE, preview: {run: echo ran, network: host}}");
    lab.script("work", "", "mkdir app; touch app/version");
    lab.up_once();
    sign(&lab, &["preview", "work"]).ok();
    assert_eq!(lab.up_until_crash("after plan start#1").code, None);
    lab.up_once();
    let state = || lab.json(&["review", "work"])["previews"][0]["state"].take();
    assert_eq!(state(), "broken");

    sign(&lab, &["preview", "work"]).ok();
    lab.up_once();
    assert_eq!(state(), "passed");
}
