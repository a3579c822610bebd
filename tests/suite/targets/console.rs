//! The Production page, in a real browser.

use std::fs;

use serde_json::json;

use super::standing::timed_plan;
use super::{lab_with, release, sign};
use crate::support::browser::Browser;
use crate::support::has;

#[test]
#[ignore = "needs a Docker engine"]
fn the_production_page_shows_each_stage_and_leads_to_a_promotion() {
    let lab = lab_with(
        "  staging: {MOUNTS, ON_CHANGE, VERIFY}
  production: {MOUNTS, ON_CHANGE, VERIFY, after: staging, promote: manual, drift: diff app/version /srv/production}",
    );
    release(&lab, "one");
    lab.up_once();
    sign(&lab, &["promote", "production"]).ok();
    lab.commit(
        "plans/prune.md",
        &timed_plan("schedule: weekly\nnot_before: 2090-01-01", "true"),
    );
    release(&lab, "two");
    lab.up_once();
    fs::write(lab.production.join("production"), "by hand").unwrap();
    lab.plan("look", "true");
    lab.approve(&["--trunk"]);
    lab.up_once();

    let daemon = lab.up();
    daemon.url();
    let browser = Browser::start((1280, 1000));
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/production"));
    browser.wait_for("1 approval behind · healthy · drifted");
    has(browser.text(), "weekly, next at");
    for size in [(1280, 1000), (390, 844)] {
        browser.resize(size);
        browser.shoot(&format!("pipeline-{}", size.0));
        assert_eq!(browser.flaws(), json!([]), "{size:?}");
    }
    browser.leave_by("Promote");
    browser.wait_for("All that changes on production");
}
