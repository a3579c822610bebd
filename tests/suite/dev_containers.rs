//! The dev container specification, as repos use it.

mod builds;
mod definitions;
mod faults;
mod features;
mod lifecycle;

use serde_json::Value;

use crate::support::Lab;

const DEFINITION: &str = ".devcontainer/devcontainer.json";
const AGENTS: &str = "agents: {script: {SCRIPTED}}";

/// Makes a control repo of the files that have been written, with this dev container.
fn set_up(lab: Lab, definition: &Value) -> Lab {
    lab.write(DEFINITION, &format!("{definition:#}\n"));
    lab.git(&["init", "--quiet", "--initial-branch=main"]);
    lab.git(&["add", "--all"]);
    let author = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"];
    lab.git(&[&author[..], &["commit", "--quiet", "--message", "Ours"]].concat());
    lab.set_up("", AGENTS)
}

/// What a task's script printed, and what the daemon logged meanwhile.
struct Report {
    output: String,
    log: String,
}

#[track_caller]
fn run_task(lab: &Lab, id: &str, script: &str) -> Report {
    lab.script(id, "", &format!("{{\n{script}\n}} >report 2>&1\ntrue"));
    let log = lab.up_once();
    assert_eq!(lab.task(id)["state"], "review", "{log}");
    Report {
        output: lab.on_branch(id, "report"),
        log,
    }
}
