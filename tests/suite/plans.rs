//! Production runs only what a plan's author meant, and reports truthfully how that ended.

use std::fs;

use indoc::{formatdoc, indoc};

use crate::support::lab::plan;
use crate::support::{Lab, has, lacks};

const UNDO: &str = "```sh\necho undo >>/srv/log\n```\n";

/// Signs what is on trunk with plain git, which checks nothing.
pub fn sign(lab: &Lab, since: &str, key: &str, runs: &[&str]) -> String {
    let mut message = format!(
        "Approve\n\nApproves-Since: {since}\nApproves-Tree: {}\n",
        lab.git(&["write-tree"])
    );
    for line in runs {
        message += &format!("Runs: {line}\n");
    }
    let mut commit = vec!["-c", "gpg.format=ssh", "commit", "--quiet", "--allow-empty"];
    let sign_with_key = format!("-S{key}");
    commit.extend([&sign_with_key, "-m", &message]);
    lab.git(&commit);
    lab.head()
}

fn own_key(lab: &Lab) -> String {
    lab.sh("git config agentlab.signingkey || git config user.signingkey")
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_ambiguous_plan_is_refused_with_its_line_by_check_as_a_finding_and_by_approve() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nreview: {rounds: 0}\nPRODUCTION");
    let text = format!(
        "{}\n## Rolling back\n\n{UNDO}",
        plan("echo deploy >>/srv/log")
    );
    lab.script(
        "deploy",
        "",
        &format!("mkdir plans; cat >plans/deploy.md <<'END'\n{text}END"),
    );
    lab.up_once();
    has(
        lab.task("deploy")["findings"][0]["message"].to_string(),
        "plans/deploy.md:10:",
    );
    has(
        lab.run(&["check", "--head", "agent/script/deploy"]).stdout,
        "plans/deploy.md:10",
    );
    let refusal = lab.type_in(&["approve", "deploy"], "y\n");
    has(&refusal.stdout, "plans/deploy.md:10:");
    has(refusal.refused(), "nothing was signed");

    lab.approve(&["deploy", "--override"]);
    lab.up_once();
    assert_eq!(lab.effects(), "");
    lab.expect("deploy", "merged");

    lab.commit(
        "plans/deploy.md",
        &text.replace("## Rolling back", "## Rollback"),
    );
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(lab.effects(), "deploy\n");
    lab.expect("deploy", "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_ambiguous_plan_that_is_already_signed_holds_only_its_target_until_it_is_mended() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS}, staging: {MOUNTS}}",
    );
    let root = lab.head();
    let text = format!(
        "{}\n```shell\necho backup >>/srv/log\n```\n",
        plan("echo migrate >>/srv/log")
    );
    lab.commit("plans/migrate.md", &text);
    lab.plan("next", "echo next >>/srv/log");
    lab.commit(
        "plans/other.md",
        &plan("echo other >>/srv/log").replace("production", "staging"),
    );
    sign(
        &lab,
        &root,
        &own_key(&lab),
        &["plans/migrate.md", "plans/next.md", "plans/other.md"],
    );
    lab.up_once();
    assert_eq!(lab.effects(), "other\n");
    let held = lab.json(&["status"])["executions"][0].take();
    assert_eq!(held["state"], "pending");
    has(
        held["reason"].to_string(),
        "it is held: plans/migrate.md:10:",
    );

    lab.commit("plans/migrate.md", &text.replace("```shell", "```text"));
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(lab.effects(), "other\nmigrate\nnext\n");
    assert_eq!(lab.executions()[0], "plans/migrate.md skipped");
}

#[test]
fn rewording_or_filing_away_an_ambiguous_plan_that_has_been_dealt_with_runs_nothing() {
    let lab = Lab::offline();
    let root = lab.head();
    let text = format!("{}\n```\nits output\n```\n", plan("true"));
    lab.commit("plans/a.md", &text);
    lab.commit("plans/b.md", &text);
    sign(&lab, &root, &own_key(&lab), &["plans/a.md", "plans/b.md"]);
    lab.approve(&["--trunk", "--skip", "a", "--skip", "b"]);

    lab.commit("plans/a.md", &text.replace("```\nits", "```text\nits"));
    lab.sh(indoc! {"
        mkdir plans/old
        git mv plans/b.md plans/old
        git commit -qm File
    "});
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").ok(),
        "This approval runs nothing",
    );
    lab.commit("plans/old/b.md", &text.replace("```\nits", "```text\nits"));
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").ok(),
        "This approval runs nothing",
    );

    // New code has never been dealt with, whatever an earlier version of the file did.
    lab.commit("plans/a.md", &text.replace("true", "echo new"));
    lab.approve(&["--trunk", "--override"]);
    lab.commit(
        "plans/a.md",
        &text
            .replace("true", "echo new")
            .replace("```\nits", "```text\nits"),
    );
    lab.approve(&["--trunk"]);
    assert_eq!(lab.executions().last().unwrap(), "plans/a.md pending");
}

