//! The figures in `docs/speed.md`, each beside its baseline in the same run. `./bootstrap.sh bench` runs it.
//!
//! It needs an engine on this machine's own kernel, since it compares a container's clock with the host's.

#![expect(clippy::disallowed_methods, clippy::print_stdout, reason = "it times programs, and reports")]

#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use support::lab::Daemon;
use support::{Lab, engine};

const ROUNDS: usize = 31;

fn main() -> ExitCode {
    let lab = Lab::with("agents: {clock: {kind: command, command: [sh, -c, 'date +%s%N >started']}}");
    (0..1000).for_each(|file| {
        lab.write(&format!("src/{}/{file}.txt", file % 40), &format!("{file}\n").repeat(200))
    });
    lab.sh("git add . && git commit -qm 'Add 1,000 files'");
    lab.approve(&["--trunk"]);
    let daemon = lab.up();

    let verdicts = [warm_start(&lab, &daemon), idle(&daemon)];
    if verdicts.into_iter().all(|is_met| is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// From just before `git commit` starts until the agent's shell has run `date`.
fn warm_start(lab: &Lab, daemon: &Daemon) -> bool {
    let (mut starts, mut execs) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let id = format!("round-{round}");
        lab.write(&format!("tasks/{id}.md"), "Note the time.\n");
        lab.git(&["add", "tasks"]);
        let committed = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        lab.git(&["commit", "--quiet", "--message", &id]);
        daemon.wait_for_log(&format!("{id}: review"));
        let started = Duration::from_nanos(lab.on_branch(&id, "started").parse().unwrap());
        let exec = timed(|| drop(engine::docker(&["exec", &lab.container("clock"), "true"]).ok()));
        // The first round builds the image and sends the whole history.
        if round > 0 {
            starts.push(started - committed);
            execs.push(exec);
        }
    }
    let (start, exec) = (median(starts), median(execs));
    println!("commit to agent started: {start:.1} ms; docker exec true: {exec:.1} ms");
    check("their ratio", start / exec, 2.0, "x")
}

fn idle(daemon: &Daemon) -> bool {
    let process = format!("/proc/{}", daemon.pid());
    let busy = || {
        let stat = fs::read_to_string(format!("{process}/stat")).unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum::<f64>()
    };
    let before = busy();
    std::thread::sleep(Duration::from_secs(60));
    let cpu = check("idle daemon, CPU in a minute (the kernel counts in tens)", busy() - before, 20.0, " ms");
    check("idle daemon, resident memory", megabytes(daemon, "VmRSS"), 30.0, " MB") && cpu
}

fn megabytes(daemon: &Daemon, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let kibibytes = status.split_once(field).unwrap().1.split_whitespace().nth(1).unwrap();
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
