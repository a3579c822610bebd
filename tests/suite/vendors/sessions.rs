//! What each real CLI sends to its model after `revise`, and after `say`.

use std::sync::{Arc, Mutex};

use super::lab;
use crate::support::client::Client;
use crate::support::model::{Model, Request};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, has, lacks, wait_until};

/// A model that takes its turns from a list, which a test adds to. With none left, it is done.
pub fn model_with_queue() -> (Model, Arc<Mutex<Vec<Turn>>>) {
    let queue = Arc::new(Mutex::new(Vec::new()));
    let turns = queue.clone();
    let model = Model::start(move |request| {
        let is_side_call = request.path.ends_with(":generateContent");
        let next = if is_side_call {
            None
        } else {
            turns.lock().unwrap().pop()
        };
        wire::reply(request, &next.unwrap_or(Turn::Say("That is all.".into())))
    });
    (model, queue)
}

pub fn last_text(model: &Model) -> String {
    let received = model.received();
    let is_main = |request: &&Request| !request.path.ends_with(":generateContent");
    received.iter().rfind(is_main).unwrap().text()
}

pub fn wait_for_run(lab: &Lab, number: usize) {
    wait_until(&format!("run {number} has ended"), || {
        let history = lab.history("work");
        history.len() == number && !history[number - 1].ends_with("open")
    });
    lab.expect("work", "review");
}

fn remembers_and_listens(agent: &str, settings: &str) {
    let (model, queue) = model_with_queue();
    let run_next = |command: &str| queue.lock().unwrap().push(Turn::Shell(command.into()));
    let lab = lab(&model);
    if !settings.is_empty() {
        lab.reconfigure(
            "\nagents:\n",
            &format!("\nagents:\n  {agent}: {settings}\n"),
        );
    }
    lab.commit("state/PLAN.md", "The plan stays the same.\n");
    let daemon = lab.up();
    run_next("echo a >out; echo remembered-$((6 * 7))");
    lab.run(&["task", "Work", "--agent", agent]).ok();
    wait_for_run(&lab, 1);

    run_next("touch other");
    lab.run(&["task", "Other", "--agent", agent]).ok();
    lab.wait_for("other", "review");
    lacks(last_text(&model), "remembered-42");

    lab.commit("state/STATE.md", "The state is new.\n");
    run_next("echo b >>out");
    // The model does not reply until the note has been given.
    let held_reply = queue.lock().unwrap();
    lab.run(&["revise", "work", "Add a second line"]).ok();
    wait_until("the model is asked", || {
        last_text(&model).contains("Add a second line")
    });
    let resumed = last_text(&model);
    for part in ["remembered-42", "Add a second line", "The state is new."] {
        has(&resumed, part);
    }
    lacks(&resumed, "touch other");
    assert_eq!(resumed.matches("The plan stays the same.").count(), 1);

    let client = Client::new(&lab, &daemon, "operator");
    client
        .post(
            "/tasks/work/say",
            serde_json::json!({"text": "Make it purple"}),
        )
        .json();
    wait_until("the daemon has read the note", || {
        client.page("/tasks/work").contains("Make it purple")
    });
    drop(held_reply);
    wait_for_run(&lab, 2);
    has(last_text(&model), "Make it purple");
    assert_eq!(lab.on_branch("work", "out"), "a\nb");

    let second = lab.json(&["show", "work"])["history"][1].take();
    assert_eq!(second["end"]["resumed_run"], 1, "{second:#}");
    has(
        second["receipt"].to_string(),
        &lab.git(&["rev-parse", "HEAD:state/STATE.md"]),
    );
    has(
        second["receipt"].to_string(),
        &lab.git(&["rev-parse", "HEAD:state/PLAN.md"]),
    );
    let usage = lab.json(&["usage"])["total"].take();
    assert_eq!(usage["tokens"]["output"], 100 * model.received().len());
    lacks(
        lab.git(&["cat-file", "--batch-all-objects", "--batch"]),
        "remembered-42",
    );
    has(
        client.page("/api/v1/tasks/work/stream?run=1"),
        "remembered-42",
    );

    // A session that the CLI cannot read is dropped, and the briefing alone is enough.
    let path = lab.state().join("logs/tasks/work/session.json");
    let mut session: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    session["files"] = serde_json::json!({});
    std::fs::write(&path, session.to_string()).unwrap();
    run_next("echo c >>out");
    lab.run(&["revise", "work", "Add a third line"]).ok();
    wait_for_run(&lab, 3);
    assert_eq!(lab.on_branch("work", "out"), "a\nb\nc");
    has(last_text(&model), "The plan stays the same.");
    lacks(last_text(&model), "remembered-42");
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_code_remembers_and_listens() {
    remembers_and_listens("claude", "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn codex_remembers_and_listens() {
    remembers_and_listens("codex", "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_cli_remembers_and_listens() {
    remembers_and_listens("gemini", "");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_acp_agent_remembers_and_listens() {
    remembers_and_listens(
        "open",
        "{kind: acp, command: [gemini, --acp], provider: gemini, model: gemini-2.5-pro, sessions: .gemini/tmp}",
    );
}
