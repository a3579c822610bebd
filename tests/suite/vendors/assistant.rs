//! `agentlab mcp`, as the operator's own assistant uses it.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use indoc::formatdoc;
use serde_json::{Value, json};

use super::lab;
use crate::support::model::Model;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, Ran, array, has, lacks};

/// Calls one tool in a session of its own, and returns the JSON-RPC reply.
fn call(lab: &Lab, method: &str, params: Value) -> Value {
    let greeting = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    });
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": method, "params": params}),
    ];
    let mut command = lab.command("agentlab");
    command
        .arg("mcp")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    for message in messages {
        writeln!(server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let reply = replies.nth(1).unwrap().unwrap();
    assert!(server.wait().unwrap().success());
    serde_json::from_str(&reply).unwrap()
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_assistant_reads_answers_and_revises_and_cannot_approve() {
    let lab = Lab::new();
    lab.script("work", "", "echo made | tee out; exit");
    lab.script("asks", "", "agentlab ask 'Which colour?'; exit");
    lab.up_once();
    let tool = |name: &str, arguments: Value| {
        call(
            &lab,
            "tools/call",
            json!({"name": name, "arguments": arguments}),
        )
        .to_string()
    };
    has(tool("diff", json!({"id": "work"})), "+made");
    has(tool("logs", json!({"id": "work"})), "made");
    has(tool("show", json!({"id": "asks"})), "Which colour?");
    has(tool("show", json!({"id": "nothing"})), "\"isError\":true");
    tool(
        "answer",
        json!({"id": "asks", "question": 1, "text": "Blue"}),
    );
    has(lab.read("tasks/asks.md"), "## Answer\n\nBlue");
    let comment = json!({"path": "out", "line": 1, "text": "Louder"});
    tool("revise", json!({"id": "work", "comments": [comment]}));
    has(lab.read("tasks/work.md"), "> made\n\nLouder");

    has(tool("approve", json!({"id": "work"})), "error");
    let tools = call(&lab, "tools/list", json!({}));
    assert_eq!(array(&tools["result"]["tools"]).len(), 10);
    assert_eq!(array(&lab.json(&["verify"])["approvals"]).len(), 1);
}

/// The assistant runs in a workspace, since only there has Claude Code a model and no network.
#[test]
#[ignore = "needs a Docker engine"]
fn claude_code_adds_a_task_and_reads_the_status() {
    let servers =
        json!({"mcpServers": {"mine": {"command": "/home/agent/agentlab", "args": ["mcp"]}}});
    let start_assistant = formatdoc! {"
        mkdir /tmp/own; cd /tmp/own; git init -q
        git config user.name Me; git config user.email me@example.com
        export AGENTLAB_HOME=/tmp/own-state CLAUDE_CONFIG_DIR=/tmp/own-claude
        /home/agent/agentlab init --yes >/dev/null
        claude -p As-my-assistant --allowedTools mcp__mine --mcp-config '{servers}' </dev/null
        cat tasks/water-the-plants.md
    "};
    let outer = [Turn::Shell(start_assistant), Turn::Say("Done.".into())];
    let assistant = [
        Turn::Tool(
            "mine",
            "add_task",
            json!({"title": "Water the plants", "budget": 2}),
        ),
        Turn::Tool("mine", "status", json!({})),
        Turn::Say("It is added.".into()),
    ];
    let is_outer =
        |request: &crate::support::model::Request| request.text().contains("# Required reading");
    let model = Model::start(move |request| {
        wire::next(
            request,
            if is_outer(request) {
                &outer
            } else {
                &assistant
            },
        )
    });
    let lab = lab(&model);
    let daemon = lab.up();
    daemon.wait_for_log("claude is ready");
    let mut copy = std::process::Command::new("sh");
    let install = "cat >/home/agent/agentlab && chmod +x /home/agent/agentlab";
    let line = format!(
        "docker exec -i {} sh -c '{install}' <{}",
        lab.container("claude"),
        env!("CARGO_BIN_EXE_agentlab")
    );
    Ran::of(copy.args(["-c", &line]), "").ok();
    lab.run(&["task", "Try it", "--agent", "claude", "--question"])
        .ok();
    lab.wait_for("try-it", "done");

    let received = model.received();
    has(
        received.last().unwrap().text(),
        "budget: 2\n---\n\n# Water the plants",
    );
    let last = received
        .iter()
        .rfind(|request| !is_outer(request))
        .unwrap()
        .text();
    has(&last, "\"id\":\"water-the-plants\"");
    lacks(&last, "mcp__mine__approve");
}
