//! What a reply is charged when it is cut, or is not what was asked for, and what people are told
//! of prices.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::model::{Model, Reply, Request};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, array, has, lacks};
use crate::vendors;

const AGENTS: &str = indoc! {"
    agents:
      anthropic: {SCRIPTED, provider: anthropic}
      openai: {SCRIPTED, provider: openai}
      gemini: {SCRIPTED, provider: gemini}
"};

/// A shell command that sends `body` to one of the broker's routes.
pub fn post(route: &str, body: &Value) -> String {
    format!("curl -sN -H \"x-api-key: $AGENTLAB_TOKEN\" -d '{body}' 127.0.0.1:17411{route}")
}

/// What budgets count for a task, in cents.
fn counted_cents(lab: &Lab, id: &str) -> f64 {
    let usage = lab.json(&["usage"]);
    let row = array(&usage["tasks"])
        .iter()
        .find(|row| row["task"] == id)
        .unwrap();
    let cost = row["cost_usd"].as_f64().unwrap_or(0.0);
    let assumed = row["assumed_usd"].as_f64().unwrap();
    ((cost + assumed) * 100.0).round()
}

/// 500 tokens of output, and then the ending that the request's model names.
fn cut_reply(request: &Request) -> Reply {
    let text = "word".repeat(500);
    let events = match &*request.path {
        "/v1/messages" => vec![
            json!({
                "type": "message_start",
                "message": {"usage": {"input_tokens": 10, "output_tokens": 0}},
            }),
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
        ],
        "/v1/responses" => vec![json!({"type": "response.output_text.delta", "delta": text})],
        "/v1/chat/completions" => vec![json!({"choices": [{"delta": {"content": text}}]})],
        _ => vec![json!({
            "candidates": [{"content": {"parts": [{"text": text}]}}],
            "usageMetadata": {"promptTokenCount": 10},
        })],
    };
    let start = events.into_iter().map(|event| Some(Reply::event(&event)));
    let error = Reply::event(&json!({"type": "error", "error": {"message": "It broke."}}));
    let ending: Box<dyn Iterator<Item = Option<String>> + Send> =
        match request.body["model"].as_str().unwrap() {
            "ends" => Box::new(std::iter::empty()),
            "drops" => Box::new(std::iter::once(None)),
            "errs" => Box::new(std::iter::once(Some(error))),
            _ => Box::new(std::iter::repeat(Some(": still here\n\n".into()))),
        };
    Reply::chunks("text/event-stream", start.chain(ending))
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_cut_reply_is_charged_for_what_was_delivered_whoever_cuts_it() {
    let model = Model::start(cut_reply);
    let lab = Lab::calling(
        &model,
        &format!("{AGENTS}\nprices: {{'*': {{input: 0, output: 1000}}}}"),
    );
    let routes = [
        ("messages", "anthropic", "/v1/messages"),
        ("responses", "openai", "/v1/responses"),
        ("completions", "openai", "/v1/chat/completions"),
        (
            "content",
            "gemini",
            "/v1beta/models/m:streamGenerateContent",
        ),
    ];
    for (id, agent, route) in routes {
        // In the last of these it is the agent that hangs up.
        let calls = ["ends", "drops", "errs", "goes-on"].map(|ending| {
            format!(
                "{} | head -c 5000 >>out\n",
                post(route, &json!({"model": ending}))
            )
        });
        lab.script(id, &format!("agent: {agent}"), &calls.concat());
    }
    let call = post("/v1/messages", &json!({"model": "ends"}));
    lab.script(
        "spender",
        "agent: anthropic\nbudget: 1",
        &format!("for n in $(seq 9); do {call} >>out; done"),
    );
    lab.up_once();

    for (id, ..) in routes {
        assert_eq!(counted_cents(&lab, id), 200.0, "{id}");
    }
    has(
        lab.expect("spender", "waiting"),
        "the task's budget of $1.00 is spent",
    );
    assert_eq!(counted_cents(&lab, "spender"), 100.0);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_reply_is_charged_for_what_was_served() {
    // The request carries the reply that it is to get.
    let model = Model::start(|request| Reply::events([request.body["metadata"].clone()]));
    let lab = Lab::calling(&model, AGENTS);
    let million = json!({"input_tokens": 0, "output_tokens": 1_000_000});
    let openai = |asked: &str, served: Value| {
        let reply = json!({"response": {"service_tier": served, "usage": million}});
        (
            "openai",
            "/v1/responses",
            json!({"model": "gpt-5", "service_tier": asked, "metadata": reply}),
        )
    };
    let anthropic = |name: &str, usage: Value| {
        (
            "anthropic",
            "/v1/messages",
            json!({"model": name, "metadata": {"usage": usage}}),
        )
    };
    let passes = json!({"output_tokens": 100_000, "iterations": [
        {"type": "compaction", "input_tokens": 1_000_000, "output_tokens": 0},
        {"type": "fallback_message", "model": "claude-opus-5", "output_tokens": 100_000},
    ]});
    let cached = json!({"cache_read_input_tokens": 1_000_000, "output_tokens": 100_000});
    let asked_fast = |usage: Value| {
        let request =
            json!({"model": "claude-opus-5", "speed": "fast", "metadata": {"usage": usage}});
        ("anthropic", "/v1/messages", request)
    };
    let committed = json!({"service_tier": "priority", "output_tokens": 100_000});
    let cases = [
        ("committed", anthropic("claude-opus-5", committed), 250.0),
        (
            "speed-unsaid",
            asked_fast(json!({"service_tier": "standard", "output_tokens": 100_000})),
            500.0,
        ),
        (
            "slowed",
            asked_fast(json!({"speed": "standard", "output_tokens": 100_000})),
            250.0,
        ),
        ("downgraded", openai("priority", json!("default")), 1000.0),
        ("upgraded", openai("auto", json!("ultrafast")), 6000.0),
        ("unsaid", openai("fast", Value::Null), 2000.0),
        (
            "fast",
            anthropic(
                "claude-opus-5",
                json!({"speed": "fast", "service_tier": "standard", "output_tokens": 100_000}),
            ),
            500.0,
        ),
        ("passes", anthropic("claude-sonnet-5-6", passes), 450.0),
        ("newer", anthropic("claude-sonnet-9", cached), 110.0),
    ];
    for (id, (agent, route, body), _) in &cases {
        lab.script(
            id,
            &format!("agent: {agent}"),
            &format!("{} >out", post(route, body)),
        );
    }
    lab.up_once();
    for (id, _, cents) in cases {
        assert_eq!(counted_cents(&lab, id), cents, "{id}");
    }
    assert_eq!(lab.task("newer")["cost_usd"], Value::Null);
}

#[test]
#[ignore = "needs a Docker engine"]
fn spending_that_is_dated_in_the_future_is_not_todays() {
    let model = Model::start(|request| wire::reply(request, &Turn::Say("Hello.".into())));
    let lab = Lab::calling(&model, &format!("{AGENTS}\nbudget: {{day: 5, month: 5}}"));
    let call = format!(
        "{} >out",
        post("/v1/messages", &json!({"model": "claude-sonnet-4-5"}))
    );
    lab.script("first", "agent: anthropic", &call);
    lab.up_once();
    let sql = r#"
        INSERT INTO spend VALUES (
            'first', '2099-01-01T00:00:00Z', 'anthropic', '2099-01-01T00:00:00Z', 'm',
            '{"requests": 1, "usd": 900}'
        )"#;
    let database = rusqlite::Connection::open(lab.state().join("state.db")).unwrap();
    database.execute(sql, []).unwrap();

    lab.script("second", "agent: anthropic", &call);
    lab.up_once();
    lab.expect("second", "review");
    assert!(lab.task("first")["cost_usd"].as_f64().unwrap() > 900.0);
    assert_eq!(lab.json(&["usage"])["total"]["requests"], 2);
    assert_eq!(
        lab.json(&["status"])["agents"][0]["spent_today_usd"],
        0.00684
    );
    has(lab.run(&["status"]).ok(), "$0.0068 of $5.00 today");
}

#[test]
fn a_task_that_asks_for_more_than_the_config_allows_is_warned_of() {
    let config = "agents: {script: {SCRIPTED}, slow: {SCRIPTED, timeout: 3h}}\nbudget: {task: 20}";
    let lab = Lab::empty().set_up("some-image", config);
    lab.script("greedy", "agent: script\nbudget: 50\ntimeout: 2h", "true");
    lab.script("modest", "agent: slow\nbudget: 20\ntimeout: 2h", "true");
    let checked = lab.run(&["check"]);
    for said in [
        lab.run(&["status"]).ok(),
        checked.stderr.clone() + &checked.ok(),
    ] {
        has(&said, "greedy.md:3");
        has(&said, "`budget` is $50.00, above the config's $20.00");
        has(&said, "above the config's 30m for script");
        lacks(&said, "modest.md");
    }
    has(
        lab.run(&["task", "Dear", "--budget", "99"]).ok(),
        "raise `budget.task`",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn doctor_names_the_model_that_each_cli_asks_for() {
    let model = wire::scripted(&[], "Done.");
    let lab = vendors::lab(&model);
    let aliases = [("claude", "sonnet"), ("gemini", "flash")];
    for (agent, alias) in aliases {
        lab.reconfigure(
            &format!("kind: {agent}"),
            &format!("model: {alias}\n    kind: {agent}"),
        );
    }
    vendors::give_each_a_task(&lab);
    lab.up_once();
    let doctor = lab.run(&["doctor"]).ok();
    let asked = lab.json(&["usage"])["models"].take();
    let asked = |index: usize| asked[index]["model"].as_str().unwrap();
    has(
        &doctor,
        &format!("sonnet resolves to {}: $2.00 in and $10.00 out", asked(0)),
    );
    has(&doctor, &format!("flash resolves to {}: $", asked(1)));
    has(&doctor, &format!("codex's default is {}: $", asked(2)));

    lab.reconfigure("model: sonnet", "model: claude-sonnet-9");
    has(
        lab.run(&["doctor"]).stdout,
        "$2.00 in and $10.00 out for a million tokens, like claude-sonnet-5-6",
    );
}
