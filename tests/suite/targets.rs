//! What makes production safe to change: stages, health, previews, undo, standing plans and quorum.

mod console;
mod crashes;
mod health;
mod new_root;
mod previews;
mod quorum;
mod recipes;
mod stages;
mod standing;
mod undo;

use std::fs;

use serde_json::Value;

use crate::support::lab::text;
use crate::support::{Lab, Ran, array};

/// Installs `app/version` as `/srv/TARGET`, and logs that.
const DEPLOY: &str =
    "cp app/version /srv/$AGENTLAB_TARGET; echo $AGENTLAB_TARGET $(cat app/version) >>/srv/log";

/// In `targets`, `ON_CHANGE` stands for a deploy that rolls back, and `VERIFY` for a check that
/// fails on the version `broken`.
fn lab_with(targets: &str) -> Lab {
    let on_change = format!("on_change: {{paths: [app], run: '{DEPLOY}', rollback: previous}}");
    let verify = "verify: {run: '! grep broken /srv/$AGENTLAB_TARGET', timeout: 5s, every: 9s}";
    let targets = targets
        .replace("ON_CHANGE", &on_change)
        .replace("VERIFY", verify);
    Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}}}\ntargets:\n{targets}"
    ))
}

/// Commits and approves a version of the app. Returns the approval.
fn release(lab: &Lab, version: &str) -> String {
    lab.commit("app/version", version);
    lab.approve(&["--trunk"])
}

/// Runs a command that asks for a signature, and answers yes.
fn sign(lab: &Lab, arguments: &[&str]) -> Ran {
    lab.type_in(arguments, "y\n")
}

/// Approves trunk with a signature from two hours ago, so that an hourly plan is due.
fn approve_earlier(lab: &Lab, arguments: &[&str]) -> String {
    let mut command = lab.command("agentlab");
    command.args(["approve", "--trunk"]).args(arguments);
    let time = lab.sh("date -d '2 hours ago' +%s");
    command.env("GIT_COMMITTER_DATE", format!("{time} +0000"));
    Ran::of(&mut command, "y\n").ok()
}

fn target(lab: &Lab, name: &str) -> Value {
    let status = lab.json(&["status"]);
    let mut targets = array(&status["targets"]).iter();
    targets
        .find(|target| target["name"] == name)
        .unwrap()
        .clone()
}

/// Why the latest execution on a target is in its state, as a code.
fn reason_on(lab: &Lab, name: &str) -> String {
    let status = lab.json(&["status"]);
    let mut executions = array(&status["executions"]).iter();
    let latest = executions
        .rfind(|execution| execution["target"] == name)
        .unwrap();
    text(&latest["reason_code"]).into()
}

fn installed(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.production.join(name)).unwrap_or_default()
}
