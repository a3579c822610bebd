//! The figures in `docs/contributing/speed.md`, each beside its baseline in the same run.
//! `./bootstrap.sh bench` runs it.
//!
//! It needs an engine on this machine's own kernel, since it compares a container's clock with the
//! host's.

#![expect(
    clippy::disallowed_methods,
    clippy::print_stdout,
    reason = "it times programs, and reports"
)]

#[path = "../../tests/suite/support/mod.rs"]
mod support;

mod backlogs;
mod clis;
mod cluster;
mod commands;
mod console;
mod environments;
mod goals;
mod inbox;
mod measure;
mod pipe;
mod projects;
mod reach;
mod repos;
mod standby;
mod start;
mod status;
mod targets;
mod throughput;

use std::process::ExitCode;

use goals::Goals;

type Benchmark = fn(&mut Goals);

/// It runs only when it is named, since a cluster takes CPU from the others.
const CLUSTER: &str = "cluster";

const BENCHMARKS: [(&str, Benchmark); 29] = [
    ("status", status::beside_backlog),
    ("history", status::with_a_long_history),
    ("plans", backlogs::waiting_plans),
    ("branches", backlogs::cancelled_branches),
    ("verify", commands::verify),
    ("check", commands::check),
    ("exec", commands::exec),
    ("signature", targets::signature_to_first_step),
    ("slots", targets::after_a_year_of_slots),
    ("clis", clis::in_a_new_image),
    ("services", environments::services),
    ("second-task", environments::second_task),
    ("decide", throughput::decide),
    ("start", start::after_a_commit),
    ("throughput", throughput::many_tasks),
    ("webhook", start::after_a_push),
    ("projects", projects::a_hundred),
    ("large-project", projects::second_task_in_a_large_one),
    ("broker", pipe::broker),
    ("reach", reach::requests),
    ("egress", pipe::egress),
    ("flood", pipe::flood),
    ("guard", pipe::guard),
    ("console", console::all),
    ("inbox", inbox::next_review),
    ("batch", inbox::approve_twenty),
    ("say", inbox::say),
    ("takeover", standby::takeover),
    (CLUSTER, cluster::all),
];

/// Arguments choose benchmarks by name. With none, all run that need no cluster.
fn main() -> ExitCode {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    // Cargo passes `--bench`.
    names.retain(|name| !name.starts_with('-'));
    let known_names = BENCHMARKS.map(|(name, _)| name);
    for name in &names {
        if !known_names.contains(&name.as_str()) {
            println!("there is no benchmark `{name}`; choose from {known_names:?}");
            return ExitCode::FAILURE;
        }
    }

    let mut goals = Goals::default();
    for (name, run) in BENCHMARKS {
        let is_default = names.is_empty() && name != CLUSTER;
        if is_default || names.iter().any(|wanted| wanted == name) {
            println!("== {name}");
            run(&mut goals);
        }
    }
    if goals.are_all_met() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
