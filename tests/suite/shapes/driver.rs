//! Takes a project the way that its owner would: `init`, a task, and a real CLI that mends a bug.

use indoc::formatdoc;
use serde_json::json;

use crate::containment;
use crate::support::model::{Model, Reply, Request};
use crate::support::wire::{self, KEYS, Turn};
use crate::support::{Lab, engine, has, lacks, rest_of_line};
use crate::vendors::AGENTS;

const CONFIG: &str = ".agentlab/config.yaml";
const TASK: &str = "mend-the-bug";

/// A project with one bug, and what its tests say of it.
pub struct Shape {
    /// One of the agents that `init` configures.
    pub agent: &'static str,
    pub tests: Tests,
    /// The file that has the bug.
    pub source: &'static str,
    /// A script for `sed` that mends it.
    pub fix: &'static str,
    /// Words that the tests print only while it has the bug.
    pub failure: &'static str,
    /// Words that the tests print only once it is mended.
    pub success: &'static str,
}

/// Where the command that runs the project's tests comes from.
pub enum Tests {
    ProposedByInit,
    /// `init` knows no such project, so its owner adds this check.
    Own(&'static str),
}

/// A folder for a project, on the engine and with made-up keys.
pub fn new_lab() -> Lab {
    engine::warm_default_image();
    Lab::empty().on_engine().with_secrets(&KEYS)
}

impl Shape {
    /// The model runs the tests, mends the bug, and runs them again. `lab` is the project's repo.
    pub fn assert_works(&self, lab: &Lab) {
        let tests = self.adopt(lab);
        let Self { source, fix, .. } = self;
        let mend = format!("sed -i '{fix}' {source} && git commit -qm Mend {source} && {tests}");
        let model = scripted_model(&[tests, mend]);
        let config = with_only_agent(&lab.read(CONFIG), self.agent) + &model.providers();
        lab.commit(CONFIG, &config);
        lab.approve(&["--trunk"]);
        lab.run(&["doctor", "--fix"]).ok();

        lab.run(&["task", "Mend the bug"]).ok();
        lab.up_once();

        lab.expect(TASK, "review");
        self.assert_model_read_the_results(&model);
        has(lab.run(&["logs", TASK]).ok(), "check tests passed");
        assert_eq!(lab.changed(TASK), self.source);
        containment::assert_contained(lab, self.agent);
    }

    /// Runs `init`, and returns the command that runs the tests.
    fn adopt(&self, lab: &Lab) -> String {
        let said = lab.run(&["init", "--yes"]).ok();
        match self.tests {
            Tests::ProposedByInit => {
                let proposal = rest_of_line(&said, "  check  ");
                let (command, _evidence) = proposal.rsplit_once(" (").unwrap();
                command.into()
            }
            Tests::Own(command) => {
                let checks = format!("\nchecks:\n  tests: {command}\n");
                lab.reconfigure("\n# checks:\n", &checks);
                command.into()
            }
        }
    }

    fn assert_model_read_the_results(&self, model: &Model) {
        let received = model.received();
        let conversation_after = |commands: usize| {
            let mut requests = received.iter();
            let request = requests.rfind(|request| wire::turns_taken(request) == commands);
            request.expect("the CLI ended too soon").text()
        };
        lacks(conversation_after(0), self.failure);
        has(conversation_after(1), self.failure);
        lacks(conversation_after(1), self.success);
        has(conversation_after(2), self.success);
    }
}

/// Takes the other agents out of a config that `init` wrote. Each would cost a workspace.
fn with_only_agent(config: &str, agent: &str) -> String {
    let mut kept = String::new();
    let mut is_other_agent = false;
    for line in config.split_inclusive('\n') {
        if !line.starts_with("    ") {
            let key = line.trim().trim_end_matches(':');
            is_other_agent = key != agent && AGENTS.contains(&key);
        }
        if !is_other_agent {
            kept += line;
        }
    }
    kept
}

/// A model that runs each command to its end, one a turn.
fn scripted_model(commands: &[String]) -> Model {
    let commands = commands.to_vec();
    Model::start(move |request| {
        let Some(command) = commands.get(wire::turns_taken(request)) else {
            return wire::reply(request, &Turn::Say("The tests pass.".into()));
        };
        if request.path.ends_with("/responses") {
            return have_codex_wait_for(command, request);
        }
        wire::reply(request, &Turn::Shell(command.clone()))
    })
}

/// Codex returns to the model after ten seconds, unless the model's script waits for longer.
fn have_codex_wait_for(command: &str, request: &Request) -> Reply {
    let arguments = json!({"cmd": command});
    let script = formatdoc! {r#"
        // @exec: {{"yield_time_ms": 180000}}
        let result = await tools.exec_command({arguments});
        let output = result.output;
        while (result.session_id) {{
          result = await tools.write_stdin({{session_id: result.session_id, chars: ""}});
          output += result.output;
        }}
        text(output);
    "#};
    let id = format!("call_{}", wire::turns_taken(request));
    let item = json!({"type": "custom_tool_call", "name": "exec", "call_id": id, "input": script});
    let usage = json!({"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100});
    Reply::events([
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ])
}
