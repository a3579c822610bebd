//! Agents of `kind: acp`: the real Gemini CLI, and a script for what real agents seldom do.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::model::Model;
use crate::support::wire::{self, KEYS, Turn};
use crate::support::{Lab, array, has, wait_until};
use crate::vendors;

/// A lab with these agents. In them, `ACP` stands for the settings that each needs.
fn lab_with_script(agents: &str) -> Lab {
    let model = wire::scripted(&[], "No script calls a model.");
    let agents = agents.replace("ACP", "kind: acp, provider: anthropic");
    let lab = Lab::calling(&model, &format!("retry: {{times: 0}}\n{agents}"));
    lab.commit("agent.py", include_str!("acp/agent.py"));
    lab
}

fn give_a_task(lab: &Lab, agent: &str) {
    lab.run(&["task", &format!("for {agent}"), "--agent", agent])
        .ok();
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_cli_does_a_task_in_its_acp_mode() {
    let proposal = json!({"title": "Tidy up", "description": "It is untidy."});
    let turns = [
        Turn::Shell("touch ran && git push".into()),
        Turn::Shell("echo made >out && cat out".into()),
        Turn::Write("written"),
        Turn::Tool("agentlab", "propose_task", proposal),
        Turn::Say("It is made.".into()),
    ];
    let model = Model::start(move |request| wire::next(request, &turns));
    let lab = vendors::lab(&model);
    let settings = indoc! {"
        guards: {deny: [git push]}
        agents:
          open: {kind: acp, command: [gemini, --acp], provider: gemini, model: gemini-2.5-pro}
    "};
    lab.reconfigure("\nagents:\n", &format!("\n{settings}"));
    give_a_task(&lab, "open");
    lab.up_once();

    lab.expect("for-open", "review");
    assert_eq!(lab.changed("for-open"), "out\nwritten");
    let received = model.received();
    has(received[0].text(), &lab.run(&["brief", "for-open"]).ok());
    has(&received[0].path, "gemini-2.5-pro");
    assert_eq!(received[0].headers["x-goog-api-key"], KEYS[2].1);
    has(
        received.last().unwrap().text(),
        "the operator's rules forbid `git push`",
    );
    let log = lab.run(&["logs", "for-open", "--full"]).ok();
    has(&log, "$ echo made >out && cat out");
    has(&log, "edit /workspace/repo/written");
    let review = lab.json(&["review", "for-open"]);
    assert_eq!(review["summary"], "It is made.");
    assert_eq!(array(&review["reach"]).len(), 1, "{review:#}");
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 1);
    assert_eq!(lab.json(&["usage"])["total"]["requests"], received.len());
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_unknown_agent_gets_its_model_its_tools_and_the_guards_reasons() {
    let lab = lab_with_script(indoc! {"
        guards: {deny: [git push]}
        agents:
          plain:
            {ACP, command: python3 agent.py works, model: big, lane: [docs],
             env: {COLOUR: teal, AGENTLAB_AGENT: other}}
    "});
    give_a_task(&lab, "plain");
    lab.up_once();

    lab.expect("for-plain", "review");
    let expected = indoc! {"
        vendor/big teal plain
        briefed: True
        yes
        no
        no
        no
        no
        -32601
        agentlab denied `git push`: the operator's rules forbid `git push`. Do not work around this.
        agentlab denied writing stray: it is outside your lane"};
    has(lab.on_branch("for-plain", "docs/seen"), expected);
    assert_eq!(lab.json(&["review", "for-plain"])["summary"], "All done.");
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 1);
    let log = lab.run(&["logs", "for-plain", "--full"]).ok();
    has(&log, "A banner, which is not a message");
    has(&log, "Let me think.");
    has(&log, "$ touch a");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_that_cannot_work_is_named_with_the_cause_and_the_fix() {
    let lab = lab_with_script(indoc! {"
        agents:
          mute: {ACP, command: 'echo Type a prompt; sleep 900', stall: 10s}
          junk: {ACP, command: 'echo Usage: junk FILE; exit 2'}
          crashes: {ACP, command: python3 agent.py crashes}
          refuses: {ACP, command: python3 agent.py refuses}
          newer: {ACP, command: python3 agent.py is-newer}
          login: {ACP, command: python3 agent.py wants-a-login}
          picky: {ACP, command: python3 agent.py works, model: huge}
    "});
    let failed = [
        (
            "mute",
            "did not answer `initialize` within 5s (it last printed: Type a prompt); \
             check that `command` starts it in its ACP mode",
        ),
        (
            "junk",
            "exited with code 2 before it answered `initialize` (it last printed: Usage: junk",
        ),
        (
            "crashes",
            "exited with code 1 before it ended its turn (it last printed: Out of cheese)",
        ),
        ("refuses", "its model refused to go on"),
    ];
    // No task is to blame for these, so the task waits. Each agent is held for its own
    // cause, and none holds the provider that they share.
    let held = [
        ("newer", "version 1 of the Agent Client Protocol"),
        ("login", "asks to authenticate (Log in first)"),
        ("picky", "one that it offers: vendor/small, vendor/big"),
    ];
    for (agent, _) in failed.iter().chain(&held) {
        give_a_task(&lab, agent);
    }
    lab.up_once();

    for (agent, reason) in failed {
        has(lab.expect(&format!("for-{agent}"), "failed"), reason);
    }
    for (agent, reason) in held {
        let shown = lab.expect(&format!("for-{agent}"), "waiting");
        has(&shown, reason);
        has(&shown, &format!("agentlab resume {agent}"));
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn approving_a_mended_agent_lifts_its_hold_and_no_other() {
    let lab = lab_with_script(indoc! {"
        agents:
          newer: {ACP, command: python3 agent.py is-newer, env: {COLOUR: teal}}
          picky: {ACP, command: python3 agent.py works, env: {COLOUR: teal}, model: huge}
          login: {ACP, command: python3 agent.py wants-a-login}
    "});
    let _daemon = lab.up();
    for agent in ["newer", "picky", "login"] {
        give_a_task(&lab, agent);
        wait_until("the agent is held", || {
            lab.task(&format!("for-{agent}"))["reason_code"] == "no_credentials"
        });
    }
    lab.reconfigure("is-newer", "works");
    lab.wait_for("for-newer", "review");
    lab.reconfigure("model: huge", "model: big");
    lab.wait_for("for-picky", "review");

    assert_eq!(lab.history("for-picky").len(), 2);
    assert_eq!(lab.history("for-login"), ["login request: limited"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_is_asked_to_end_its_turn_when_its_task_is_cancelled() {
    let lab = lab_with_script("agents: {slow: {ACP, command: python3 agent.py waits}}");
    give_a_task(&lab, "slow");
    let _daemon = lab.up();
    lab.wait_for_log("for-slow", "Waiting");
    lab.run(&["cancel", "for-slow"]).ok();
    lab.wait_for_log("for-slow", "I was sent session/cancel.");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_program_that_the_image_lacks_is_named_by_doctor_and_by_the_run() {
    let lab = lab_with_script("agents: {open: {ACP, command: [opencode, acp]}}");
    give_a_task(&lab, "open");
    lab.up_once();
    has(
        lab.expect("for-open", "failed"),
        "`opencode` could not start",
    );
    has(
        lab.run(&["doctor"]).stdout,
        "the image has no working `opencode`",
    );
}

#[test]
fn a_config_that_an_acp_agent_cannot_work_with_is_refused() {
    let lab = Lab::offline();
    for (settings, message) in [
        ("provider: openai", "add `command`, such as [opencode, acp]"),
        ("command: [opencode, acp]", "add `provider`"),
        ("command: a, env: {HOME: /tmp}", "each run has a new HOME"),
        (
            "command: gemini --acp, provider: openai",
            "Gemini CLI needs the gemini API",
        ),
        (
            "command: [opencode, acp], auth: login",
            "takes no `command`",
        ),
    ] {
        let config = formatdoc! {"
            version: 1
            agents:
              open: {{kind: acp, {settings}}}
        "};
        lab.commit(".agentlab/config.yaml", &config);
        let ran = lab.run(&["check"]);
        assert_ne!(ran.code, Some(0));
        has(ran.stdout + &ran.stderr, message);
    }
}
