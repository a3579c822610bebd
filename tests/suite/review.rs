//! Between an agent's first attempt and a person's signature.

use indoc::indoc;

use crate::runs::TWO_HALVES;
use crate::support::{Lab, Ran, array, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_failing_check_or_a_finding_goes_back_a_bounded_number_of_times() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED, lane: [out]}}
        checks: {fine: 'touch litter', tidy: '! grep -qs mess out || { echo Untidy; false; }'}
    "});
    lab.script(
        "mends",
        "",
        "if grep -q '^> Untidy' /tmp/briefing; then echo tidy >out; else echo mess >out; fi",
    );
    lab.script(
        "strays",
        "",
        indoc! {"
            echo tidy >out
            if grep -q '^- lane: stray' /tmp/briefing; then rm stray; else touch stray; fi
        "},
    );
    lab.script("never", "", "echo mess >>out");
    lab.up_once();

    for id in ["mends", "strays"] {
        has(lab.expect(id, "review"), "ready");
        assert_eq!(
            lab.history(id),
            ["script request: finished", "script sent back: finished"]
        );
        assert_eq!(lab.changed(id), "out");
    }
    has(lab.expect("never", "review"), "it fails tidy");
    assert_eq!(lab.history("never").len(), 3);
    for shown in [
        lab.run(&["review", "never"]).ok(),
        lab.type_in(&["approve", "never"], "y\n").ok(),
    ] {
        has(shown, "  passed  fine\n  failed  tidy\n  │ Untidy\n");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn cancelling_or_editing_stops_a_live_run_and_keeps_its_work() {
    let lab = Lab::new();
    let _daemon = lab.up();
    lab.script("cancelled", "", &format!("trap '' TERM; {TWO_HALVES}"));
    lab.wait_for_log("cancelled", "working");
    lab.run(&["cancel", "cancelled"]).ok();
    lab.wait_for("cancelled", "cancelled");
    assert_eq!(lab.changed("cancelled"), "first");
    lacks(lab.exec("script", "ps -e -o args").ok(), "sleep");

    lab.script("edited", "", TWO_HALVES);
    lab.wait_for_log("edited", "working");
    lab.script("edited", "labels: [only-a-label]", TWO_HALVES);
    lab.script("edited", "", &format!("{TWO_HALVES}; touch third"));
    lab.wait_for("edited", "review");
    assert_eq!(
        lab.history("edited"),
        ["script request: cancelled", "script request: finished"]
    );
    assert_eq!(lab.changed("edited"), "first\nsecond\nthird");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_persons_commits_on_the_branch_are_kept_and_built_on() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nchecks: {any: 'true'}");
    lab.script("shared", "", "ls >seen");
    lab.up_once();
    lab.git(&["switch", "--quiet", "agent/script/shared"]);
    let theirs = lab.commit("by-hand", "mine\n");
    lab.git(&["switch", "--quiet", "main"]);
    has(
        lab.run(&["review", "shared"]).ok(),
        "before the latest commits",
    );

    lab.run(&["revise", "shared", "true"]).ok();
    lab.up_once();
    has(lab.on_branch("shared", "seen"), "by-hand");
    lab.git(&[
        "merge-base",
        "--is-ancestor",
        &theirs,
        "agent/script/shared",
    ]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_conflict_shows_as_soon_as_trunk_moves_and_the_agent_can_resolve_it() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nreview: {updates: 0}");
    // The agent leaves the merge uncommitted, and at first unresolved. The brackets keep the
    // pattern from matching this script, which is in the briefing too.
    let script = indoc! {"
        if grep -q '^- conflict: page' /tmp/briefing; then echo both >page
        elif grep -q 'git merge mai[n].,' /tmp/briefing; then git merge main || true
        else echo theirs >page
        fi
        exit
    "};
    lab.script("page", "", script);
    lab.up_once();
    has(lab.expect("page", "review"), "ready");
    lab.commit("page", "ours\n");
    has(
        lab.expect("page", "review"),
        "conflicts in page: `agentlab revise page --update`",
    );
    has(lab.run(&["approve", "page"]).refused(), "--update");

    lab.run(&["revise", "page", "--update"]).ok();
    lab.up_once();
    has(lab.expect("page", "review"), "ready");
    assert_eq!(
        lab.history("page").last().unwrap(),
        "script sent back: finished"
    );
    lab.approve(&["page"]);
    assert_eq!(lab.read("page"), "both\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_second_opinion_is_advice_and_changes_nothing() {
    let criticism = indoc! {r#"
        grep -c "^> +risky"
        rm out
        agentlab ask Why
        curl -s 127.0.0.2:1 >&2
        echo "**Verdict:** revise"
    "#};
    let critic = serde_json::json!({
        "kind": "command",
        "command": ["sh", "-c", criticism],
        "egress": ["127.0.0.2:1"],
    });
    let lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}, critic: {critic}}}\nreview: {{by: [script, critic]}}"
    ));
    lab.script("work", "", "echo risky >out");
    lab.up_once();
    lab.up_once();

    let review = lab.json(&["review", "work"]);
    assert_eq!(review["opinion"]["agent"], "critic");
    assert_eq!(review["opinion"]["verdict"], "revise");
    has(
        lab.run(&["review", "work"]).ok(),
        "critic would revise; this is advice\n  │ 1\n",
    );
    assert_eq!(review["reach"][0]["is_allowed"], false);
    has(
        lab.run(&["logs", "work", "--opinion"]).ok(),
        "this run has no tools",
    );
    assert_eq!(array(&lab.json(&["show", "work"])["opinions"]).len(), 1);
    lab.approve(&["work"]);
    assert_eq!(lab.read("out"), "risky\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn in_a_terminal_review_is_coloured_and_paged() {
    let lab = Lab::new();
    lab.script("work", "", "echo new >out");
    lab.up_once();
    let in_terminal = |pager: &str| {
        let mut command = lab.command("script");
        command.args(["-qec", "agentlab review work", "/dev/null"]);
        command.env("TERM", "xterm").env("PAGER", pager);
        Ran::of(&mut command, "").ok()
    };
    has(in_terminal("sed 's/^/paged /'"), "paged \u{1b}[32m+new");
    has(in_terminal("no-such-pager"), "\n\u{1b}[32m+new");
}

#[test]
#[ignore = "needs a Docker engine"]
fn checks_that_the_daemons_end_cut_short_run_again_and_the_agent_does_not() {
    for is_killed in [false, true] {
        let lab = Lab::with(indoc! {"
            agents: {script: {SCRIPTED}}
            review: {rounds: 0}
            checks: {slow: 'echo begun; test -e /home/agent/go || sleep 900; false'}
        "});
        lab.script("work", "", "echo once >>out");
        let daemon = lab.up();
        lab.wait_for_log("work", "│ begun");
        if !is_killed {
            daemon.interrupt();
            daemon.wait_for_log("stopped");
        }
        drop(daemon);
        lab.exec("script", "touch ~/go").ok();
        lab.up_once();
        has(lab.expect("work", "review"), "it fails slow");
        assert_eq!(lab.history("work").len(), 1);
        assert_eq!(lab.on_branch("work", "out"), "once");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn calling_off_a_revision_of_landed_work_leaves_it_done() {
    let lab = Lab::new();
    lab.script("work", "", "touch out");
    lab.up_once();
    lab.approve(&["work"]);
    lab.run(&["revise", "work", "More."]).ok();
    lab.run(&["cancel", "work"]).ok();
    lab.expect("work", "done");
}
