//! The figures in `docs/contributing/speed.md`, each beside its baseline in the same run. `./bootstrap.sh bench` runs it.
//!
//! It needs an engine on this machine's own kernel, since it compares a container's clock with the host's.

#![expect(
    clippy::disallowed_methods,
    clippy::print_stdout,
    reason = "it times programs, and reports"
)]

#[path = "../../tests/suite/support/mod.rs"]
mod support;

mod commands;
mod console;
mod daemon;
mod pipe;
mod reach;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use support::lab::Daemon;
use support::{Lab, engine};

const ROUNDS: usize = 31;
type Benchmark = fn() -> bool;

/// Arguments choose benchmarks by name.
fn main() -> ExitCode {
    let all: [(&str, Benchmark); 14] = [
        ("check", commands::policy),
        ("status", commands::status),
        ("verify", commands::verify),
        ("exec", commands::exec),
        ("decide", daemon::decide),
        ("start", daemon::start),
        ("throughput", daemon::throughput),
        ("webhook", daemon::webhook),
        ("broker", pipe::broker),
        ("reach", reach::requests),
        ("egress", pipe::egress),
        ("flood", pipe::flood),
        ("guard", pipe::guard),
        ("console", console::all),
    ];
    let names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let chosen = all
        .iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|wanted| wanted == name));
    let verdicts: Vec<bool> = chosen.map(|(_, run)| run()).collect();
    if verdicts.contains(&false) || verdicts.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

/// A repo in which this many tasks have landed. One is real; each of the others has a copy of its record and handoff.
fn finished(agents: &str, tasks: usize) -> Lab {
    let lab = Lab::with(&format!(
        "tasks: [tasks, backlog/tasks]\nagents: {{{agents}seed: {{SCRIPTED}}}}"
    ));
    (0..1000).for_each(|file| {
        lab.write(
            &format!("src/{}/{file}.txt", file % 40),
            &format!("{file}\n").repeat(200),
        )
    });
    lab.sh("git add . && git commit -qm 'Add 1,000 files'");
    lab.script("first", "agent: seed", "touch out");
    lab.up_once();
    lab.approve(&["first"]);
    lab.up_once();
    let (record, handoff) = (
        lab.sh("git show agentlab/ledger:$(git ls-tree -r --name-only agentlab/ledger tasks)"),
        lab.read("handoffs/first.md"),
    );
    let file =
        |path: String, text: &str| format!("M 644 inline {path}\ndata {}\n{text}\n", text.len());
    let mut ledger =
        "commit refs/heads/agentlab/ledger\ncommitter a <a@example.com> 1800000000 +0000\ndata 5\nFill\n\
                      from refs/heads/agentlab/ledger^0\n"
            .to_owned();
    for number in 1..=tasks {
        let id = format!("task-{number}");
        let task = format!(
            "---\nid: {id}\ntitle: Tidy part {number}\nstatus: Done\nassignee: []\ncreated_date: '2026-01-01'\nlabels: []\ndependencies: []\n---\n\n\
             ## Description\n\nTidy part {number} of the monitoring, and say what changed.\n"
        );
        lab.write(
            &format!("backlog/tasks/{id} - Tidy-part-{number}.md"),
            &task,
        );
        lab.write(&format!("handoffs/{id}.md"), &handoff.replace("first", &id));
        ledger += &file(
            format!("tasks/{}/{id}.json", ledger_shard(&id)),
            &record.replace("first", &id),
        );
    }
    support::Ran::of(lab.command("git").args(["fast-import", "--quiet"]), &ledger).ok();
    lab.sh("git add .; git -c gc.auto=0 commit -qm Fill --allow-empty; git gc -q");
    lab.approve(&["--trunk"]);
    lab
}

/// The folder of the ledger in which agentlab looks for a task's record.
fn ledger_shard(id: &str) -> String {
    let mut hasher = Sha256::new();
    hasher.update((id.len() as u64).to_be_bytes());
    hasher.update(id);
    hex::encode(&hasher.finalize()[..1])
}

/// Milliseconds and megabytes at its peak, of a command in the repo.
fn measure(lab: &Lab, command: &str) -> (f64, f64) {
    let script = "import os, sys, time; start = time.perf_counter(); \
        pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]); \
        _, status, usage = os.wait4(pid, 0); assert status == 0; print((time.perf_counter() - start) * 1e3, usage.ru_maxrss * 1024 / 1e6)";
    let line = format!("python3 -c '{script}' {command}");
    let printed = if command.starts_with("backlog") {
        engine::in_peers_image(&lab.repo, &line)
    } else {
        lab.sh(&line)
    };
    let (time, memory) = printed.split_once(' ').unwrap();
    (time.parse().unwrap(), memory.parse().unwrap())
}

fn at_least(what: &str, figure: f64, limit: f64) -> bool {
    println!(
        "{what}: {figure:.1}x (at least {limit}x: {})",
        if figure >= limit { "met" } else { "MISSED" }
    );
    figure >= limit
}

fn megabytes(daemon: &Daemon, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let kibibytes = status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .nth(1)
        .unwrap();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}

fn check(what: &str, figure: f64, limit: f64, unit: &str) -> bool {
    let verdict = if figure <= limit { "met" } else { "MISSED" };
    println!("{what}: {figure:.2}{unit} (at most {limit}{unit}: {verdict})");
    figure <= limit
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// In milliseconds.
fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
