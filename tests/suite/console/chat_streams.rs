//! A chat's reply as it is written, its whole output, its cost, and its idle sandbox.

use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};

use crate::chat::parrot;
use crate::support::browser::{Browser, PHONE};
use crate::support::client::Client;
use crate::support::model::{Model, Reply, Request};
use crate::support::{Lab, engine, has, lacks, wait_until};

/// The events of a streamed reply, as each API's documents give them: two texts, and the end.
fn events(request: &Request, texts: [&str; 2]) -> Vec<Value> {
    let (text_event, end): (fn(&str) -> Value, Value) = match &*request.path {
        "/v1/messages" => (
            |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}),
        ),
        "/v1/responses" => (
            |text| json!({"type": "response.output_text.delta", "delta": text}),
            json!({"type": "response.completed", "response": {"usage": {"input_tokens": 1, "output_tokens": 9}}}),
        ),
        "/v1/chat/completions" => (
            |text| json!({"choices": [{"delta": {"content": text}}]}),
            json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1, "completion_tokens": 9}}),
        ),
        path => {
            has(path, ":streamGenerateContent?alt=sse");
            (
                |text| json!({"candidates": [{"content": {"parts": [{"text": text}]}}]}),
                json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"candidatesTokenCount": 9}}),
            )
        }
    };
    assert!(request.body["stream"] == true || request.path.ends_with("sse"));
    vec![text_event(texts[0]), text_event(texts[1]), end]
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_apis_reply_is_shown_as_it_is_written_and_one_that_breaks_off_cannot_run() {
    let (go_on, told) = mpsc::channel();
    let told = std::sync::Arc::new(Mutex::new(told));
    let model = Model::start(move |request| {
        let mut events = events(request, ["The first line.\n", "```sh\ntrue\n```\n"]);
        if request.text().contains("break off") {
            events.pop();
            return Reply::events(events);
        }
        let told = told.clone();
        Reply::events(events.into_iter().enumerate().map(move |(index, event)| {
            if index == 1 {
                told.lock().unwrap().recv().unwrap()
            }
            event
        }))
    });
    let local = format!(
        "  local: {{api: openai, base_url: '{}'}}\nagents: {{script: {{SCRIPTED}}}}",
        model.url
    );
    let lab = Lab::calling(&model, &local);
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    for provider in ["anthropic", "openai", "gemini", "local"] {
        browser.open(&format!("{console}/chat?session={provider}"));
        let turn = json!({"text": "Hello", "provider": provider, "model": "some-model"});
        client.post(&format!("/chats/{provider}/say"), turn).json();
        browser.wait_for("The first line.");
        lacks(browser.text(), "Run 1 block");
        go_on.send(()).unwrap();
        browser.wait_for("Run 1 block in the sandbox");

        let turn = json!({"text": "Please break off", "provider": provider, "model": "some-model"});
        client
            .post(&format!("/chats/cut-{provider}/say"), turn)
            .json();
        wait_until("it is refused", || {
            client
                .page(&format!("/chat?session=cut-{provider}"))
                .contains("Nothing of this can run")
        });
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn long_output_can_be_read_an_idle_sandbox_goes_and_a_deleted_chats_cost_stays_its_own() {
    let model = parrot();
    let lab = Lab::calling(&model, "agents: {script: {SCRIPTED}}");
    lab.script("chat.default", "", "touch out");
    lab.up_once();
    lab.type_in(
        &["chat"],
        "say:```sh|seq 100000 200000; echo mine >kept|```\ny\n",
    )
    .ok();
    assert_eq!(lab.task("chat.default")["cost_usd"], json!(null));

    let sandboxes =
        || engine::docker(&["ps", "-a", "--filter", &lab.label(), "--format={{.Names}}"]).ok();
    lab.run(&["sweep"]).ok();
    has(sandboxes(), "chat.default");
    let database = rusqlite::Connection::open(lab.state().join("state.db")).unwrap();
    database
        .execute("UPDATE chats SET at = at - 7200", [])
        .unwrap();
    lab.run(&["sweep"]).ok();
    lacks(sandboxes(), "chat.default");
    has(
        lab.type_in(&["chat"], "say:```sh|rev kept|```\ny\n").ok(),
        "enim",
    );

    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    has(client.page("/chat"), "/api/v1/chats/default/log?entry=2");
    has(
        client.page("/api/v1/chats/default/log?entry=2"),
        "\"150000\"",
    );
    let cost = |page: String| {
        page.split_once("<h1>")
            .unwrap()
            .1
            .split_once("</h1>")
            .unwrap()
            .0
            .contains('$')
    };
    assert!(cost(client.page("/chat")));
    client.post("/chats/default/delete", json!({})).json();
    assert!(!cost(client.page("/chat")));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_terminal_shows_a_reply_as_it_is_written() {
    let (go_on, told) = mpsc::channel();
    let told = std::sync::Arc::new(Mutex::new(told));
    let model = Model::start(move |request| {
        let events = events(request, ["The first line.\n", "The second line.\n"]);
        let told = told.clone();
        Reply::events(events.into_iter().enumerate().map(move |(index, event)| {
            if index == 1 {
                told.lock().unwrap().recv().unwrap()
            }
            event
        }))
    });
    let lab = Lab::calling(&model, "agents: {script: {SCRIPTED}}");
    let mut terminal = lab.on_terminal("agentlab chat");
    terminal.enter("Hello");
    terminal.wait_for_log("The first line.");
    lacks(terminal.log(), "The second line.");
    go_on.send(()).unwrap();
    terminal.wait_for_log("The second line.");
    assert_eq!(terminal.log().matches("The first line.").count(), 1);
}
