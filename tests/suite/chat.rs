//! Chat, in the terminal and over the API, against a scripted model in each of the four APIs.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::model::{Model, Reply, Request};
use crate::support::{Lab, engine, has, lacks, wait_until};

const AGENTS: &str = "agents: {script: {SCRIPTED}}\nPRODUCTION";

/// A model that repeats what follows `say:` in the last message, with `|` for a line break. To a
/// message with no `say:` it replies "That is done.", or with an error if that has "refuse". It
/// reports a reply as truncated if the message has "cut short".
pub fn parrot() -> Model {
    Model::start(|request| {
        let said = last_message(request);
        if said.contains("refuse") && !said.contains("say:") {
            return Reply::json(500, &json!({"error": {"message": "not today"}}));
        }
        let text = match said.rsplit_once("say:") {
            Some((_, words)) => words.replace('|', "\n"),
            None => "That is done.".into(),
        };
        let is_cut = said.contains("cut short");
        let reason = |whole, cut| if is_cut { cut } else { whole };
        let body = match &*request.path {
            "/v1/messages" => json!({
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "text", "text": text},
                ],
                "stop_reason": reason("end_turn", "max_tokens"),
                "usage": {"input_tokens": 1000, "output_tokens": 100},
            }),
            "/v1/responses" => json!({
                "output": [
                    {"type": "reasoning", "content": [{"text": "Hm."}]},
                    {"type": "message", "content": [{"type": "output_text", "text": text}]},
                ],
                "status": reason("completed", "incomplete"),
                "usage": {"input_tokens": 1000, "output_tokens": 100},
            }),
            "/v1/chat/completions" => json!({
                "choices": [{
                    "message": {"content": text},
                    "finish_reason": reason("stop", "length"),
                }],
                "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
            }),
            _ => json!({
                "candidates": [{
                    "content": {"parts": [{"text": "Hm.", "thought": true}, {"text": text}]},
                    "finishReason": reason("STOP", "MAX_TOKENS"),
                }],
                "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
            }),
        };
        Reply::json(200, &body)
    })
}

