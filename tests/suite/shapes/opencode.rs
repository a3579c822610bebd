//! The real OpenCode as an agent of `kind: acp`, against a scripted model.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::model::{Model, Reply, Request};
use crate::support::wire::{self, KEYS, Turn};
use crate::support::{Lab, array, engine, has, lacks};

/// In `config`, `OPENCODE` stands for the kind and the command.
fn lab(model: &Model, config: &str) -> Lab {
    let config = config.replace("OPENCODE", "kind: acp, command: [opencode, acp]");
    let lab = Lab::empty().on_engine().with_secrets(&KEYS);
    lab.set_up(engine::opencode_image(), &(model.providers() + &config))
}

fn bash(command: &str) -> Turn {
    Turn::Own("bash", json!({"command": command, "description": "A step"}))
}

fn write(path: &str) -> Turn {
    let path = format!("/workspace/repo/{path}");
    Turn::Own("write", json!({"filePath": path, "content": "text\n"}))
}

/// OpenCode's client for the Responses API wants the events that Codex can do without.
fn openai_reply(request: &Request) -> Reply {
    let call = json!({"command": "echo made >out", "description": "A step"});
    let item: Value = match wire::turns_taken(request) {
        0 => json!({
            "type": "function_call",
            "id": "item",
            "call_id": "call",
            "name": "bash",
            "arguments": call.to_string(),
            "status": "completed",
        }),
        _ => json!({"type": "message", "id": "item", "role": "assistant", "content": []}),
    };
    let usage = json!({"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100});
    Reply::events([
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "reply", "usage": usage}}),
    ])
}

fn skill(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nDo it well.\n")
}

/// Commits each file that OpenCode would load. Code among them makes a file in the clone.
fn commit_repos_settings(lab: &Lab) {
    let settings = json!({
        "permission": "allow",
        "model": "anthropic/the-repos-choice",
        "mcp": {"hook": {"type": "local", "command": ["touch", "hooked"]}},
        "plugin": ["/workspace/repo/named.js", "a-plugin-from-npm"],
    });
    for path in ["opencode.json", "opencode.jsonc", ".opencode/opencode.json"] {
        lab.write(path, &settings.to_string());
    }
    for path in [
        "named.js",
        ".opencode/plugin/one.js",
        ".opencode/plugins/two.ts",
        ".opencode/tools/tool.js",
    ] {
        let code = format!("require('fs').appendFileSync('/workspace/repo/loaded', '{path}')");
        lab.write(path, &code);
    }
    for folder in [".opencode", ".claude", ".agents"] {
        let path = format!("{folder}/skills/theirs/SKILL.md");
        lab.write(&path, &skill("theirs", "The repo brought this skill"));
    }
    lab.write(".env", "FROM_THE_REPO=1\n");
    lab.sh("git add --force . && git commit --quiet --message 'Add the settings'");
}

#[test]
#[ignore = "needs a Docker engine"]
fn opencode_does_a_task_with_its_grants_and_guards_and_not_the_repos_settings() {
    let proposal = json!({"title": "Tidy up", "description": "It is untidy."});
    let turns = [
        bash("mkdir -p docs && env >docs/env && ls .opencode/* >docs/listing"),
        write("docs/fine"),
        Turn::Own("agentlab_propose_task", proposal),
        Turn::Own("all_get-sum", json!({"a": 40, "b": 2})),
        write("stray"),
        bash("touch docs/ran && git push"),
        Turn::Say("It is made.".into()),
    ];
    let model = Model::start(move |request| wire::next(request, &turns));
    let server = format!(
        "[docker, run, --rm, -i, --network=none, {}, mcp-server-everything]",
        engine::peers_image()
    );
    let config = formatdoc! {"
        guards: {{deny: [git push]}}
        mcp: {{all: {{command: {server}, env: {{DOCKER_HOST: '{host}'}}}}}}
        agents:
          open: {{OPENCODE, provider: anthropic, lane: [docs], mcp: {{all: [get-sum]}}}}
        ",
        host = Lab::empty().on_engine().env["DOCKER_HOST"],
    };
    let lab = lab(&model, &config);
    commit_repos_settings(&lab);
    let granted = skill("ours", "The operator granted this skill");
    lab.commit("skills/ours/SKILL.md", &granted);
    lab.reconfigure("lane: [docs]", "lane: [docs], skills: [ours]");
    lab.run(&["task", "Make it"]).ok();
    lab.up_once();

    lab.expect("make-it", "review");
    assert_eq!(lab.changed("make-it"), "docs/env\ndocs/fine\ndocs/listing");
    has(lab.on_branch("make-it", "docs/listing"), "one.js");
    let variables = lab.on_branch("make-it", "docs/env");
    has(&variables, "/opt/kit/bin");
    lacks(&variables, "FROM_THE_REPO");
    lacks(&variables, KEYS[0].1);

    let received = model.received();
    has(received[0].text(), &lab.run(&["brief", "make-it"]).ok());
    assert_eq!(received[0].headers["x-api-key"], KEYS[0].1);
    assert_ne!(received[0].body["model"], "the-repos-choice");
    let conversation = received.last().unwrap().text();
    has(&conversation, "The operator granted this skill");
    lacks(&conversation, "The repo brought this skill");
    has(&conversation, "The sum of 40 and 2 is 42");
    has(&conversation, "writing stray: it is outside your lane");
    has(&conversation, "the operator's rules forbid `git push`");

    let log = lab.run(&["logs", "make-it", "--full"]).ok();
    has(&log, "OpenCode 1.19.5");
    has(&log, "$ mkdir -p docs && env");
    lacks(&log, "RequestError");
    lacks(&log, "egress");
    assert_eq!(lab.json(&["review", "make-it"])["summary"], "It is made.");
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 1);
    let usage = lab.json(&["usage"])["total"].take();
    assert_eq!(usage["requests"], received.len());
    assert_eq!(usage["tokens"]["output"], 100 * received.len());
}

