//! What many projects, and a large one, cost the daemon.

use std::fs;
use std::time::Duration;

use indoc::formatdoc;

use crate::goals::Goals;
use crate::measure::{ROUNDS, cpu_time, median, megabytes};
use crate::repos::add_source_files;
use crate::start::{CLOCK_AGENT, run_task};
use crate::support::lab::{Daemon, text};
use crate::support::{Lab, wait_until};

const PROJECTS: usize = 100;
const LARGE_PROJECT_MEGABYTES: usize = 500;

pub fn a_hundred(goals: &mut Goals) {
    let agents = format!("agents: {{{CLOCK_AGENT}}}");
    let lone = Lab::with(&agents);
    add_source_files(&lone);
    lone.sh("git gc -q");
    lone.approve(&["--trunk"]);
    let mut lab = with_copies_of(&lone, &agents);

    let lone_daemon = lone.up();
    let daemon = lab.up();
    // Every project gets a task, so that the daemon has built and closed each one's workspace.
    lab.run(&["task", "First", "--project", "*"]).ok();
    for number in 0..PROJECTS {
        daemon.wait_for_log(&format!("first-p{number}: review"));
    }
    let mut lone_starts = Vec::new();
    let mut project_starts = Vec::new();
    for round in 0..=ROUNDS {
        let id = format!("round-{round}");
        let lone_start = time_to_start(&lone, &lone_daemon, &id, "");
        let project_start = time_to_start(&lab, &daemon, &id, "project: p0");
        if round > 0 {
            lone_starts.push(lone_start);
            project_starts.push(project_start);
        }
    }
    let lone_start = median(lone_starts);
    let project_start = median(project_starts);
    println!("commit to agent started: {project_start:.1} ms; in a lone repo: {lone_start:.1} ms");
    goals.at_most("to a lone repo", project_start / lone_start, 1.5, "x");
    drop(lone_daemon);

    let cpu_before = cpu_time(&daemon);
    std::thread::sleep(Duration::from_secs(60));
    let cpu = cpu_time(&daemon) - cpu_before;
    println!("the daemon's own CPU in a minute of polls: {cpu:.0} ms");
    goals.at_most("its peak memory", megabytes(&daemon, "VmHWM"), 60.0, " MB");
    daemon.interrupt();
    daemon.wait();

    let fetched = bytes_fetched_by_a_poll(&mut lab);
    goals.at_most("objects in an idle poll", fetched as f64, 0.0, " bytes");
}

/// A control repo whose projects `p0`, `p1` and so on are each a copy of `original`.
fn with_copies_of(original: &Lab, config: &str) -> Lab {
    let lab = Lab::with(config);
    let mut config = lab.read(".agentlab/config.yaml") + "projects:\n";
    let source = original.repo.display().to_string();
    let image = crate::support::engine::tools_image();
    for number in 0..PROJECTS {
        let url = lab.beside(&format!("p{number}.git")).display().to_string();
        lab.git(&["clone", "--quiet", "--bare", &source, &url]);
        let keys = format!("url: {url}, client: c{number}, workspace: {{image: {image}}}");
        config += &format!("  p{number}: {{{keys}}}\n");
    }
    lab.commit(".agentlab/config.yaml", &config);
    lab.approve(&["--trunk"]);
    lab
}

fn time_to_start(lab: &Lab, daemon: &Daemon, id: &str, front_matter: &str) -> Duration {
    let task = format!("---\n{front_matter}\n---\nNote the time.\n");
    let committed = run_task(lab, daemon, id, &task);
    let review = lab.json(&["review", id]);
    let files = review["files"].as_array().unwrap();
    let file = files.iter().find(|file| file["path"] == "started").unwrap();
    let (_, started) = text(&file["patch"]).trim().rsplit_once('+').unwrap();
    Duration::from_nanos(started.parse().unwrap()) - committed
}

fn bytes_fetched_by_a_poll(lab: &mut Lab) -> u64 {
    let packs = lab.beside("packs");
    let commands = lab.beside("commands");
    for (variable, path) in [("GIT_TRACE_PACKFILE", &packs), ("GIT_TRACE", &commands)] {
        lab.env.insert(variable.into(), path.display().to_string());
    }
    let _daemon = lab.up();
    wait_until("it has polled every project", || {
        let trace = fs::read_to_string(&commands).unwrap_or_default();
        trace.matches("built-in: git fetch").count() > PROJECTS
    });
    fs::metadata(packs).map_or(0, |file| file.len())
}

/// Between the two tasks, the project gets a small commit and its workspace is closed.
pub fn second_task_in_a_large_one(goals: &mut Goals) {
    let mut lab = Lab::new();
    let counts = count_packs_for_workspaces(&mut lab);
    let project = lab.empty_client_repo("large");
    project.sh(&format!(
        "head -c {LARGE_PROJECT_MEGABYTES}000000 /dev/urandom | split -b 1000000 - part-"
    ));
    project.commit("code.txt", "first\n");
    lab.add_project("large", &format!("url: {}", project.url));
    let sent_for = |id: &str| {
        fs::write(&counts, "").unwrap();
        lab.script(id, "project: large", "cp code.txt seen");
        lab.up_once();
        lab.expect(id, "review");
        let sizes = fs::read_to_string(&counts).unwrap();
        let bytes: f64 = sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum();
        bytes / 1e3
    };

    let first = sent_for("first");
    assert!(first > LARGE_PROJECT_MEGABYTES as f64 * 1e3, "{first} kB");
    project.commit("code.txt", "second\n");
    let second = sent_for("second");
    println!("sent for the first task: {:.0} MB", first / 1e3);
    goals.at_most("sent for the second", second, 100.0, " kB");
}

/// Puts a `git` on the lab's path that notes the size of each pack which it prints. Returns the file
/// that has the sizes.
fn count_packs_for_workspaces(lab: &mut Lab) -> std::path::PathBuf {
    let real_git = lab.sh("command -v git");
    let counts = lab.beside("pack-sizes");
    let folder = lab.beside("bin");
    fs::create_dir_all(&folder).unwrap();
    let wrapper = formatdoc! {r#"
        #!/bin/bash
        case "$*" in
          *pack-objects*--stdout*) {real_git} "$@" | tee >(wc -c >>{counts}) ;;
          *) exec {real_git} "$@" ;;
        esac
        "#,
        counts = counts.display(),
    };
    fs::write(folder.join("git"), wrapper).unwrap();
    lab.sh(&format!("chmod +x {}/git", folder.display()));
    let path = format!("{}:{}", folder.display(), lab.env["PATH"]);
    lab.env.insert("PATH".into(), path);
    counts
}
