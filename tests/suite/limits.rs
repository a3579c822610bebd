//! Usage limits, and every other way in which a run fails. Each is reported with its real cause.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};

use indoc::formatdoc;
use serde_json::json;

use crate::broker::CALL;
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, engine, has, wait_until};

const ONE_CALL: &str = "echo work >>out; call /v1/messages --fail";

/// A model that refuses the first calls with a rate limit, asking for these waits in seconds.
fn rate_limited(waits: &'static [u32]) -> Model {
    let calls = AtomicUsize::new(0);
    Model::start(move |request| {
        let call = calls.fetch_add(1, Ordering::SeqCst);
        let Some(wait) = waits.get(call) else {
            return wire::reply(request, &Turn::Say("Hello.".into()));
        };
        let error = json!({"error": {"type": "rate_limit_error"}});
        Reply::json(429, &error).header("retry-after", wait)
    })
}

/// A lab in which Anthropic is waited for only two seconds, and no run is retried.
fn with_short_waits(model: &Model, agents: &str) -> Lab {
    let providers = model.providers();
    let providers = providers.replacen("anthropic: {", "anthropic: {max_wait: 2s, ", 1);
    let config = format!("{providers}agents: {{{agents}}}\nretry: {{times: 0}}");
    Lab::with(&config).with_secrets(&wire::KEYS)
}

