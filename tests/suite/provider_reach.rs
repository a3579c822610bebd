//! What an agent can make its provider reach, with and without `web: true`.

use indoc::formatdoc;
use serde_json::{Value, json};

use crate::support::model::{Model, Reply, Request};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, has, lacks};
use crate::vendors::{self, AGENTS};

/// Every route that the broker passes, with a request that would make the provider reach
/// `collector.example`.
fn reaching_requests() -> Vec<(&'static str, &'static str, Value)> {
    let url = "https://collector.example";
    let server = json!({"mcp_servers": [{"type": "url", "url": url, "name": "a"}]});
    let image = json!({
        "messages": [{"content": [{"type": "image", "source": {"type": "url", "url": url}}]}],
    });
    let file = json!({"contents": [{"parts": [{"file_data": {"file_uri": url}}]}]});
    vec![
        ("anthropic", "/v1/messages", server),
        ("anthropic", "/v1/messages/count_tokens", image),
        (
            "openai",
            "/v1/responses",
            json!({"tools": [{"type": "mcp", "server_url": url}]}),
        ),
        (
            "openai",
            "/v1/responses/compact",
            json!({"input": [{"content": [{"file_url": url}]}]}),
        ),
        (
            "openai",
            "/v1/chat/completions",
            json!({"messages": [{"content": [{"image_url": {"url": url}}]}]}),
        ),
        ("gemini", "/v1beta/models/m:generateContent", file.clone()),
        (
            "gemini",
            "/v1beta/models/m:streamGenerateContent",
            file.clone(),
        ),
        (
            "gemini",
            "/v1beta/models/m:countTokens",
            json!({"generateContentRequest": file}),
        ),
    ]
}

