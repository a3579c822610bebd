//! A chat works on the repo as it is, and tells what became of each turn and what it cost.

use indoc::indoc;
use serde_json::{Value, json};

use crate::chat::parrot;
use crate::support::client::Client;
use crate::support::lab::text;
use crate::support::model::{Model, Reply};
use crate::support::{Lab, array, has, lacks, rest_of_line, wait_until};

const AGENTS: &str = "agents: {script: {SCRIPTED}}\nPRODUCTION";

/// Has [`parrot`] propose `code` as one block, accepts that, and returns what the chat prints.
#[track_caller]
fn run_in_chat(lab: &Lab, code: &str) -> String {
    let code = code.trim_end().replace('\n', "|");
    lab.type_in(&["chat"], &format!("say:```sh|{code}|```\ny\n"))
        .ok()
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_sandbox_follows_trunk_and_keeps_what_the_chat_made() {
    let model = parrot();
    let lab = Lab::calling(&model, AGENTS);
    let run = |code: &str| run_in_chat(&lab, code);
    for name in ["edited", "deleted", "both"] {
        lab.commit(name, "first\n");
    }
    run(indoc! {"
        mkdir 'a b'
        echo 1 >'a b/c'
        echo 2 >/tmp/d
        echo 3 >edited
        rm deleted
        echo mine >both
    "});

    lab.commit("new", "4\n");
    lab.commit("both", "5\n");
    let shown = run("echo got $(cat 'a b/c' /tmp/d edited new both) $(ls deleted 2>/dev/null) end");
    has(&shown, "got 1 2 3 4 5 end");
    let kept = rest_of_line(&shown, "the chat's version is ");
    assert_eq!(
        lab.exec("chat.default", &format!("cat {kept}")).ok(),
        "mine"
    );
    lacks(&shown, "commits, stashes");

    run(indoc! {"
        echo aside >aside
        git stash -qu
        touch /tmp/shut
        chmod 0 /tmp/shut
    "});
    lab.commit("newer", "");
    let shown = run("true");
    has(&shown, "not all of /tmp could be copied");
    let kept = rest_of_line(&shown, "branches and tags are in ");
    assert_eq!(
        lab.exec("chat.default", &format!("git -C {kept} show stash^3:aside"))
            .ok(),
        "aside"
    );

    let kept_before = lab.exec("chat.default", "ls /workspace/kept").ok();
    lab.commit("newest", "");
    has(run("echo got $(ls newest)"), "got newest");
    assert_eq!(
        lab.exec("chat.default", "ls /workspace/kept").ok(),
        kept_before
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_later_turn_has_the_disk_limit_too() {
    let model = parrot();
    let lab = Lab::calling(&model, AGENTS);
    lab.reconfigure("workspace: {", "workspace: {disk: 16m, ");
    let run = |code: &str| run_in_chat(&lab, code);
    has(run("true"), "block 1 succeeded");
    has(
        run("head -c 24M /dev/zero >big; sleep 30"),
        "ran out of disk",
    );
    has(run("rm big"), "block 1 succeeded");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_turn_that_a_restart_cuts_is_counted_and_says_so_and_guesses_are_shown_apart() {
    let model = Model::start(|request| {
        if request.text().contains("Think for ever.") {
            loop {
                std::thread::park();
            }
        }
        let content =
            json!([{"type": "text", "text": "```sh\necho so far $((6 * 7)); sleep 999\n```"}]);
        Reply::json(
            200,
            &json!({"content": content, "usage": {"input_tokens": 1000, "output_tokens": 0}}),
        )
    });
    let chat =
        "chat: {provider: anthropic, model: priced}\nprices: {priced: {input: 1000, output: 100}}";
    let lab = Lab::calling(&model, &format!("{AGENTS}\n{chat}"));
    // A board with no task shows no figures.
    lab.script("later", "not_before: 2999-01-01", "true");
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let last_entry = |client: &Client, session: &str| -> Value {
        array(&client.get(&format!("/chats/{session}"))["entries"])
            .last()
            .unwrap()
            .clone()
    };
    client
        .post("/chats/block/say", json!({"text": "Go."}))
        .json();
    wait_until("it has replied", || {
        client.get("/chats/block")["is_busy"] == false
    });
    let proposal = client.get("/chats/block")["proposal"].take();
    let elsewhere = json!({"proposal": proposal, "shown_model": "small from ollama"});
    has(
        client.post("/chats/block/accept", elsewhere).body,
        "model is now priced from anthropic",
    );
    let other_blocks = json!({"title": "Plan", "target": "production", "blocks": "other"});
    assert_eq!(client.post("/chats/block/plan", other_blocks).status, 409);
    client
        .post("/chats/block/accept", json!({"proposal": proposal}))
        .json();
    let log = lab.state().join("logs/chats/block/2.jsonl");
    wait_until("it has printed", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("so far 42"))
    });
    client
        .post("/chats/call/say", json!({"text": "Think for ever."}))
        .json();
    wait_until("the call is made", || model.received().len() == 2);
    drop(daemon);

    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    has(
        text(&last_entry(&client, "call")["text"]),
        "the reply was cut short",
    );
    let page = client.page("/chat?session=block");
    has(&page, "so far 42\nagentlab stopped while these blocks ran");
    wait_until("the call is counted", || {
        client.get("/usage")["total"]["requests"] == 2
    });
    let total = client.get("/usage")["total"].take();
    assert_eq!(total["cost_usd"], 1.0);
    let assumed = total["assumed_usd"].as_f64().unwrap();
    assert!(assumed >= 1.6, "{total}");
    for path in ["/", "/agents"] {
        let page = client.page(path);
        has(&page, "$1.00 + $");
        has(&page, " assumed");
        lacks(&page, &format!("${:.2}", 1.0 + assumed));
    }
}
