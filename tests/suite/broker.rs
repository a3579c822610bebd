//! What a run can reach through the pipe, tried with curl from inside a workspace.

use std::sync::{Arc, Barrier};

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::model::{Model, Reply};
use crate::support::wire::KEYS;
use crate::support::{Lab, has, lacks};

/// Defines `call PATH [CURL OPTIONS]`, which prints the body and then the status.
pub const CALL: &str = indoc! {r#"
    call() {
      path=$1
      shift
      key="x-api-key: ${KEY:-$ANTHROPIC_API_KEY}"
      body='{"model": "claude-sonnet-4-5"}'
      curl -sN -w ' %{http_code}\n' -H "$key" -d "$body" "$@" "$ANTHROPIC_BASE_URL$path"
    }"#};

fn lab(model: &Model) -> Lab {
    Lab::calling(model, "agents: {script: {SCRIPTED, provider: anthropic}}")
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_this_runs_token_opens_only_its_providers_model_routes() {
    let model = Model::start(|_| Reply::json(200, &json!({})));
    let lab = lab(&model);
    lab.script(
        "a",
        "",
        "echo $ANTHROPIC_API_KEY | tee token >/home/agent/token",
    );
    let script = formatdoc! {"
        {CALL}
        {{
          call /v1/messages
          call /v1/files
          call /v1/responses
          call /v1/messages -X DELETE
          KEY=$(cat /home/agent/token) call /v1/messages
        }} | sed 's/.* //' >statuses
    "};
    lab.script("b", "", &script);
    lab.up_once();

    has(lab.on_branch("a", "token"), "agentlab-run-");
    assert_eq!(lab.on_branch("b", "statuses"), "200\n403\n403\n403\n401");
    let [request] = &model.received()[..] else {
        panic!("{:?}", model.received())
    };
    assert_eq!(request.path, "/v1/messages");
    assert_eq!(&*request.headers["x-api-key"], KEYS[0].1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_reply_reaches_the_agent_as_it_is_written() {
    let first_was_seen = Arc::new(Barrier::new(2));
    let barrier = first_was_seen.clone();
    let model = Model::start(move |_| {
        let barrier = barrier.clone();
        let second = std::iter::once_with(move || {
            barrier.wait();
            json!({"type": "second"})
        });
        Reply::events(std::iter::once(json!({"type": "first"})).chain(second))
    });
    let lab = lab(&model);
    lab.script(
        "stream",
        "",
        &format!("{CALL}\ncall /v1/messages | tee out"),
    );
    let daemon = lab.start(&["up", "--once"]);
    lab.wait_for_log("stream", "event: first");
    first_was_seen.wait();
    daemon.wait();
    has(lab.on_branch("stream", "out"), "event: second");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_server_that_echoes_or_redirects_cannot_hand_the_key_on() {
    let elsewhere = Model::start(|_| Reply::json(200, &json!({})));
    let location = elsewhere.url.clone();
    let model = Model::start(move |request| {
        if request.headers.contains_key("x-redirect") {
            return Reply::json(307, &json!({})).header("location", &location);
        }
        let key = &request.headers["x-api-key"];
        let halves = [Some(key[..9].into()), Some(key[9..].into())];
        Reply::chunks("text/plain", halves).header("x-echo", key)
    });
    let lab = lab(&model);
    lab.script(
        "echo",
        "",
        &format!("{CALL}\n{{ call /v1/messages -i; call /v1/messages -H 'x-redirect: 1'; }} >out"),
    );
    lab.up_once();
    let out = lab.on_branch("echo", "out");
    has(&out, "[redacted] 200\n{} 307");
    lacks(&out, KEYS[0].1);
    assert!(elsewhere.received().is_empty());
}