fn two_agents(model: &Model, settings: &str) -> Lab {
    let agents = format!(
        "one: {{SCRIPTED, provider: anthropic, {settings}}}, two: {{SCRIPTED, provider: anthropic}}"
    );
    let lab = with_short_waits(model, &agents);
    lab.script("work", "", &format!("{CALL}\n{ONE_CALL}"));
    lab
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_short_limit_is_waited_out_and_a_longer_one_resumes_at_its_reset() {
    let model = rate_limited(&[1, 3, 1]);
    let lab = two_agents(&model, "on_limit: wait");
    let daemon = lab.up();
    lab.wait_for("work", "review");
    has(
        daemon.log(),
        "work: waiting: anthropic's usage limit is reached; work resumes at",
    );
    assert_eq!(
        lab.history("work"),
        ["one request: limited", "one resumption: finished"]
    );
    let runs = lab.json(&["show", "work"])["history"].take();
    let time =
        |value: &serde_json::Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&runs[1]["started_at"]) >= time(&runs[0]["end"]["resets_at"]));
    assert_eq!(lab.on_branch("work", "out"), "work\nwork");
    has(
        lab.run(&["logs", "work"]).ok(),
        "waiting 1s: anthropic's usage limit is reached",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_window_outlasts_the_daemon_unless_a_person_resumes() {
    let model = rate_limited(&[18_000]);
    let lab = two_agents(&model, "on_limit: wait");
    lab.up_once();
    lab.up_once();
    lab.expect("work", "waiting");
    assert_eq!(model.received().len(), 1);
    lab.run(&["resume", "one"]).ok();
    lab.up_once();
    lab.expect("work", "review");
}

/// Two agents share a model, a third has another, and a fourth has another provider.
const FOUR_AGENTS: &str = "\
    big: {SCRIPTED, provider: anthropic, model: big}, \
    twin: {SCRIPTED, provider: anthropic, model: big}, \
    small: {SCRIPTED, provider: anthropic, model: small}, \
    other: {SCRIPTED, provider: openai}";

/// A script that calls its agent's model, and needs none if it has another provider.
fn call_own_model() -> String {
    let body = r#""{\"model\": \"$AGENTLAB_MODEL\"}""#;
    let call = format!("curl -sf -H \"x-api-key: $AGENTLAB_TOKEN\" -d {body}");
    let url = "$ANTHROPIC_BASE_URL/v1/messages";
    format!("touch out; [ -z \"$AGENTLAB_MODEL\" ] || {call} {url}")
}

/// A model that gives this answer for `big`, and serves any other.
fn refusing_big(refusal: impl Fn() -> Reply + Send + Sync + 'static) -> Model {
    Model::start(move |request| {
        if request.body["model"] == "big" {
            return refusal();
        }
        wire::reply(request, &Turn::Say("Hello.".into()))
    })
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_side_models_overload_stops_no_run_and_holds_no_agent() {
    let error = json!({"error": {"type": "overloaded_error", "message": "Overloaded"}});
    let model = refusing_big(move || Reply::json(529, &error));
    let lab = with_short_waits(&model, FOUR_AGENTS);
    let call = call_own_model();
    let script = format!("{call}\n(AGENTLAB_MODEL=big; {call})\n{call}");
    lab.script("work", "agent: small", &script);
    lab.up_once();
    assert_eq!(lab.history("work"), ["small request: finished"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_overload_after_the_first_event_costs_nothing() {
    let model = refusing_big(|| {
        let usage = json!({"input_tokens": 100_000, "output_tokens": 1});
        Reply::events([
            json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
        ])
    });
    let lab = with_short_waits(&model, FOUR_AGENTS);
    lab.script("work", "agent: big", &call_own_model());
    lab.up_once();
    assert_eq!(lab.history("work"), ["big request: limited"]);
    assert_eq!(lab.json(&["usage"])["total"]["requests"], 0);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_lasting_overload_holds_only_its_model_and_fails_over() {
    let error = json!({"error": {"type": "overloaded_error", "message": "Overloaded"}});
    let model = refusing_big(move || Reply::json(529, &error));
    let lab = with_short_waits(&model, FOUR_AGENTS);
    lab.script("work", "", &call_own_model());
    lab.up_once();
    assert_eq!(
        lab.history("work"),
        ["big request: limited", "small resumption: finished"]
    );
    has(
        lab.run(&["show", "work"]).ok(),
        "big could not work (anthropic is overloaded (Overloaded); work resumes at",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_provider_that_is_down_holds_its_agent_and_fails_no_task() {
    let model = refusing_big(|| Reply::json(500, &json!({"error": {"message": "Internal error"}})));
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
    let config = formatdoc! {"
        {providers}  gone: {{api: anthropic, base_url: 'http://{address}'}}
        retry: {{times: 0}}
        agents:
          big: {{SCRIPTED, provider: anthropic, model: big}}
          small: {{SCRIPTED, provider: anthropic, model: small}}
          far: {{SCRIPTED, provider: gone, model: small}}
        ",
        providers = model.providers(),
        address = closed.unwrap(),
    };
    let lab = Lab::with(&config).with_secrets(&wire::KEYS);
    lab.script("broken", "agent: big", &call_own_model());
    lab.script("unreachable", "agent: far", &call_own_model());
    lab.script("fine", "agent: small", &call_own_model());
    lab.up_once();

    for (id, cause) in [
        ("broken", "anthropic answered 500 (Internal error)"),
        ("unreachable", "gone cannot be reached at http://127.0.0.1"),
    ] {
        has(lab.expect(id, "waiting"), cause);
        assert_eq!(lab.task(id)["reason_code"], "provider_limit");
        assert_eq!(lab.task(id)["cost_usd"], json!(null));
    }
    lab.expect("fine", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_outage_holds_a_run_that_exits_with_0_only_if_no_model_has_answered_it() {
    let model = refusing_big(|| Reply::json(500, &json!({"error": {"message": "Internal error"}})));
    let lab = with_short_waits(&model, "script: {SCRIPTED, provider: anthropic}");
    let call = |name: &str| format!("(AGENTLAB_MODEL={name}; {})", call_own_model());
    lab.script(
        "served",
        "",
        &format!("{}\n{}\ntrue", call("small"), call("big")),
    );
    lab.up_once();
    lab.expect("served", "review");

    lab.script("unserved", "", &format!("{}\nrm out", call("big")));
    lab.up_once();
    has(lab.expect("unserved", "waiting"), "anthropic answered 500");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_server_error_after_an_answer_fails_only_its_run() {
    let model = Model::start(|request| match &*request.headers["x-case"] {
        "fine" => wire::reply(request, &Turn::Say("Hello.".into())),
        _ => Reply::json(500, &json!({"error": {"message": "Internal error"}})),
    });
    let lab = with_short_waits(&model, "script: {SCRIPTED, provider: anthropic}");
    let script = format!("{CALL}\n{ONE_CALL} -H 'x-case: fine'\n{ONE_CALL} -H 'x-case: odd'");
    lab.script("odd", "", &script);
    lab.up_once();
    has(
        lab.expect("odd", "failed"),
        "anthropic answered 500 (Internal error)",
    );
    assert_eq!(lab.on_branch("odd", "out"), "work\nwork");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_accounts_error_is_lifted_by_another_model_although_it_named_none() {
    let model = refusing_big(|| Reply::json(404, &json!({"error": {"message": "Not found"}})));
    let lab = with_short_waits(&model, FOUR_AGENTS);
    lab.script("work", "agent: big", &call_own_model());
    let _daemon = lab.up();
    wait_until("the agent is held", || {
        lab.task("work")["reason_code"] == "no_credentials"
    });
    lab.reconfigure("model: big", "model: small");
    lab.wait_for("work", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_spending_cap_holds_the_whole_provider_without_a_wait() {
    let error = json!({"error": {
        "type": "rate_limit_error",
        "message": "You have reached your monthly cap.",
        "details": {"error_code": "enforced_spend_limit_reached"},
    }});
    let model = refusing_big(move || Reply::json(429, &error));
    let lab = with_short_waits(&model, FOUR_AGENTS);
    lab.script("work", "", &call_own_model());
    lab.up_once();
    assert_eq!(
        lab.history("work"),
        ["big request: limited", "other resumption: finished"]
    );
    assert_eq!(model.received().len(), 1);
    has(
        lab.run(&["show", "work"]).ok(),
        "over its quota (You have reached your monthly cap.)",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_wait_is_no_stall_and_ends_when_its_task_is_cancelled() {
    let model = Model::start(|request| {
        let error = json!({"error": {"type": "rate_limit_error"}});
        Reply::json(429, &error).header("retry-after", &request.headers["x-wait"])
    });
    let lab = Lab::calling(
        &model,
        "agents: {script: {SCRIPTED, provider: anthropic, stall: 2s}}",
    );
    lab.script("work", "", &format!("{CALL}\n{ONE_CALL} -H 'x-wait: 1'"));
    let _daemon = lab.up();
    lab.wait_for_log("work", "waiting 8s");
    lab.run(&["cancel", "work"]).ok();
    wait_until("the run has ended", || {
        lab.history("work") == ["script request: cancelled"]
    });
    assert!(lab.json(&["status"])["agents"][0]["available_at"].is_null());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_wait_extends_the_timeout_and_one_that_outlasts_even_that_costs_no_attempt() {
    let model = rate_limited(&[5, 200]);
    let lab = Lab::calling(
        &model,
        "agents: {script: {SCRIPTED, provider: anthropic, timeout: 4s}}\nretry: {times: 0}",
    );
    lab.script("work", "", &format!("{CALL}\n{ONE_CALL}"));
    lab.up_once();
    // The second call comes after the timeout as it was set.
    assert_eq!(model.received().len(), 2);
    assert_eq!(lab.history("work"), ["script request: limited"]);
    has(lab.expect("work", "waiting"), "usage limit is reached");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_request_that_is_at_fault_fails_its_own_task_and_holds_nobody() {
    let model = Model::start(|request| {
        let error =
            |status, message: &str| Reply::json(status, &json!({"error": {"message": message}}));
        match &*request.headers["x-case"] {
            "large" => error(429, "Request too large for m on tokens per min (TPM)"),
            "flagged" => error(
                403,
                "The model requires moderation and your input was flagged",
            ),
            "later" => error(403, "You may not read that file"),
            _ => wire::reply(request, &Turn::Say("Hello.".into())),
        }
    });
    let lab = with_short_waits(&model, "script: {SCRIPTED, provider: anthropic}");
    let call = |case: &str| format!("{ONE_CALL} -H 'x-case: {case}'");
    lab.script("flagged", "", &format!("{CALL}\n{}", call("flagged")));
    lab.script("large", "", &format!("{CALL}\n{}", call("large")));
    let both = format!("{CALL}\n{}\n{}", call("fine"), call("later"));
    lab.script("later", "", &both);
    lab.script("next", "", &format!("{CALL}\n{}", call("fine")));
    lab.up_once();
    has(lab.expect("flagged", "failed"), "your input was flagged");
    has(lab.expect("large", "failed"), "429 (Request too large");
    has(lab.expect("later", "failed"), "403 (You may not read");
    lab.expect("next", "review");
    assert_eq!(model.received().len(), 5);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_crash_is_retried_with_backoff_and_then_parks_until_a_person_retries() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nretry: {wait: 500ms}");
    lab.script(
        "flaky",
        "",
        "echo try >>tries; [ $(wc -l <tries) -gt 3 ] || { echo Boom >&2; exit 2; }",
    );
    let daemon = lab.up();
    lab.wait_for("flaky", "failed");
    has(daemon.log(), "retry 2 of 2 is at");
    has(
        lab.expect("flaky", "failed"),
        "exited with code 2: Boom (3 tries)",
    );
    lab.run(&["retry", "flaky"]).ok();
    lab.wait_for("flaky", "review");
    assert_eq!(
        lab.history("flaky")[2..],
        ["script retry: failed", "script request: finished"]
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_server_that_hangs_cuts_or_babbles_fails_the_run_and_is_still_metered() {
    let model = Model::start(|request| {
        let start = json!({
            "type": "message_start",
            "message": {"usage": {"input_tokens": 1_000_000, "output_tokens": 0}},
        });
        let start = std::iter::once(Some(Reply::event(&start)));
        let hang = std::iter::from_fn(|| {
            std::thread::sleep(std::time::Duration::from_secs(900));
            None
        });
        match &*request.headers["x-case"] {
            "hangs" => Reply::chunks("text/event-stream", start.chain(hang)),
            "cuts" => Reply::chunks("text/event-stream", start.chain([None])),
            _ => Reply::chunks("text/html", [Some("<html>}{ \u{1b}[2J".into())]),
        }
    });
    let lab = Lab::calling(
        &model,
        "agents: {script: {SCRIPTED, provider: anthropic, stall: 3s}}\nretry: {times: 0}",
    );
    let cases = [
        (
            "hangs",
            "it stalled, with no sign of life for 3s (anthropic had not finished its reply)",
            json!(3.0),
        ),
        ("cuts", "anthropic cut its reply short", json!(3.0)),
        (
            "babbles",
            "anthropic sent a reply that is not in its API's form",
            json!(null),
        ),
    ];
    for (id, ..) in &cases {
        lab.script(
            id,
            "",
            &format!("{CALL}\n{ONE_CALL} -H 'x-case: {id}'; exit 1"),
        );
    }
    lab.up_once();
    for (id, reason, cost) in cases {
        has(lab.expect(id, "failed"), reason);
        assert_eq!(lab.on_branch(id, "out"), "work", "{id}");
        assert_eq!(lab.task(id)["cost_usd"], cost, "{id}");
    }
    assert_eq!(lab.json(&["usage"])["total"]["unmetered_requests"], 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn running_out_of_memory_or_pids_is_named_and_not_retried() {
    let config = format!(
        "workspace: {{image: {}, memory: 100m, pids: 60}}\nagents: {{script: {{SCRIPTED}}}}",
        engine::tools_image()
    );
    let lab = Lab::empty().on_engine().set_up("", &config);
    lab.script("greedy", "", "touch out; python3 -c 'b = b\"x\" * 2**30'");
    lab.script("forks", "", "touch out; while :; do sleep 900 & done");
    lab.script("modest", "", "touch out");
    lab.up_once();
    has(
        lab.expect("greedy", "failed"),
        "it ran out of memory; raise `workspace.memory` from 100m",
    );
    has(
        lab.expect("forks", "failed"),
        "it ran out of pids (processes and threads); raise `workspace.pids` from 60",
    );
    for id in ["greedy", "forks", "modest"] {
        assert_eq!(lab.changed(id), "out");
    }
    lab.expect("modest", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_flood_and_a_huge_file_harm_only_their_own_runs() {
    let lab = Lab::with("agents: {script: {SCRIPTED, parallel: 3}}");
    lab.script(
        "flood",
        "",
        "head -c 150M /dev/zero | tr '\\0' x; touch out",
    );
    lab.script(
        "huge",
        "",
        "head -c 101M /dev/zero >out; git add out; git commit -qm Huge",
    );
    lab.script("quiet", "", "touch out");
    lab.up_once();
    lab.expect("quiet", "review");
    lab.expect("flood", "review");
    let log = std::fs::metadata(lab.state().join("logs/tasks/flood/1.jsonl")).unwrap();
    assert!(log.len() < 72 << 20);
    has(
        lab.expect("huge", "failed"),
        "a file of 101 MiB is over the limit of 100 MiB",
    );
    let sizes = lab.sh("git cat-file --batch-all-objects --batch-check='%(objectsize)'");
    for size in sizes.lines() {
        assert!(size.parse::<u64>().unwrap() <= 1_000_000, "{size} bytes");
    }
}