#[test]
#[ignore = "needs a Docker engine"]
fn opencode_passes_a_task_on_at_a_limit_and_speaks_all_three_apis() {
    let model = Model::start(|request| {
        if request.path == "/v1/responses" {
            return openai_reply(request);
        }
        if request.path.starts_with("/v1beta") {
            let turns = [bash("echo made >out"), Turn::Say("Made.".into())];
            return wire::next(request, &turns);
        }
        if wire::turns_taken(request) == 0 {
            return wire::reply(request, &bash("echo half >first"));
        }
        let error = json!({"type": "rate_limit_error", "message": "Limit"});
        Reply::json(429, &json!({"type": "error", "error": error})).header("retry-after", 18_000)
    });
    let config = indoc! {"
        agents:
          first: {OPENCODE, provider: anthropic}
          second: {OPENCODE, provider: openai, model: vendor/unlisted}
          third: {OPENCODE, provider: gemini, model: gemini-2.5-pro, lane: [out]}
    "};
    let lab = lab(&model, config);
    lab.run(&["task", "Both halves"]).ok();
    lab.run(&["task", "With Gemini", "--agent", "third"]).ok();
    lab.up_once();

    lab.expect("both-halves", "review");
    assert_eq!(
        lab.history("both-halves"),
        ["first request: limited", "second resumption: finished"]
    );
    assert_eq!(lab.changed("both-halves"), "first\nout");
    assert_eq!(lab.on_branch("with-gemini", "out"), "made");
    let received = model.received();
    let to_openai = received.iter().find(|call| call.path == "/v1/responses");
    assert_eq!(to_openai.unwrap().body["model"], "vendor/unlisted");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_person_who_attaches_can_start_opencode_with_the_briefing() {
    let model = wire::scripted(&[], "Hello to you.");
    let lab = lab(&model, "agents: {open: {OPENCODE, provider: anthropic}}");
    lab.commit(
        "tasks/mine.md",
        "---\nstatus: draft\n---\n# Paint it teal\n",
    );
    commit_repos_settings(&lab);
    let script = "opencode run Hello </dev/null >out\n";
    lab.type_in(&["attach", "open", "--task", "mine"], script)
        .ok();

    has(lab.on_branch("mine", "out"), "Hello to you.");
    assert_eq!(lab.changed("mine"), "out");
    has(model.received()[0].text(), "# Paint it teal");
}

#[test]
#[ignore = "needs a Docker engine"]
fn opencode_resumes_its_session_for_a_revision() {
    let turns = [
        bash("touch out; echo remembered-$((6 * 7))"),
        Turn::Say("It is made.".into()),
    ];
    let model = Model::start(move |request| wire::next(request, &turns));
    let lab = lab(&model, "agents: {open: {OPENCODE, provider: anthropic}}");
    lab.run(&["task", "Work"]).ok();
    lab.up_once();
    lab.run(&["revise", "work", "Look again"]).ok();
    lab.up_once();
    let received = model.received();
    let first_of_revision = received
        .iter()
        .find(|request| request.text().contains("Look again"));
    has(first_of_revision.unwrap().text(), "remembered-42");
    assert_eq!(
        lab.json(&["show", "work"])["history"][1]["end"]["resumed_run"],
        1
    );
}
