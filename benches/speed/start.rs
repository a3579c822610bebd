//! How soon the daemon starts work, and what it costs to leave it running.

use std::fs;
use std::time::{Duration, SystemTime};

use hmac::{KeyInit, Mac};

use crate::goals::Goals;
use crate::measure::{ROUNDS, cpu_time, median, megabytes, timed};
use crate::repos::with_finished_tasks;
use crate::support::client::Client;
use crate::support::lab::Daemon;
use crate::support::{Lab, engine, wait_until};

/// An agent that writes down when it started.
pub const CLOCK_AGENT: &str = "clock: {kind: command, command: [sh, -c, 'date +%s%N >started']}, ";

const HOOK_SECRET: &str = "made-up-secret";

struct StartTimes {
    /// From just before git is started to move trunk, until the agent's shell has run `date`.
    agent: f64,
    docker_exec: f64,
}

pub fn after_a_commit(goals: &mut Goals) {
    let lab = with_finished_tasks(CLOCK_AGENT, 0);
    let empty = warm_starts(&lab, &lab.up());
    drop(lab);
    let lab = with_finished_tasks(CLOCK_AGENT, 10_000);
    let daemon = lab.up();
    let full = warm_starts(&lab, &daemon);

    goals.at_most(
        "start, to docker exec",
        empty.agent / empty.docker_exec,
        0.4,
        "x",
    );
    goals.at_most(
        "with 10,000 finished tasks, to none",
        full.agent / empty.agent,
        1.3,
        "x",
    );
    idle(goals, &lab, &daemon);
}

fn warm_starts(lab: &Lab, daemon: &Daemon) -> StartTimes {
    let mut starts = Vec::new();
    let mut execs = Vec::new();
    for round in 0..=ROUNDS {
        let id = format!("round-{round}");
        let committed = run_task(lab, daemon, &id, "Note the time.\n");
        let started = lab.git(&["show", &format!("agent/clock/{id}:started")]);
        let container = lab.container("clock");
        let exec = timed(|| engine::docker(&["exec", &container, "true"]).ok());
        // The first round builds the image and sends the whole history.
        if round > 0 {
            starts.push(Duration::from_nanos(started.parse().unwrap()) - committed);
            execs.push(exec);
        }
    }
    let agent = median(starts);
    let docker_exec = median(execs);
    println!("commit to agent started: {agent:.1} ms; docker exec true: {docker_exec:.1} ms");
    StartTimes { agent, docker_exec }
}

/// Commits a task, and waits until it is in review. Returns when trunk was about to move.
pub fn run_task(lab: &Lab, daemon: &Daemon, id: &str, text: &str) -> Duration {
    lab.write(&format!("tasks/{id}.md"), text);
    let commit = lab.sh(&format!(
        "git add tasks; git commit-tree -p HEAD -m {id} $(git write-tree)"
    ));
    let committed = since_the_epoch();
    lab.git(&["update-ref", "HEAD", &commit]);
    daemon.wait_for_log(&format!("{id}: review"));
    committed
}

fn idle(goals: &mut Goals, lab: &Lab, daemon: &Daemon) {
    Client::new(lab, daemon, "viewer").send("GET", "/", "");
    let cpu_before = cpu_time(daemon);
    std::thread::sleep(Duration::from_secs(60));
    let cpu = cpu_time(daemon) - cpu_before;
    goals.at_most("idle with 10,000 tasks, CPU in a minute", cpu, 20.0, " ms");
    goals.at_most(
        "its resident memory",
        megabytes(daemon, "VmRSS"),
        25.0,
        " MB",
    );
}

/// From just before `git push` until the agent's shell has run `date`.
pub fn after_a_push(goals: &mut Goals) {
    let mut server = Lab::with(&format!(
        "agents: {{{CLOCK_AGENT}}}\nremote: {{poll: 1h, webhook_secret: HOOK_SECRET}}"
    ));
    server.env.insert("HOOK_SECRET".into(), HOOK_SECRET.into());
    let laptop = server.laptop(&server.with_remote());
    let daemon = server.up();
    let mut starts = Vec::new();
    let mut pushes = Vec::new();
    for round in 0..=ROUNDS {
        let id = format!("round-{round}");
        laptop.commit(&format!("tasks/{id}.md"), "Note the time.\n");
        let push = format!(
            "git push -q origin main && {}",
            webhook_command(&daemon, round)
        );
        let began = since_the_epoch();
        pushes.push(timed(|| laptop.sh(&push)));
        laptop.wait_for(&id, "review");
        if round > 0 {
            let started = server.on_branch(&id, "started");
            starts.push(Duration::from_nanos(started.parse().unwrap()) - began);
        }
    }
    drop(daemon);

    println!(
        "the push and the webhook's delivery: {:.0} ms",
        median(pushes)
    );
    goals.at_most("push to agent started", median(starts), 1000.0, " ms");
    let fetched = bytes_fetched_by_idle_polls(&mut server, &laptop);
    goals.at_most("objects in five idle polls", fetched as f64, 0.0, " bytes");
}

/// A shell command that delivers a webhook as Gitea does.
fn webhook_command(daemon: &Daemon, round: usize) -> String {
    let body = format!("{{\"round\": {round}}}");
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(HOOK_SECRET.as_bytes()).unwrap();
    let signature = hex::encode(mac.chain_update(&body).finalize().into_bytes());
    let url = daemon.url();
    format!("curl -sf -H 'x-gitea-signature: {signature}' -d '{body}' {url}/hooks/git")
}

fn bytes_fetched_by_idle_polls(server: &mut Lab, laptop: &Lab) -> u64 {
    laptop.sh("sed -i 's/poll: 1h/poll: 1s/' .agentlab/config.yaml");
    laptop.sh("git commit -qam Poll && git push -q origin main");
    laptop.approve(&["--trunk"]);
    server.up_once();

    let packs = server.beside("packs");
    let commands = server.beside("commands");
    for (variable, path) in [("GIT_TRACE_PACKFILE", &packs), ("GIT_TRACE", &commands)] {
        server
            .env
            .insert(variable.into(), path.display().to_string());
    }
    let _daemon = server.up();
    wait_until("it has polled", || {
        let trace = fs::read_to_string(&commands).unwrap_or_default();
        trace.matches("built-in: git fetch").count() > 5
    });
    fs::metadata(packs).map_or(0, |file| file.len())
}

pub fn since_the_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}
