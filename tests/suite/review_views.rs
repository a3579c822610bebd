//! The terminal, the console, the JSON and a pull request give the same review, and the terminal
//! and the console make the same checks of an approval.

use std::sync::Mutex;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::model::{Model, Reply};
use crate::support::{Lab, has, wait_until};

/// The task's review as the terminal and the console show it.
fn rendered_reviews(lab: &Lab, id: &str) -> [String; 2] {
    let daemon = lab.up();
    let page = Client::new(lab, &daemon, "viewer").page(&format!("/review?task={id}"));
    [lab.run(&["review", id]).stdout, page]
}

/// A stand-in for GitHub that takes one pull request, and every change to it.
fn forge() -> Model {
    let pulls = Mutex::new(Vec::new());
    Model::start(move |request| {
        let mut pulls = pulls.lock().unwrap();
        if request.method == "POST" && request.path.ends_with("/pulls") {
            let head = json!({"ref": request.body["head"], "repo": {"full_name": "ops/control"}});
            pulls.push(json!({"number": 1, "head": head, "base": {"ref": "main"}}));
            Reply::json(201, &pulls[0])
        } else if request.method != "GET" {
            Reply::json(201, &json!({}))
        } else if request.path.contains("/pulls?state=open") {
            Reply::json(200, &json!(*pulls))
        } else {
            Reply::json(200, &json!([]))
        }
    })
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_approval_in_a_terminal_is_refused_if_the_branch_moves_while_it_is_read() {
    let lab = Lab::new();
    lab.script("work", "", "touch work");
    lab.up_once();
    let trunk = lab.head();
    let mut terminal = lab.on_terminal("agentlab approve work");
    terminal.wait_for_log("Sign this?");
    lab.sh("git switch -q agent/script/work; git commit -qm More --allow-empty; git switch -q -");
    terminal.enter("y");
    has(
        terminal.wait_for_any_exit(),
        "agent/script/work has moved since this was shown",
    );
    assert_eq!(lab.head(), trunk);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_pull_request_says_when_the_checks_are_of_an_earlier_commit() {
    let forge = forge();
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED}}}}
        checks: {{any: 'true'}}
        remote: {{poll: 500ms}}
        forge: {{kind: github, url: '{}', repo: ops/control, secret: FORGE_TOKEN}}
        ",
        forge.url,
    })
    .with_secrets(&[("FORGE_TOKEN", "made-up-token")]);
    lab.script("work", "", "touch work");
    let laptop = lab.laptop(&lab.with_remote());
    let wait_for_description = |words: &str| {
        wait_until(&format!("the pull request says {words:?}"), || {
            let requests = forge.received();
            let mut bodies = requests.iter().map(|request| request.body.to_string());
            bodies.any(|body| body.contains(words))
        });
    };
    let _daemon = lab.up();
    wait_for_description("### Checks\\n");

    laptop.sh("git fetch -q; git switch -q agent/script/work");
    laptop.commit("by-hand", "mine\n");
    laptop.sh("git push -q origin HEAD");
    wait_for_description("before the latest commits");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_opinion_that_failed_has_no_verdict_whatever_it_last_said() {
    let lab = Lab::with(indoc! {r#"
        agents:
          script: {SCRIPTED}
          reader: {kind: command, command: 'cat >/dev/null; echo "Verdict: approve"; exit 1'}
        review: {by: [reader]}
    "#});
    lab.script("work", "agent: script", "touch work");
    lab.up_once();
    let opinion = &lab.json(&["review", "work"])["opinion"];
    assert_eq!(opinion["summary"], "Verdict: approve");
    assert_eq!(opinion["verdict"], Value::Null);
    for review in rendered_reviews(&lab, "work") {
        has(review, "reader gave none: ");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_that_fails_and_changes_nothing_does_not_hide_the_checks_of_the_branch() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}, other: {SCRIPTED}}
        retry: {times: 0}
        checks: {tidiness: '! test -e mess'}
    "});
    lab.script("work", "agent: script", "touch mess");
    lab.up_once();
    lab.script("work", "agent: other", "exit 1");
    lab.up_once();
    lab.expect("work", "failed");

    assert_eq!(lab.json(&["review", "work"])["checks"][0]["passed"], false);
    for review in rendered_reviews(&lab, "work") {
        has(&review, "tidiness");
        has(&review, "runs by script, other");
    }
}
