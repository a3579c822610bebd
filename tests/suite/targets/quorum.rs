//! Targets that need several people.

use serde_json::json;

use super::standing::timed_plan;
use super::undo::reversible_plan;
use super::{lab_with, reason_on, release, sign};
use crate::support::client::{Client, Passkey};
use crate::support::lab::{plan, text};
use crate::support::model::{Model, Reply};
use crate::support::{Lab, Ran, has, lacks, wait_until};

const SIGNERS: &str = ".agentlab/allowed_signers";
const CONFIG: &str = ".agentlab/config.yaml";

/// Lists a new key under this name, unapproved, and returns its path.
fn list_key(lab: &Lab, file: &str, person: &str) -> String {
    let (key, line) = lab.key(file, "ed25519");
    let (_, public) = line.split_once(' ').unwrap();
    lab.commit(SIGNERS, &format!("{}{person} {public}", lab.read(SIGNERS)));
    key
}

fn sign_as(lab: &Lab, key: &str, arguments: &[&str]) -> Ran {
    lab.git(&["config", "agentlab.signingKey", key]);
    let ran = sign(lab, arguments);
    lab.git(&["config", "--unset", "agentlab.signingKey"]);
    ran
}

/// `production` needs the operator and one more. Returns the key of that other person.
fn with_quorum(lab: &Lab) -> String {
    let key = list_key(lab, "second", "second@example.com");
    lab.reconfigure("production: {", "production: {quorum: 2, ");
    key
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_quorum_counts_people_and_tells_whoever_is_still_needed() {
    let hook = Model::start(|_| Reply::json(200, &json!({})));
    let lab = lab_with(&format!(
        "  production: {{MOUNTS, ON_CHANGE}}
channels:
  second: {{kind: webhook, url: '{0}/second', secret: HOOK, approver: second@example.com}}
  third: {{kind: webhook, url: '{0}/third', secret: HOOK, approver: third@example.com}}",
        hook.url
    ))
    .with_secrets(&[("HOOK", "a-made-up-value-123")]);
    let operator = lab
        .read(SIGNERS)
        .lines()
        .find(|line| !line.starts_with('#'))
        .unwrap()
        .to_owned();
    let operator = operator.split(' ').next().unwrap();
    let spare = list_key(&lab, "spare", operator);
    let third = list_key(&lab, "third", "third@example.com");
    let approvers = format!("approvers: ['{operator}', second@example.com], on_change:");
    lab.commit(CONFIG, &lab.read(CONFIG).replace("on_change:", &approvers));
    let second = with_quorum(&lab);

    let approval = release(&lab, "one");
    lab.up_once();
    assert_eq!(reason_on(&lab, "production"), "awaits_endorsement");
    let told = hook.received();
    assert_eq!(told.len(), 1);
    assert_eq!(told[0].path, "/second");
    has(told[0].text(), "agentlab endorse");

    has(
        lab.run(&["endorse", &approval]).refused(),
        "would not count",
    );
    for key in [&spare, &third] {
        has(
            sign_as(&lab, key, &["endorse", &approval]).refused(),
            "would not count",
        );
    }
    lab.up_once();
    assert_eq!(lab.effects(), "");

    has(
        sign_as(&lab, &second, &["endorse", &approval[..10]]).ok(),
        "+one",
    );
    lab.up_once();
    assert_eq!(lab.effects(), "production one\n");
    has(lab.run(&["verify"]).ok(), "endorsed by second@example.com");
    has(lab.run(&["audit"]).ok(), "endorsed by second@example.com");
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_person_cannot_get_round_a_quorum() {
    let lab = lab_with("  production: {MOUNTS, drift: sh drift.sh}\n  other: {MOUNTS}");
    lab.commit("drift.sh", "echo agreed; exit 1\n");
    let second = with_quorum(&lab);
    let before = lab.head();
    let is_waiting = || lab.json(&["status"])["trunk"]["reason_code"] == "awaits_endorsement";

    // Not by lowering it, or by listing a key of their own under another name.
    let config = lab.read(CONFIG);
    lab.plan("a", "echo ran >>/srv/log");
    lab.reconfigure("quorum: 2", "quorum: 1");
    assert!(is_waiting());
    let withdrawn = lab.head();
    lab.commit(CONFIG, &config);
    has(
        sign_as(&lab, &second, &["endorse", &withdrawn]).refused(),
        "withdrawn",
    );
    let puppet = list_key(&lab, "puppet", "puppet@example.com");
    let approval = lab.approve(&["--trunk"]);
    assert!(is_waiting());
    sign_as(&lab, &puppet, &["endorse", &approval]).refused();

    // Not by making their own commit the root.
    has(
        lab.run(&["trust", "--yes", &approval]).refused(),
        "has a quorum",
    );
    has(
        lab.run(&["up", "--once", "--root", &approval]).refused(),
        "has a quorum",
    );

    // Not through a target with the same folder, or through a script that runs by itself.
    lab.sh(&format!(
        "git checkout {before} -- .agentlab && git rm -q plans/a.md"
    ));
    lab.commit("drift.sh", "echo alone; exit 1\n");
    lab.approve(&["--trunk"]);
    lab.commit(
        "plans/b.md",
        &plan("echo ran >>/srv/log").replace("production", "other"),
    );
    let approval = lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(reason_on(&lab, "other"), "awaits_endorsement");
    assert_eq!(super::target(&lab, "production")["drift_output"], "agreed");
    assert_eq!(lab.effects(), "");

    // Whoever completes the quorum is shown that script too.
    has(
        sign_as(&lab, &second, &["endorse", &approval]).ok(),
        "+echo alone",
    );
    lab.up_once();
    assert_eq!(lab.effects(), "ran\n");

    lab.reconfigure("quorum: 2", "quorum: 1");
    sign_as(&lab, &second, &["endorse", &lab.head()]).ok();
    assert_eq!(lab.json(&["status"])["trunk"]["reason"], json!(null));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_passkey_endorses_and_undoes_and_its_owner_reads_the_output() {
    let console = "https://lab.example.com";
    let lab = lab_with(&format!(
        "  production: {{MOUNTS}}\nconsole: {{url: '{console}'}}"
    ));
    let passkey = Passkey::at(console);
    let key = passkey.public().to_openssh().unwrap();
    lab.commit(
        SIGNERS,
        &format!("{}phone@example.com {key}\n", lab.read(SIGNERS)),
    );
    lab.reconfigure("production: {", "production: {quorum: 2, ");
    lab.script(
        "work",
        "",
        &reversible_plan("a").replace("echo did a >>", "echo did a | tee -a "),
    );
    lab.up_once();
    let approval = lab.approve(&["work"]);

    let daemon = lab.up();
    let client = Client {
        host: "lab.example.com".into(),
        ..Client::new(&lab, &daemon, "operator")
    };
    let sign_by_passkey = |action: &str, subject: &str| {
        has(
            client.page(&format!("/review?{action}={subject}")),
            "Approve with a passkey",
        );
        let offer = client.get(&format!("/offer?{action}={subject}"))["offer"].take();
        let mut request = json!({action: subject, "offer": offer});
        let challenge = client.post("/approvals/challenge", request.clone()).json();
        request["at"] = challenge["at"].clone();
        request["assertion"] = passkey.assertion(&challenge["challenge"]);
        text(&client.post("/approvals", request).json()["commit"]).to_owned()
    };
    wait_until("it is offered", || {
        client.page("/").contains("Read and endorse")
    });
    sign_by_passkey("endorse", &approval);
    wait_until("it is done", || {
        client.get("/status")["tasks"][0]["state"] == "done"
    });
    let id = client.get("/status")["executions"][0]["id"].take();
    has(
        client.page(&format!("/api/v1/executions/{}/log", text(&id))),
        "did a",
    );

    let undo = sign_by_passkey("undo", "work");
    lacks(lab.effects(), "undid");
    sign(&lab, &["endorse", &undo]).ok();
    wait_until("it is rolled back", || lab.effects() == "did a\nundid a\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_person_can_stop_a_plan_and_cannot_have_the_next_run_without_it() {
    let lab = lab_with("  production: {MOUNTS}");
    let second = with_quorum(&lab);
    lab.plan("a-backup", "echo backup >>/srv/log");
    lab.plan("b-drop", "echo drop >>/srv/log");
    let approval = lab.approve(&["--trunk"]);

    // A commit that somebody signs for another purpose endorses nothing.
    lab.write("tasks/note.md", "---\nstatus: draft\n---\nLater.\n");
    lab.sh(&format!(
        "git add tasks; git -c gpg.format=ssh commit -q -S{second} -m Note --trailer Endorses:{approval}"
    ));
    has(
        lab.run(&["verify"]).ok(),
        "an endorsement is a new, empty commit",
    );
    sign_as(&lab, &second, &["endorse", &approval]).ok();

    let skip = lab.approve(&["--trunk", "--skip", "a-backup"]);
    lab.up_once();
    assert_eq!(lab.effects(), "");
    sign_as(&lab, &second, &["endorse", &skip]).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "drop\n");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_endorser_is_shown_the_script_that_a_promotion_runs_and_is_asked_before_a_first_slot() {
    let lab = lab_with("  staging: {on_change: {paths: [app], run: 'true'}}
  production: {MOUNTS, after: staging, promote: manual, on_change: {paths: [app], run: sh deploy.sh}}");
    lab.commit("deploy.sh", "echo agreed\n");
    let second = with_quorum(&lab);
    lab.commit("deploy.sh", "echo alone\n");
    release(&lab, "one");
    lab.up_once();
    lab.commit("deploy.sh", "echo agreed\n");
    lab.approve(&["--trunk"]);
    sign(&lab, &["promote", "production"]).ok();
    has(
        sign_as(&lab, &second, &["endorse", &lab.head()]).ok(),
        "+echo alone",
    );

    lab.commit(
        "plans/a.md",
        &timed_plan("schedule: daily\nnot_before: 2090-01-01", "true"),
    );
    let approval = lab.approve(&["--trunk"]);
    assert_eq!(
        lab.json(&["status"])["endorsements"][0]["approval"],
        json!(approval)
    );
}

#[test]
fn the_join_of_a_fork_is_endorsed_by_a_key_that_only_one_side_lists() {
    let lab = Lab::offline();
    let base = lab.head();
    let second = with_quorum(&lab);
    let tree = lab.git(&["rev-parse", &format!("{base}^{{tree}}")]);
    let message = format!("Stale\n\nApproves-Since: {base}\nApproves-Tree: {tree}");
    let stale = lab.git(&["commit-tree", "-S", "-p", &base, "-m", &message, &tree]);
    lab.git(&["merge", "--quiet", "--no-edit", &stale]);
    assert_eq!(
        lab.json(&["status"])["trunk"]["reason_code"],
        "chain_forked"
    );

    let join = lab.approve(&["--trunk"]);
    assert_eq!(
        lab.json(&["status"])["trunk"]["reason_code"],
        "chain_forked"
    );
    sign_as(&lab, &second, &["endorse", &join]).ok();
    assert_eq!(lab.json(&["status"])["trunk"]["approved"], json!(join));
}
