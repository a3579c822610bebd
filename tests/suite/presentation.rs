//! What people read in a terminal: the board, a review, an approval, the help and progress.

use indoc::{formatdoc, indoc};

use crate::support::lab::plan_writer;
use crate::support::{Lab, has, lacks};

/// Replaces what differs from one run of a test to the next.
fn filters() -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"/\S*/agentlab-test-\w+", "[lab]");
    settings.add_filter(r"\b[0-9a-f]{7,40}\b", "[commit]");
    settings.add_filter(r"\b\d+[smh] ago", "[time] ago");
    settings.add_filter(r"\b\d+ runs? today", "[count] today");
    settings
}

/// A task in review, with a plan and two checks, and others that ask, fail and wait.
fn busy_lab() -> Lab {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        retry: {times: 0}
        checks: {has_alert: test -e alert.yml, lint: 'echo Untidy; false'}
        PRODUCTION
    "});
    let script = formatdoc! {"
        echo 'alert: DiskFull' >alert.yml
        mkdir -p handoffs
        echo 'Added the alert.' >handoffs/alert.md
        {}
        echo 'I added the alert, and a plan that installs it.'
        ",
        plan_writer("alert", "cp alert.yml /srv/"),
    };
    lab.script("alert", "", &script);
    lab.script("asks", "", "agentlab ask 'Which disk?' >/dev/null");
    lab.script("fails", "", "exit 3");
    lab.script("later", "after: [alert]", "true");
    lab.up_once();
    lab
}

#[test]
#[ignore = "needs a Docker engine"]
fn status_review_and_approve_read_as_they_are_recorded() {
    let lab = busy_lab();
    let _filters = filters().bind_to_scope();
    insta::assert_snapshot!("status", lab.run(&["status"]).ok());
    insta::assert_snapshot!("review", lab.run(&["review", "alert"]).ok());
    insta::assert_snapshot!("approve", lab.type_in(&["approve", "alert"], "y\n").ok());
}

#[test]
fn approving_trunk_and_the_board_afterwards_read_as_they_are_recorded() {
    let lab = Lab::offline();
    lab.script("next", "", "true");
    lab.commit("tasks/broken.md", "---\npriority: [\n---\n# Broken\n");
    lab.plan("wanted", "echo wanted");
    lab.plan("unwanted", "echo unwanted");
    let _filters = filters().bind_to_scope();
    let approved = lab.type_in(&["approve", "--trunk", "--skip", "unwanted"], "y\n");
    insta::assert_snapshot!("approve_trunk", approved.ok());
    insta::assert_snapshot!("status_without_daemon", lab.run(&["status"]).ok());
}

#[test]
fn the_help_lists_the_commands_in_groups() {
    let lab = Lab::empty();
    insta::assert_snapshot!("help", lab.run(&["--help"]).ok());
    for arguments in [&["-h"][..], &["help"], &[]] {
        let ran = lab.run(arguments);
        has(ran.stdout + &ran.stderr, "Review and approve:\n  review ");
    }
    has(lab.run(&["help", "approve"]).ok(), "--rerun");
    let nested = lab.run(&["access", "--help"]).ok();
    has(&nested, "Usage: agentlab access [OPTIONS] <COMMAND>");
    has(&nested, "Commands:\n  list ");
    has(lab.run(&["aprove"]).stderr, "'approve'");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_long_wait_has_a_spinner_only_on_a_terminal() {
    let lab = Lab::new();
    lab.script("first", "", "sleep 1; touch first");
    let shown = lab.on_terminal("agentlab up --once").wait();
    has(&shown, "Working; Ctrl-C stops");
    has(&shown, "first: review");

    lab.script("second", "", "sleep 1; touch second");
    let logged = lab.up_once();
    lacks(&logged, "Working; Ctrl-C stops");
    has(&logged, "second: review");
}

#[test]
fn an_empty_root_in_the_environment_counts_as_none_for_trust_too() {
    let shown = Lab::offline().sh("AGENTLAB_ROOT= agentlab trust --yes");
    has(shown, "This machine already trusts it.");
}
