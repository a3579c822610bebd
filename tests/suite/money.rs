//! The meter and the budgets, driven with curl from inside a workspace.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::broker::CALL;
use crate::prices::post;
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, has, wait_until};

/// Each reply is 100 tokens out, and so a dollar.
const A_DOLLAR_A_CALL: &str = "prices: {'*': {input: 0, output: 10000}}";

fn greeting_model() -> Model {
    Model::start(|request| wire::reply(request, &Turn::Say("Hello.".into())))
}

/// Commits a task that makes this many model calls, and then runs the script `then`.
fn add_spending_task(lab: &Lab, id: &str, front_matter: &str, calls: usize, then: &str) {
    let script = formatdoc! {"
        {CALL}
        for n in $(seq {calls}); do call /v1/messages | tail -1 >>calls; done
        {then}
    "};
    lab.script(id, front_matter, &script);
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_api_is_metered_streamed_or_not_at_the_built_in_prices() {
    let model = Model::start(|request| {
        let usage = match &*request.path {
            "/v1/messages" => {
                json!({"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100})
            }
            _ => {
                json!({
                    "prompt_tokens": 1000,
                    "prompt_tokens_details": {"cached_tokens": 400},
                    "completion_tokens": 100,
                })
            }
        };
        if request.path == "/v1/chat/completions" && request.body["stream"] == true {
            let is_asked = request.body["stream_options"]["include_usage"] == true;
            return Reply::events([json!({"choices": [], "usage": is_asked.then_some(usage)})]);
        }
        if request.body["stream"] == true || request.path.starts_with("/v1beta") {
            wire::reply(request, &Turn::Say("Hello.".into()))
        } else {
            Reply::json(200, &json!({"usage": usage}))
        }
    });
    let agents = ["anthropic", "openai", "gemini"]
        .map(|name| format!("{name}: {{SCRIPTED, provider: {name}}}"));
    let lab = Lab::calling(&model, &format!("agents: {{{}}}", agents.join(", ")));
    for (agent, name, streamed, whole) in [
        (
            "anthropic",
            "claude-sonnet-4-5",
            "/v1/messages",
            "/v1/messages",
        ),
        ("openai", "gpt-5", "/v1/responses", "/v1/chat/completions"),
        (
            "gemini",
            "",
            "/v1beta/models/gemini-2.5-pro:streamGenerateContent",
            "/v1beta/models/gemini-2.5-pro:generateContent",
        ),
    ] {
        let call = |path, stream| {
            let body = json!({"model": name, "stream": stream});
            format!("{} >>out\n", post(path, &body))
        };
        lab.script(
            &format!("to-{agent}"),
            &format!("agent: {agent}"),
            &(call(streamed, true) + &call(whole, false)),
        );
    }
    lab.up_once();

    // Two calls, each of 600 tokens in, 400 from the cache and 100 out. The prices for a million
    // are $3, $0.30 and $15 for Anthropic, and $1.25, $0.125 and $10 for the others.
    for (id, cost) in [
        ("to-anthropic", 0.00684),
        ("to-openai", 0.0036),
        ("to-gemini", 0.0036),
    ] {
        assert_eq!(lab.task(id)["cost_usd"], cost, "{id}");
    }
    let usage = lab.json(&["usage"]);
    assert_eq!(usage["total"]["cost_usd"], 0.01404);
    assert_eq!(usage["days"][0]["cost_usd"], 0.01404);
    assert_eq!(usage["agents"][1]["agent"], "gemini");
    assert_eq!(usage["tasks"][1]["tokens"]["reasoning"], 60);
    has(
        lab.run(&["usage", "--by", "model"]).ok(),
        "claude-sonnet-4-5         2      1200       800       200         0  $0.0068",
    );

    // Another clone has only the ledger.
    let root = lab.git(&["rev-list", "--max-parents=0", "main"]);
    lab.git(&["clone", "--quiet", "--mirror", ".", "../clone"]);
    assert_eq!(
        lab.json(&["-C", "../clone", "--root", &root, "usage"])["total"],
        usage["total"]
    );

    let stream = indoc! {r#"
        body='{"model": "gpt-5", "stream": true}'
        curl -s -H "x-api-key: $AGENTLAB_TOKEN" -d "$body" $OPENAI_BASE_URL/chat/completions >out
    "#};
    lab.script("chat", "agent: openai", stream);
    lab.up_once();
    assert_eq!(lab.task("chat")["cost_usd"], 0.0018);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_tasks_budget_holds_across_retries_a_killed_daemon_and_a_lost_ledger() {
    let model = greeting_model();
    let config = formatdoc! {"
        agents: {{script: {{SCRIPTED, provider: anthropic}}}}
        retry: {{wait: 1s}}
        {A_DOLLAR_A_CALL}
    "};
    let lab = Lab::calling(&model, &config);
    add_spending_task(
        &lab,
        "dear",
        "budget: $5",
        2,
        "[ $(wc -l <calls) = 4 ] && echo hanging && sleep 900; exit 1",
    );
    let daemon = lab.up();
    lab.wait_for_log("dear", "hanging");
    wait_until("the spend is on disk", || {
        lab.task("dear")["cost_usd"] == 4.0
    });
    drop(daemon);
    lab.up_once();
    has(
        lab.expect("dear", "waiting"),
        "the task's budget of $5.00 is spent; raise its `budget`",
    );
    assert_eq!(
        lab.history("dear"),
        [
            "script request: failed",
            "script retry: interrupted",
            "script resumption: limited"
        ]
    );

    lab.git(&["branch", "-D", "agentlab/ledger"]);
    lab.up_once();
    assert_eq!(model.received().len(), 5);
    assert_eq!(lab.task("dear")["cost_usd"], json!(5.0));
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agents_day_passes_work_on_and_the_overall_day_stops_it() {
    let model = greeting_model();
    // The time zone is chosen so that it is far from midnight, whenever this runs.
    let hours = (jiff::Timestamp::now().as_second() / 3600 % 24) - 12;
    let config = formatdoc! {"
        agents:
          one: {{SCRIPTED, provider: anthropic, budget: {{day: 3}}}}
          two: {{SCRIPTED, provider: anthropic}}
          free: {{SCRIPTED}}
        budget: {{day: 7}}
        parallel: 1
        timezone: Etc/GMT{hours:+}
        {A_DOLLAR_A_CALL}
    "};
    let lab = Lab::calling(&model, &config);
    for id in ["a", "b", "c", "d"] {
        add_spending_task(&lab, id, "", 2, "");
    }
    lab.script("e", "agent: free", "touch out");
    lab.up_once();

    assert_eq!(
        lab.history("b"),
        ["one request: limited", "two resumption: finished"]
    );
    for id in ["a", "b", "c", "e"] {
        lab.expect(id, "review");
    }
    has(
        lab.expect("d", "waiting"),
        "the overall daily budget of $7.00 is spent; work resumes at",
    );
    assert_eq!(model.received().len(), 7);
    assert_eq!(lab.task("d")["runs"], 0);
    assert_eq!(lab.json(&["status"])["agents"][0]["spent_today_usd"], 3.0);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_model_with_no_price_is_never_taken_for_free_unless_it_is_local() {
    let model = greeting_model();
    // The first two lines continue the `providers` that `Lab::calling` writes.
    let config = formatdoc! {"
          ollama: {{base_url: '{url}', api: anthropic}}
          mine: {{base_url: '{url}/v1', api: anthropic}}
        budget: {{run: 0.03}}
        agents:
          mine: {{SCRIPTED, provider: mine}}
          local: {{SCRIPTED, provider: ollama}}
        ",
        url = model.url,
    };
    let lab = Lab::calling(&model, &config);
    for agent in ["mine", "local"] {
        let calls = format!(
            "{}\nfor n in 1 2 3 4; do call /v1/messages >>out; done",
            CALL.replace("claude-sonnet-4-5", agent)
        );
        lab.script(agent, &format!("agent: {agent}"), &calls);
    }
    lab.up_once();

    has(
        lab.expect("mine", "failed"),
        "the run's budget of $0.03 is spent",
    );
    lab.expect("local", "review");
    assert_eq!(lab.task("mine")["cost_usd"].take(), json!(null));
    assert_eq!(lab.task("local")["cost_usd"].take(), json!(0.0));
    has(lab.run(&["status"]).ok(), "2 unpriced calls");
    has(lab.run(&["usage"]).ok(), "No price is known for mine");
    for request in model.received() {
        assert!(!request.headers.contains_key("x-api-key"));
    }
}