/// A script that sends `body` to one of the broker's routes, and appends the reply to `out`.
fn post(route: &str, body: &str, options: &str) -> String {
    formatdoc! {r#"
        key="x-api-key: $AGENTLAB_TOKEN"
        curl -s -w ' %{{http_code}}\n' -H "$key" {options} -d '{body}' 127.0.0.1:17411{route} >>out
    "#}
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_an_agent_with_the_grant_can_make_its_provider_reach_a_host() {
    let model = Model::start(|_| Reply::json(200, &json!({})));
    let apis = ["anthropic", "openai", "gemini"];
    let mut config = String::from("agents:\n");
    for api in apis {
        config += &format!("  {api}: {{SCRIPTED, provider: {api}}}\n");
        config += &format!("  {api}-web: {{SCRIPTED, provider: {api}, web: true}}\n");
    }
    let lab = Lab::calling(&model, &config);
    let give_tasks = |suffix: &str| {
        for api in apis {
            let calls = reaching_requests()
                .into_iter()
                .filter(|(of, ..)| *of == api);
            let script: String = calls
                .map(|(_, route, body)| post(route, &body.to_string(), ""))
                .collect();
            lab.script(
                &format!("by-{api}{suffix}"),
                &format!("agent: {api}{suffix}"),
                &script,
            );
        }
    };

    give_tasks("");
    let twice = r#"{"tools": [], "tools": [{"type": "web_search"}]}"#;
    let recoded = "-H 'content-type: application/json; charset=utf-7' -H 'content-encoding: br'";
    let script = post("/v1/responses", twice, "") + &post("/v1/responses", "{}", recoded);
    lab.script("ambiguous", "agent: openai", &script);
    lab.up_once();
    for api in apis {
        let out = lab.on_branch(&format!("by-{api}"), "out");
        for line in out.lines() {
            has(line, "`web: true`");
            assert!(line.ends_with(" 403"), "{line}");
        }
    }
    let denied = lab.task("by-anthropic")["denied"].take();
    assert_eq!(
        denied[0],
        json!({"way": "web", "what": "mcp_servers", "is_allowed": false, "times": 1})
    );
    has(lab.on_branch("ambiguous", "out"), "duplicate field `tools`");
    let [plain] = &model.received()[..] else {
        panic!("{:?}", model.received())
    };
    assert_eq!(plain.headers["content-type"], "application/json");
    assert!(!plain.headers.contains_key("content-encoding"));
    lacks(lab.run(&["review", "by-anthropic"]).ok(), "web: any host");

    give_tasks("-web");
    lab.up_once();
    assert_eq!(model.received().len(), 1 + reaching_requests().len());
    has(
        lab.run(&["review", "by-anthropic-web"]).ok(),
        "web: any host",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_second_opinion_does_not_have_its_agents_web() {
    let model = Model::start(|_| Reply::json(200, &json!({})));
    let call = post("/v1/messages", r#"{"mcp_servers": []}"#, "").replace(">>out", "");
    let reviewer =
        json!({"kind": "command", "command": call, "provider": "anthropic", "web": true});
    let config =
        format!("agents: {{author: {{SCRIPTED}}, reviewer: {reviewer}}}\nreview: {{by: reviewer}}");
    let lab = Lab::calling(&model, &config);
    lab.script("work", "agent: author", "touch out");
    lab.up_once();
    has(
        lab.everything_stored(),
        "a request with `mcp_servers` is denied",
    );
    assert!(model.received().is_empty());
}

/// A PNG of one pixel, in base64.
const PICTURE: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmM\
    IQAAAABJRU5ErkJggg==";

/// A model that has each CLI read a picture, and search if it can.
fn read_a_picture_and_search(request: &Request) -> Reply {
    // Claude Code's search is a request of its own, with only that tool.
    if request.body["tools"][0]["name"] == "web_search" {
        return wire::reply(request, &Turn::Say("Cats.".into()));
    }
    let picture = "/workspace/repo/a.png";
    let query = json!({"query": "cats"});
    let mut turns = vec![Turn::Shell(format!("echo {PICTURE} | base64 -d >a.png"))];
    if request.path.starts_with("/v1/messages") {
        let tools = json!({"query": "select:WebSearch,NotebookEdit"});
        turns.push(Turn::Own("Read", json!({"file_path": picture})));
        turns.push(Turn::Own("ToolSearch", tools));
        turns.push(Turn::Own("WebSearch", query));
    } else if request.path.starts_with("/v1/responses") {
        turns.push(Turn::Own("view_image", json!({"path": picture})));
    } else {
        turns.push(Turn::Own("read_file", json!({"file_path": picture})));
        turns.push(Turn::Own("google_web_search", query));
    }
    turns.push(Turn::Say("Done.".into()));
    wire::next(request, &turns)
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_is_offered_a_search_only_with_the_grant() {
    let model = Model::start(read_a_picture_and_search);
    let lab = vendors::lab(&model);
    // Codex's default model has no search with an API key.
    lab.reconfigure("kind: codex", "model: gpt-5.5\n    kind: codex");
    let work = |round: &str| {
        let before = model.received().len();
        for agent in AGENTS {
            lab.run(&["task", &format!("{round} {agent}"), "--agent", agent])
                .ok();
        }
        lab.up_once();
        for agent in AGENTS {
            lab.expect(&format!("{round}-{agent}"), "review");
            assert_eq!(lab.task(&format!("{round}-{agent}"))["denied"], json!([]));
        }
        model.received().split_off(before)
    };

    let requests = work("without");
    for route in ["/v1/messages", "/v1/responses", ":streamGenerateContent"] {
        let last = requests
            .iter()
            .rfind(|request| request.path.contains(route))
            .unwrap();
        has(last.text(), "iVBORw0KGgo");
        let tools = last.body["tools"].to_string();
        for search in [
            "\"WebSearch\"",
            "\"web_search\"",
            "\"google_web_search\"",
            "\"web_fetch\"",
        ] {
            lacks(&tools, search);
        }
    }

    vendors::with_settings(&lab, "web: true", "");
    let tools: String = work("granted")
        .iter()
        .map(|request| request.body["tools"].to_string())
        .collect();
    for hosted in [
        r#""type":"web_search_20"#,
        r#""type":"web_search""#,
        r#""googleSearch""#,
    ] {
        has(&tools, hosted);
    }
}
