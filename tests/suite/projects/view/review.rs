//! A project's task, reviewed and approved in the console.

use std::collections::HashSet;

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::client::{Client, Passkey};
use crate::support::{Lab, has, lacks, rest_of_line, wait_until};

const CONSOLE: &str = "https://lab.example.com";
const SIGNERS: &str = ".agentlab/allowed_signers";

const WORK: &str = indoc! {r#"
    for name in a b c d; do echo "new $name" >$name; done
    git add -A
    git commit -qm 'Add four files'
    mkdir -p "$AGENTLAB_OUTPUT/agentlab"
    echo 'Words for the client.' >"$AGENTLAB_OUTPUT/agentlab/message.md"
    echo 'Words for the next agent.' >"$AGENTLAB_OUTPUT/agentlab/handoff.md"
"#};

/// The address that a review's page gives itself.
fn address_of(page: &str) -> String {
    let rest = rest_of_line(page, "data-address=\"");
    rest.split('"').next().unwrap().replace("&amp;", "&")
}

#[track_caller]
fn assert_ids_are_unique(page: &str) {
    let mut ids = HashSet::new();
    for rest in page.split(" id=\"").skip(1) {
        let id = rest.split('"').next().unwrap();
        assert!(ids.insert(id), "two elements have the id {id}");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_passkey_signs_only_for_the_base_that_was_shown_and_the_work_is_delivered() {
    let config = format!("agents: {{script: {{SCRIPTED}}}}\nconsole: {{url: '{CONSOLE}'}}");
    let lab = Lab::with(&config);
    let passkey = Passkey::at(CONSOLE);
    let key = passkey.public().to_openssh().unwrap();
    lab.commit(SIGNERS, &format!("{}phone {key}\n", lab.read(SIGNERS)));
    let api = lab.project("api", "acme", "");
    lab.script("t", "project: api", WORK);
    let daemon = lab.up();
    let operator = Client {
        host: "lab.example.com".into(),
        ..Client::new(&lab, &daemon, "operator")
    };
    let wait_for = |state: &str| wait_until(state, || operator.get("/tasks/t")["state"] == state);
    wait_for("review");

    let page = operator.page("/review?task=t");
    for words in [
        "api (acme)",
        "What t changes in api",
        "+new d",
        "Add four files",
        "Words for the client.",
        "+Words for the next agent.",
        "on a new branch t, offered to trunk",
        "Approve with a passkey",
    ] {
        has(&page, words);
    }
    assert_ids_are_unique(&page);

    let request = || json!({"task": "t", "offer": operator.get("/offer?task=t")["offer"]});
    let sign = |mut request: Value| {
        let challenge = operator
            .post("/approvals/challenge", request.clone())
            .json();
        request["at"] = challenge["at"].clone();
        request["assertion"] = passkey.assertion(&challenge["challenge"]);
        request
    };
    let signed_for_old_base = sign(request());
    let before = api.git("rev-parse origin/trunk");
    let moved = api.commit("hotfix", "x\n");
    let reloaded = operator.page(&address_of(&page));
    has(&reloaded, &format!("moved from <code>{}", &before[..10]));
    lacks(&reloaded, "Approve with a passkey");
    let refusal = operator.post("/approvals", signed_for_old_base);
    assert_eq!(refusal.status, 409);
    has(refusal.body, "the project");
    lacks(api.refs(), "refs/heads/t\n");

    operator.post("/approvals", sign(request())).json();
    wait_for("delivered");
    assert_eq!(api.git("rev-parse origin/t^@"), moved);
    assert_eq!(api.git("show origin/t:d"), "new d");
    let result = api.git("rev-parse origin/t");
    has(
        lab.git(&["log", "-1"]),
        &format!("Lands: api {moved} {result}"),
    );

    has(operator.page("/"), "pill delivered");
    has(
        operator.page("/metrics"),
        "agentlab_tasks{state=\"delivered\"} 1",
    );
    has(
        operator.page("/tasks/t"),
        &format!("Delivered as {}", &result[..10]),
    );
    has(
        operator.page("/audit"),
        &format!("lands {} in api", &result[..10]),
    );
    let page = operator.page("/review?task=t");
    has(&page, "+new d");
    has(&page, "Words for the client.");
    lacks(&page, "Approve with a passkey");
    assert_ids_are_unique(&page);
}
