//! Spending by client.

mod budgets;
mod report;
mod usage;

use indoc::formatdoc;
use serde_json::Value;

use crate::broker::CALL;
use crate::support::model::Model;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, array};

const PAID_AGENT: &str = "agents: {paid: {SCRIPTED, provider: anthropic}}";

fn greeting_model() -> Model {
    Model::start(|request| wire::reply(request, &Turn::Say("Hello.".into())))
}

/// Each call costs a dollar, and the time zone is one in which it is far from midnight.
fn lab_with(model: &Model, config: &str) -> Lab {
    let hours = (jiff::Timestamp::now().as_second() / 3600 % 24) - 12;
    let config = formatdoc! {"
        {config}
        timezone: Etc/GMT{hours:+}
        prices: {{'*': {{input: 0, output: 10000}}}}
    "};
    Lab::calling(model, &config)
}

/// A script that makes this many model calls, and changes a file.
fn spending(calls: usize) -> String {
    format!("{CALL}\nfor n in $(seq {calls}); do call /v1/messages | tail -1 >>calls; done\n")
}

/// Gives a client that has a project this budget, and approves that.
fn set_client_budget(lab: &Lab, client: &str, budget: &str) {
    let entry = format!("version: 1\nclients: {{{client}: {{budget: {{{budget}}}}}}}\n");
    lab.reconfigure("version: 1\n", &entry);
}

/// Each row of `usage --by GROUP`, as `"acme" 2.0`.
fn costs_by(lab: &Lab, group: &str, more: &[&str]) -> Vec<String> {
    let usage = lab.json(&[&["usage", "--by", group], more].concat());
    let describe = |row: &Value| format!("{} {}", row[group], row["cost_usd"]);
    let rows = array(&usage[format!("{group}s")]);
    rows.iter().map(describe).collect()
}
