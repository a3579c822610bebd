//! The main job on Debian's Docker and Podman, each as root and rootless.

mod computer;
mod images;

use indoc::{formatdoc, indoc};
use serde_json::Value;

use self::computer::{Computer, Engine};
use crate::support::engine::tools_image;
use crate::support::lab::{SCRIPTED, plan_writer, text};
use crate::support::{array, has, lacks};

/// Makes a repo whose image is built from a Dockerfile.
fn init(computer: &Computer, workspace: &str) {
    let home = computer.sh("mkdir ~/production ~/scratch; echo ~");
    let network = match computer.engine {
        // It has no network of its own here, and may not enter the computer's.
        Engine::RootlessDocker => "",
        _ => "network: host, ",
    };
    let config = formatdoc! {"
        version: 1
        workspace: {{{workspace}}}
        retry: {{times: 0}}
        review: {{rounds: 0}}
        checks: {{tidy: 'test ! -e litter'}}
        agents:
          script: {{{SCRIPTED}, mounts: {{scratch: {home}/scratch}}}}
        targets:
          production: {{{network}mounts: ['{home}/production:/srv']}}
    "};
    computer.write(".agentlab/config.yaml", &config);
    let definition = r#"{"build": {"dockerfile": "Dockerfile"}}"#;
    computer.write(".devcontainer/devcontainer.json", definition);
    let dockerfile = format!("FROM {}\nENV ORIGIN=dockerfile", tools_image());
    computer.write(".devcontainer/Dockerfile", &dockerfile);
    commit_and_init(computer);
}

fn commit_and_init(computer: &Computer) {
    computer.sh(indoc! {"
        git init --quiet --initial-branch=main
        git config user.name Person
        git config user.email person@example.com
        git add .devcontainer
        git commit --quiet --message=Begin
        agentlab init --yes
    "});
}

fn add_task(computer: &Computer, id: &str, script: &str) {
    let text = format!("# Task {id}\n\n#!script\n{script}");
    computer.write(&format!("tasks/{id}.md"), &text);
    computer.sh("git add tasks; git commit --quiet --message=Task");
}

fn task(computer: &Computer, id: &str) -> Value {
    let status = computer.json("status");
    let task = array(&status["tasks"]).iter().find(|task| task["id"] == id);
    task.unwrap().clone()
}

/// Runs the command that `doctor` gives for a scratch folder which the agent cannot write to.
fn open_scratch_as_doctor_says(computer: &Computer) {
    let command = match computer.engine {
        Engine::Docker | Engine::Podman => "sudo chown",
        Engine::RootlessDocker => "rootlesskit chown",
        Engine::RootlessPodman => "podman unshare chown",
    };
    let said = computer.run("agentlab doctor --fix").stdout;
    has(&said, command);
    let advice = said.split('`').find(|part| part.starts_with(command));
    computer.sh(advice.unwrap().trim_start_matches("sudo "));
}

fn run_tasks(computer: &Computer) {
    let plan = plan_writer("ship", "touch ~/key; echo shipped >/srv/log");
    let script = formatdoc! {"
        echo $ORIGIN >/mnt/scratch/origin
        find /run /var/tmp -writable -type d >/mnt/scratch/writable
        {plan}
    "};
    add_task(computer, "ship", &script);
    add_task(computer, "untidy", "touch litter");
    let log = computer.sh("agentlab up --once 2>&1");

    assert_eq!(task(computer, "ship")["state"], "review", "{log}");
    assert_eq!(computer.sh("cat ~/scratch/origin"), "dockerfile");
    assert_eq!(computer.sh("cat ~/scratch/writable"), "");
    has(text(&task(computer, "untidy")["reason"]), "it fails tidy");
}

fn run_plan(computer: &Computer) {
    has(computer.sh("agentlab review ship"), "plans/ship.md");
    let log = computer.sh("echo y | agentlab approve ship; agentlab up --once 2>&1");

    assert_eq!(task(computer, "ship")["state"], "done", "{log}");
    assert_eq!(computer.sh("cat ~/production/log"), "shipped");
    let owner = computer.sh("stat --format=%U ~/production/log");
    assert_eq!(owner, computer.sh("whoami"));
}

/// With no systemd to delegate cgroups to it, a rootless engine enforces no limit.
fn check_memory_limit(computer: &Computer) {
    let doctor = computer.sh("agentlab doctor");
    let scan = computer.sh("agentlab scan");
    has(&scan, "Score: 100 of 100");
    if computer.engine.is_rootless() {
        has(doctor, "cannot enforce `workspace.memory`");
        has(scan, "its memory has no limit");
        return;
    }
    lacks(doctor, "cannot enforce");
    lacks(scan, "its memory has no limit");
    add_task(computer, "greedy", "python3 -c 'b = b\"x\" * 2**30'");
    computer.sh("agentlab up --once");
    let greedy = task(computer, "greedy");
    has(text(&greedy["reason"]), "it ran out of memory");
}

fn check_down_leaves_nothing(computer: &Computer) {
    computer.sh("agentlab down --volumes");
    assert_eq!(computer.docker("ps --all --quiet").ok(), "");
    assert_eq!(computer.docker("volume ls --quiet").ok(), "");
    lacks(computer.docker("images").ok(), "agentlab-lab-");
}

/// `product` is what `doctor` calls the engine.
fn do_the_main_job(computer: &Computer, product: &str) {
    init(computer, "memory: 100m");
    open_scratch_as_doctor_says(computer);
    run_tasks(computer);
    run_plan(computer);
    check_memory_limit(computer);

    let doctor = computer.sh("agentlab doctor --containment");
    has(&doctor, product);
    has(&doctor, &format!("at unix://{}", computer.engine.socket()));
    assert_eq!(
        computer.run("agentlab exec -- sh -c 'exit 3'").code,
        Some(3)
    );
    assert_eq!(computer.sh("agentlab attach script -- id -u"), "1000");
    check_down_leaves_nothing(computer);
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn the_main_job_is_done_on_debians_docker() {
    do_the_main_job(&Computer::with(Engine::Docker), "Docker 2");
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn the_main_job_is_done_on_rootless_docker() {
    do_the_main_job(&Computer::with(Engine::RootlessDocker), "Docker 2");
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn the_main_job_is_done_on_podman() {
    do_the_main_job(&Computer::with(Engine::Podman), "Podman 5");
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn the_main_job_is_done_on_rootless_podman_with_no_docker_cli() {
    let computer = Computer::with(Engine::RootlessPodman);
    computer.uninstall_docker_cli();
    do_the_main_job(&computer, "Podman 5");
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn a_runtime_that_podman_would_ignore_holds_the_agent() {
    let computer = Computer::with(Engine::Podman);
    init(&computer, "runtime: gvisor");
    add_task(&computer, "any", "touch out");
    computer.sh("agentlab up --once");

    let held = task(&computer, "any");
    assert_eq!(held["state"], "waiting");
    has(text(&held["reason"]), "with `runc`, and not with `gvisor`");
    assert_eq!(computer.docker("ps --all --quiet").ok(), "");
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn on_podman_the_agent_and_the_services_know_each_service_by_name() {
    let computer = Computer::with(Engine::RootlessPodman);
    let image = tools_image();
    let compose = formatdoc! {"
        services:
          app: {{image: {image}}}
          web:
            image: {image}
            command: [python3, /site/serve.py]
            volumes: ['./site:/site:ro']
            expose: [8000]
    "};
    let server = indoc! {"
        import socket
        listener = socket.create_server(('', 8000))
        while True:
            client, _ = listener.accept()
            client.recv(4096)
            client.sendall(socket.gethostbyname('web').encode())
            client.close()
    "};
    let definition = r#"{"dockerComposeFile": "compose.yaml", "service": "app"}"#;
    computer.write(".devcontainer/devcontainer.json", definition);
    computer.write(".devcontainer/compose.yaml", &compose);
    computer.write(".devcontainer/site/serve.py", server);
    let config = format!("version: 1\nagents: {{script: {{{SCRIPTED}}}}}");
    computer.write(".agentlab/config.yaml", &config);
    commit_and_init(&computer);
    add_task(&computer, "ask", "curl --http0.9 web:8000 >answer");
    let log = computer.sh("agentlab up --once 2>&1");

    assert_eq!(task(&computer, "ask")["state"], "review", "{log}");
    assert_eq!(computer.sh("git show agent/script/ask:answer"), "127.0.0.1");
    check_down_leaves_nothing(&computer);
}