fn last_message(request: &Request) -> String {
    let turns = ["messages", "input", "contents"]
        .iter()
        .find_map(|key| request.body[key].as_array())
        .unwrap();
    let last = turns.last().unwrap();
    last["content"]
        .as_str()
        .or(last["parts"][0]["text"].as_str())
        .unwrap()
        .into()
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_provider_proposes_and_only_what_is_accepted_runs() {
    let model = parrot();
    let mut lab = Lab::calling(
        &model,
        &format!("  ollama: {{base_url: '{}'}}\n{AGENTS}", model.url),
    );
    let input = indoc! {"
        say:Count.|```sh|echo rejected >>count|```
        no
        cut short, say:```sh|echo cut >>count|```
        say:```sh|echo accepted >>count|```|```python|print(len(list(open('count'))) * 111)|```
        y
    "};
    // Each round removes its provider's key, so that the next provider is chosen. The last has
    // none.
    let cases = [
        (
            "GEMINI_API_KEY",
            "/v1beta/models/gemini-3.5-flash:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
        ("ANTHROPIC_API_KEY", "/v1/messages", "x-api-key"),
        ("OPENAI_API_KEY", "/v1/responses", "authorization"),
        ("", "/v1/chat/completions", ""),
    ];
    for ((variable, path, header), round) in cases.into_iter().zip(1..) {
        let mut arguments = vec!["chat"];
        if variable.is_empty() {
            has(lab.run(&["chat"]).refused(), "none of GEMINI_API_KEY");
            arguments.extend(["--provider", "ollama", "--model", "small"]);
        }
        let shown = lab.type_in(&arguments, input).ok();
        let last = model.received().pop().unwrap();
        let output = (111 * round).to_string();
        assert_eq!(&*last.path, path);
        assert_eq!(model.received().len(), 4 * round);
        has(last_message(&last), &format!("{output}\nblock 2 succeeded"));
        has(&shown, &format!("│ {output}"));
        has(&shown, "Nothing of this can run: the reply was cut short.");
        lacks(&shown, "Hm.");
        if let Some(key) = lab.env.remove(variable) {
            has(&last.headers[header], &key);
        }
    }
    let usage = lab.json(&["usage"]);
    assert_eq!(usage["tasks"][0]["task"], "chat.default");
    assert_eq!(usage["total"]["requests"], 16);
    assert_eq!(usage["total"]["unpriced_requests"], 0);
    let container = engine::inspect(&lab.container("chat.default"));
    assert_eq!(container["HostConfig"]["NetworkMode"], "none");
    assert_eq!(container["HostConfig"]["ReadonlyRootfs"], true);
    lacks(lab.everything_stored() + &container.to_string(), "made-up-");
    assert_eq!(lab.git(&["status", "--short"]), "");
    lab.run(&["chat", "--delete"]).ok();
    assert_eq!(lab.run(&["chat", "--list"]).ok(), "");
    let volumes = engine::docker(&["volume", "ls", "-q", "--filter", &lab.label()]);
    assert_eq!(volumes.ok(), "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_chat_reaches_production_only_as_a_signed_plan_and_keeps_its_budget() {
    let model = parrot();
    let lab = Lab::calling(
        &model,
        &formatdoc! {"
            {AGENTS}
            chat: {{provider: anthropic, model: priced, timeout: 1s, budget: {{run: 5}}}}
            prices: {{priced: {{input: 1000, output: 0}}}}"},
    );
    let chat = |input: &str| lab.type_in(&["chat", "--session", "ops"], input);
    has(
        chat("say:```sh|sleep 999|```|```sh|echo never|```\ny\n").ok(),
        "block 1 was stopped after 1s",
    );
    has(chat("refuse\n").ok(), "anthropic answered 500 (not today)");
    // An open proposal is offered again, and the end of the input does not accept it.
    chat("say:```sh|echo one|```\n").ok();
    has(chat("").ok(), "Run 1 block in the sandbox?");
    let filed = chat(indoc! {"
        Too dull, say:Why.|# Rollback|````sh|echo '```' >>/srv/log|````
        /plan nowhere X
        /plan production Rollback
        /plan production Mark it
        /task Do it well
    "});
    has(&filed.stderr, "its targets are: production");
    has(&filed.stderr, "give it another title");
    has(
        last_message(&model.received().pop().unwrap()),
        "none was run.]\n\nToo dull",
    );
    has(
        lab.read("tasks/do-it-well.md"),
        "**The operator**\n\n> say:```sh|sleep 999",
    );
    lab.run(&["cancel", "do-it-well"]).ok();
    lab.up_once();
    assert_eq!(lab.effects(), "");
    lab.approve(&["--trunk"]);
    lab.up_once();
    assert_eq!(lab.effects(), "```\n");

    has(
        chat("n\nOne more.\nAnd another.\n").ok(),
        "this chat's budget of $5.00 is spent",
    );
    assert_eq!(lab.json(&["usage"])["total"]["cost_usd"], 5.0);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_yes_goes_only_to_the_open_proposal_and_never_runs_it_twice() {
    let model = parrot();
    let lab = Lab::calling(&model, &format!("{AGENTS}\nbudget: {{day: 100}}"));
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    lab.type_in(&["chat"], "say:```sh|echo old|```\n").ok();
    let old = client.get("/chats/default")["proposal"].take();
    lab.run(&["chat", "--delete"]).ok();
    lab.type_in(
        &["chat", "--provider", "openai"],
        "say:```sh|echo began >>~/log; echo waiting; sleep 999|```\n",
    )
    .ok();
    let accept = |client: &Client, id: &Value| {
        client
            .post("/chats/default/accept", json!({"proposal": id}))
            .status
    };
    let open = client.get("/chats/default")["proposal"].take();
    assert_eq!(accept(&client, &old), 422);
    assert_eq!(accept(&client, &open), 200);
    assert_eq!(accept(&client, &open), 409);
    wait_until("it has begun", || {
        lab.exec("chat.default", "cat ~/log").stdout == "began\n"
    });
    drop(daemon);

    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let is_idle = || client.get("/chats/default")["is_busy"] == false;
    assert_eq!(accept(&client, &open), 422);
    client
        .post(
            "/chats/default/say",
            json!({"text": "say:```sh|cat ~/log; sleep 999|```"}),
        )
        .json();
    wait_until("it has replied", is_idle);
    let asked = model.received().pop().unwrap();
    assert_eq!(asked.path, "/v1/responses");
    has(last_message(&asked), "How far they got is not known");
    assert_eq!(
        accept(&client, &client.get("/chats/default")["proposal"]),
        200
    );
    wait_until("it runs", || {
        lab.exec("chat.default", "pgrep -x sleep").code == Some(0)
    });
    client.post("/chats/default/stop", json!({})).json();
    wait_until("it has stopped", is_idle);
    assert_eq!(
        client.get("/chats/default")["entries"][7]["output"],
        "began\nblock 1 was stopped by the operator\n"
    );
    let model_name = "a:generateContent#:countTokens";
    let arguments = ["chat", "--session", "odd", "--model", model_name];
    has(
        lab.type_in(&arguments, "Hello.\n").ok(),
        "cannot be a model's name",
    );
    lab.type_in(&["chat", "--session", "lockfiles"], "Hello.\n")
        .ok();
    wait_until("the daemon has counted it", || {
        client.get("/usage")["total"]["requests"] == 4
    });
}
