//! A real CLI resumes its session after a usage limit, and after a failed check.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::lab;
use super::sessions::{last_text, model_with_queue, wait_for_run};
use crate::support::browser::{Browser, PHONE};
use crate::support::has;
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, Turn};

const ACP_AGENT: &str = "open: {kind: acp, command: [gemini, --acp], provider: gemini, \
                         model: gemini-2.5-pro, sessions: .gemini/tmp}";

fn resumes_after_a_limit(agent: &str) {
    let is_limited = Arc::new(AtomicBool::new(true));
    let limit = is_limited.clone();
    let model = Model::start(move |request| {
        if wire::turns_taken(request) > 0 && limit.load(Ordering::SeqCst) {
            let error = json!({"type": "rate_limit_error", "message": "Limit"});
            return Reply::json(429, &json!({"error": error})).header("retry-after", 18_000);
        }
        let turns = [
            Turn::Shell("echo once >>out; echo remembered-$((6 * 7))".into()),
            Turn::Say("That is all.".into()),
        ];
        wire::next(request, &turns)
    });
    let lab = lab(&model);
    lab.reconfigure("\nagents:\n", &format!("\nagents:\n  {ACP_AGENT}\n"));
    let _daemon = lab.up();
    lab.run(&["task", "Work", "--agent", agent]).ok();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/agents"));
    browser.wait_for("Back in");
    assert_eq!(lab.history("work"), [format!("{agent} request: limited")]);

    is_limited.store(false, Ordering::SeqCst);
    let resume_button = format!("#agent-{agent} [data-post$=resume] button:not([aria-disabled])");
    browser.wait_until(&format!("document.querySelector('{resume_button}')"));
    browser.hold(&resume_button, || ());
    wait_for_run(&lab, 2);
    has(last_text(&model), "remembered-42");
    assert_eq!(lab.on_branch("work", "out"), "once");
    let second = lab.json(&["show", "work"])["history"][1].take();
    assert_eq!(second["end"]["resumed_run"], 1, "{second:#}");

    browser.open(&format!("{console}/tasks/work?run=1"));
    browser.wait_for("echo once >>out");
    browser.wait_for("usage limit is reached");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_code_resumes_after_a_limit() {
    resumes_after_a_limit("claude");
}

#[test]
#[ignore = "needs a Docker engine"]
fn codex_resumes_after_a_limit() {
    resumes_after_a_limit("codex");
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_cli_resumes_after_a_limit() {
    resumes_after_a_limit("gemini");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_acp_agent_resumes_after_a_limit() {
    resumes_after_a_limit("open");
}

fn resumes_after_a_failed_check(agent: &str) {
    let (model, queue) = model_with_queue();
    // The last of these is taken first.
    *queue.lock().unwrap() = vec![
        Turn::Shell("rm broken".into()),
        Turn::Say("It is made.".into()),
        Turn::Shell("touch out broken; echo remembered-$((6 * 7))".into()),
    ];
    let lab = lab(&model);
    let check = "checks: {whole: 'test ! -e broken || { echo damage-$((5 * 5)); false; }'}";
    lab.reconfigure(
        "\nagents:\n",
        &format!("\n{check}\nagents:\n  {ACP_AGENT}\n"),
    );
    lab.run(&["task", "Work", "--agent", agent]).ok();
    lab.up_once();
    wait_for_run(&lab, 2);
    has(last_text(&model), "remembered-42");
    has(last_text(&model), "damage-25");
    assert_eq!(lab.changed("work"), "out");
    let second = lab.json(&["show", "work"])["history"][1].take();
    assert_eq!(second["end"]["resumed_run"], 1, "{second:#}");
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_resumes_after_a_failed_check() {
    for agent in ["claude", "codex", "gemini", "open"] {
        resumes_after_a_failed_check(agent);
    }
}
