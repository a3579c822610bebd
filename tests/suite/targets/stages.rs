//! Stages, promotions and windows.

use indoc::indoc;
use serde_json::json;

use super::{installed, lab_with, reason_on, release, sign, target};
use crate::support::{Lab, has, lacks, rest_of_line};

const STAGES: &str = "  staging: {MOUNTS, ON_CHANGE, VERIFY}
  production: {MOUNTS, ON_CHANGE, VERIFY, after: staging}";

#[test]
#[ignore = "needs a Docker engine"]
fn a_failure_in_staging_is_rolled_back_and_never_reaches_production() {
    let lab = lab_with(STAGES);
    let good = release(&lab, "one");
    lab.up_once();
    lab.script("work", "", "printf broken >app/version");
    lab.up_once();
    let shown = sign(&lab, &["approve", "work"]).ok();
    has(
        &shown,
        "the last files that succeeded there, if any, are deployed again",
    );
    has(&shown, "until the same change has succeeded on staging");
    lab.up_once();

    assert_eq!(
        lab.effects(),
        "staging one\nproduction one\nstaging broken\nstaging one\n"
    );
    assert_eq!(reason_on(&lab, "production"), "held_by_stage");
    lab.expect("work", "merged");
    let staging = target(&lab, "staging");
    assert_eq!(
        [&staging["deployed"], &staging["behind"], &staging["health"]],
        [&json!(good), &json!(1), &json!("healthy")]
    );

    lab.commit("app/version", "two");
    let shown = sign(&lab, &["approve", "--trunk"]).ok();
    has(&shown, "-one");
    lacks(&shown, "+broken");
    let mended = lab.head();
    lab.up_once();
    lacks(lab.effects(), "production broken");
    assert_eq!(installed(&lab, "production"), "two");
    assert_eq!(target(&lab, "production")["deployed"], json!(mended));
    lab.expect("work", "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn skipping_a_stage_does_not_let_its_files_through() {
    let lab = lab_with(STAGES);
    lab.commit("app/version", "one");
    lab.approve(&["--trunk", "--skip", "staging"]);
    lab.up_once();
    assert_eq!(lab.effects(), "");
    assert_eq!(reason_on(&lab, "production"), "held_by_stage");

    lab.approve(&["--trunk", "--rerun", "staging"]);
    lab.up_once();
    assert_eq!(lab.effects(), "staging one\nproduction one\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_promotion_ships_what_staging_has_and_shows_all_that_production_lacks() {
    let lab = lab_with(&STAGES.replace("after: staging", "after: staging, promote: manual"));
    has(
        sign(&lab, &["promote", "production"]).refused(),
        "no deploy has succeeded on staging",
    );
    lab.commit("app/first", "an earlier change\n");
    release(&lab, "one");
    let tested = release(&lab, "two");
    lab.up_once();
    release(&lab, "broken");
    lab.up_once();
    assert_eq!(installed(&lab, "production"), "");
    assert_eq!(target(&lab, "production")["behind"], 3);

    has(
        lab.run(&["promote", "production", "--yes", "--head", &tested])
            .refused(),
        "not the head",
    );
    let shown = lab
        .run(&["promote", "production", "--yes", "--head", &lab.head()])
        .ok();
    has(&shown, "+an earlier change");
    has(&shown, "+two");
    lacks(&shown, "+broken");
    lab.up_once();
    assert_eq!(installed(&lab, "production"), "two");
    assert_eq!(target(&lab, "production")["deployed"], json!(tested));
    has(
        sign(&lab, &["promote", "production"]).ok(),
        "nothing to promote",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_deploy_that_was_skipped_is_shown_when_the_next_would_ship_it() {
    let lab = lab_with("  production: {MOUNTS, ON_CHANGE}");
    release(&lab, "one");
    lab.up_once();
    lab.commit("app/risky", "not yet\n");
    lab.approve(&["--trunk", "--skip", "production"]);
    lab.script("work", "", "printf two >app/version");
    lab.up_once();
    has(lab.run(&["review", "work"]).ok(), "+not yet");
    has(sign(&lab, &["approve", "work"]).ok(), "+not yet");
}

#[test]
#[ignore = "needs a Docker engine"]
fn nothing_starts_outside_the_window_without_a_signature_for_that() {
    let day = Lab::empty().sh("LC_ALL=C date -u -d '3 days' +%a");
    let lab = lab_with(&format!(
        "  production: {{MOUNTS, ON_CHANGE, window: '{day} 02:00-05:00'}}"
    ));
    release(&lab, "one");
    lab.up_once();
    assert_eq!(lab.effects(), "");
    assert_eq!(reason_on(&lab, "production"), "awaits_window");

    has(
        sign(&lab, &["approve", "--trunk", "--now"]).ok(),
        "start outside its window",
    );
    release(&lab, "two");
    lab.up_once();
    assert_eq!(lab.effects(), "production one\n");
}

#[test]
fn a_config_that_could_never_work_is_refused_before_it_is_signed() {
    let lab = Lab::offline();
    let config = indoc! {"
        version: 1
        agents: {a: {kind: claude}}
        targets:
    "};
    for (targets, cause) in [
        ("{a: {after: b}, b: {after: a}}", "leads back to itself"),
        ("{a: {after: nowhere}}", "not under `targets`"),
        ("{a: {quorum: 2}}", "the quorum of a is 2"),
        (
            "{a: {approvers: [stranger@example.com]}}",
            "for only 0 of its approvers",
        ),
        ("{a: {window: '03:00-03:00'}}", "never open"),
        ("{a: {verify: ''}}", "could never fail"),
        ("{a: {promote: manual}}", "needs an `on_change`"),
    ] {
        let head = lab.commit(".agentlab/config.yaml", &format!("{config}  {targets}\n"));
        has(sign(&lab, &["approve", "--trunk"]).refused(), cause);
        assert_eq!(lab.head(), head);
        let check = lab.run(&["check"]);
        assert_eq!(check.code, Some(1));
        has(check.stdout, cause);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_script_that_failed_in_staging_never_runs_in_production() {
    let deploy = "MOUNTS, on_change: {paths: [app], run: sh deploy.sh}";
    let lab = lab_with(&format!(
        "  staging: {{{deploy}}}\n  production: {{{deploy}, after: staging}}"
    ));
    lab.commit(
        "deploy.sh",
        "echo broken $AGENTLAB_TARGET >>/srv/log; false",
    );
    release(&lab, "one");
    lab.up_once();
    lab.commit("deploy.sh", "echo mended $AGENTLAB_TARGET >>/srv/log");
    lab.approve(&["--trunk", "--rerun", "staging"]);
    lab.up_once();
    assert_eq!(lab.effects(), "broken staging\nmended staging\n");

    let status = lab.run(&["status"]).ok();
    let advice = rest_of_line(&status, "trunk's files: `agentlab ").trim_end_matches('`');
    sign(&lab, &Vec::from_iter(advice.split(' '))).ok();
    lab.up_once();
    assert!(
        lab.effects()
            .ends_with("mended staging\nmended production\n")
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_that_is_undone_while_it_waits_for_the_window_never_ships() {
    let day = Lab::empty().sh("LC_ALL=C date -u -d '3 days' +%a");
    let lab = lab_with(&format!(
        "  production: {{MOUNTS, ON_CHANGE, window: '{day} 02:00-05:00'}}"
    ));
    release(&lab, "one");
    lab.script("work", "", "printf two >app/version");
    lab.up_once();
    lab.approve(&["work"]);
    sign(&lab, &["undo", "work", "--now"]).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "production one\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_stage_whose_health_check_gives_no_answer_holds_the_next() {
    let lab = lab_with("  staging: {MOUNTS, ON_CHANGE}\n  production: {MOUNTS, after: staging}");
    release(&lab, "one");
    lab.up_once();
    lab.reconfigure("staging: {", "staging: {verify: 'true', secrets: [UNSET], ");
    lab.plan("next", "echo ran >>/srv/log");
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(reason_on(&lab, "production"), "held_by_stage");

    lab.reconfigure("secrets: [UNSET], ", "");
    lab.up_once();
    assert_eq!(lab.effects(), "staging one\nran\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_deploy_that_waits_gives_way_to_a_later_one_unless_a_plan_lies_between() {
    let lab = lab_with(STAGES);
    release(&lab, "one");
    release(&lab, "two");
    lab.plan("migrate", "echo production migrated >>/srv/log");
    release(&lab, "three");
    lab.up_once();
    let effects = lab.effects();
    let on_production: Vec<&str> = effects
        .lines()
        .filter_map(|line| line.strip_prefix("production "))
        .collect();
    assert_eq!(on_production, ["two", "migrated", "three"]);
}