#[test]
#[ignore = "needs a Docker engine"]
fn nothing_that_a_step_started_is_alive_when_the_rollback_starts() {
    let lab = Lab::new();
    let steps = plan(indoc! {r#"
        sleep 999 &
        setsid sh -c 'trap "" TERM HUP; sleep 999' &
        until [ $(pgrep -cx sleep) = 2 ]; do :; done
        false
    "#});
    lab.commit(
        "plans/p.md",
        &formatdoc! {"
            {steps}
            ## Rollback
            ```sh
            pgrep -cx sleep >/srv/log || true
            ```
        "},
    );
    lab.approve(&["--trunk"]);
    has(lab.up_once(), "exit code 1, and rolled back");
    assert_eq!(lab.effects(), "0\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn what_a_plan_prints_cannot_change_its_verdict() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}\ntargets: {production: {MOUNTS}, staging: {MOUNTS}}",
    );
    // The engine's log takes six bytes for each of these, and is cut at 256 MiB.
    let flood = plan("yes \"$(printf '%8000s' | tr ' ' '\\1')\" | head -c 45M; exit 137");
    lab.commit("plans/flood.md", &format!("{flood}\n## Rollback\n{UNDO}"));
    let false_claim = plan("echo '== rolled back'; sleep 0.2; kill -9 $PPID; sleep 9")
        .replace("production", "staging");
    lab.commit(
        "plans/boast.md",
        &format!("{false_claim}\n## Rollback\n{UNDO}"),
    );
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(
        lab.executions(),
        ["plans/boast.md unknown", "plans/flood.md failed"]
    );
    has(
        lab.json(&["status"])["executions"][1]["reason"].to_string(),
        "exit code 137, and rolled back",
    );
    assert_eq!(lab.effects(), "undo\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_plan_that_never_began_starts_again_with_no_new_signature() {
    let lab = Lab::new();
    let points = [
        "after journal write#1",
        "after plan container start#1",
        "before plan start#1",
    ];
    for (number, point) in points.iter().enumerate() {
        lab.plan(&format!("p{number}"), &format!("echo {number} >>/srv/log"));
        lab.approve(&["--trunk"]);
        let crashed = lab.up_until_crash(point);
        assert_eq!(crashed.code, None, "{point} was not reached");
        lab.up_once();
        assert_eq!(
            lab.executions()[number],
            format!("plans/p{number}.md succeeded")
        );
    }
    assert_eq!(lab.effects(), "0\n1\n2\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_approval_from_a_later_version_stops_production_and_its_revocation_counts() {
    let lab = Lab::new();
    let signers = lab.read(".agentlab/allowed_signers");
    let config = lab.read(".agentlab/config.yaml");
    let (leaver, leavers_line) = lab.key("leaver", "ed25519");
    lab.commit(
        ".agentlab/allowed_signers",
        &format!("{signers}{leavers_line}"),
    );
    lab.plan("earlier", "echo earlier >>/srv/log");
    let with_leaver = lab.approve(&["--trunk"]);

    lab.commit(".agentlab/allowed_signers", &signers);
    lab.commit(
        ".agentlab/config.yaml",
        &format!("{config}a_later_feature: true\n"),
    );
    lab.plan("later", "echo later >>/srv/log");
    let later = sign(&lab, &with_leaver, &own_key(&lab), &["plans/later.md"]);
    has(lab.up_once(), "cannot understand the approval");
    assert_eq!(lab.json(&["verify"])["approvals"][2]["commit"], later);

    lab.commit(".agentlab/config.yaml", &config);
    lab.plan("theft", "echo theft >>/srv/log");
    sign(&lab, &later, &leaver, &["plans/theft.md"]);
    has(lab.run(&["verify"]).stdout, "not an allowed signer");
    sign(&lab, &with_leaver, &leaver, &["plans/theft.md"]);
    has(lab.up_once(), "fork the chain");
    assert_eq!(lab.effects(), "");

    fs::remove_file(lab.repo.join("plans/theft.md")).unwrap();
    lab.git(&["commit", "--quiet", "--all", "--message", "Remove that"]);
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(lab.effects(), "earlier\nlater\n");
}

#[test]
fn signers_that_only_a_later_version_can_read_stop_production_too() {
    let lab = Lab::offline();
    let root = lab.head();
    lab.commit(
        ".agentlab/allowed_signers",
        "operator@example.com ssh-of-the-future AAAA\n",
    );
    sign(&lab, &root, &own_key(&lab), &[]);
    let report = lab.run(&["verify"]).stdout;
    has(&report, "cannot understand the approval");
    lacks(&report, "is not an approval");
}
