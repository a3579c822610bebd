//! Runs as pods, beside what `kubectl` alone takes on the same cluster.

use std::time::Duration;

use serde_json::{Value, json};

use crate::goals::Goals;
use crate::measure::{ROUNDS, median, megabytes, timed};
use crate::start::{CLOCK_AGENT, run_task, since_the_epoch};
use crate::support::cluster::Namespace;
use crate::support::lab::{Daemon, text};
use crate::support::{Lab, wait_until};

const COLD_ROUNDS: usize = 7;
const TASKS: usize = 200;
const PARALLEL: usize = 8;
/// Each pod asks for a tenth of a core, and the node may have only two.
const SIMULTANEOUS_RUNS: usize = 15;

pub fn all(goals: &mut Goals) {
    let image = starts(goals);
    many_tasks(goals, &image);
    simultaneous_runs(goals);
}

/// Returns the workspace's image, which the node has by then.
fn starts(goals: &mut Goals) -> String {
    let namespace = Namespace::new();
    let lab = namespace.lab(&format!("agents: {{{CLOCK_AGENT}}}"));
    let daemon = lab.up();
    time_to_start(&lab, &daemon, "first");
    let pod = namespace.pods("workspace").remove(0);
    let name = text(&pod["metadata"]["name"]);
    let image = text(&pod["spec"]["containers"][1]["image"]);

    let mut warm = Vec::new();
    let mut execs = Vec::new();
    for round in 0..ROUNDS {
        warm.push(time_to_start(&lab, &daemon, &format!("warm-{round}")));
        let exec = ["exec", name, "--container=main", "--", "true"];
        execs.push(timed(|| namespace.kubectl(&exec).ok()));
    }
    compare(goals, "in a warm pod, to kubectl exec", warm, execs, 1.0);

    lab.reconfigure("kubernetes: {", "kubernetes: {idle: 1s, ");
    let mut cold = Vec::new();
    let mut until_ready = Vec::new();
    let mut until_command = Vec::new();
    for round in 0..COLD_ROUNDS {
        wait_until("no pod is left", || namespace.pods("workspace").is_empty());
        until_ready.push(bare_pod_until_ready(&namespace, image));
        until_command.push(bare_pod_until_command(&namespace, image, round));
        cold.push(time_to_start(&lab, &daemon, &format!("cold-{round}")));
    }
    compare(
        goals,
        "from no pod, to a bare pod being ready",
        cold.clone(),
        until_ready,
        1.5,
    );
    compare(
        goals,
        "from no pod, to a bare pod's command",
        cold,
        until_command,
        1.5,
    );
    image.into()
}

fn compare(goals: &mut Goals, what: &str, ours: Vec<Duration>, theirs: Vec<Duration>, goal: f64) {
    let ours = median(ours);
    let theirs = median(theirs);
    println!("commit to agent started: {ours:.0} ms; the baseline: {theirs:.0} ms");
    goals.at_most(what, ours / theirs, goal, "x");
}

fn time_to_start(lab: &Lab, daemon: &Daemon, id: &str) -> Duration {
    let committed = run_task(lab, daemon, id, "Note the time.\n");
    let started = lab.git(&["show", &format!("agent/clock/{id}:started")]);
    Duration::from_nanos(started.parse().unwrap()) - committed
}

fn pod_spec(image: &str, command: &[&str]) -> Value {
    json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "containers": [{"name": "main", "image": image, "command": command}],
    })
}

fn create_bare_pod(namespace: &Namespace, name: &str, image: &str, command: &[&str]) {
    let spec = pod_spec(image, command);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    namespace.apply(&pod.to_string());
}

/// From just before `kubectl create` until the cluster says that the pod is ready.
fn bare_pod_until_ready(namespace: &Namespace, image: &str) -> Duration {
    let time = timed(|| {
        create_bare_pod(namespace, "bare", image, &["sleep", "600"]);
        namespace
            .kubectl(&["wait", "pod/bare", "--for=condition=Ready"])
            .ok()
    });
    namespace
        .kubectl(&["delete", "pod/bare", "--grace-period=1"])
        .ok();
    time
}

/// From just before `kubectl create` until the pod's command has run.
fn bare_pod_until_command(namespace: &Namespace, image: &str, round: usize) -> Duration {
    let name = format!("bare-{round}");
    let began = since_the_epoch();
    create_bare_pod(namespace, &name, image, &["date", "+%s%N"]);
    let has_ended = "--for=jsonpath={.status.phase}=Succeeded";
    namespace.kubectl(&["wait", "pod", &name, has_ended]).ok();
    let started = namespace.kubectl(&["logs", &name]).ok();
    Duration::from_nanos(started.parse().unwrap()) - began
}

fn commit_tasks(lab: &Lab, prefix: &str, count: usize) {
    for number in 0..count {
        lab.write(&format!("tasks/{prefix}-{number}.md"), "Work.\n");
    }
    lab.sh("git add . && git commit -qm Tasks");
}

/// The daemon starts with no pod and no claim. A Job runs `true`, and makes no branch.
fn many_tasks(goals: &mut Goals, image: &str) {
    let namespace = Namespace::new();
    namespace.add_volumes(100..100 + 2 * PARALLEL);
    let lab = namespace.lab(&format!(
        "agents: {{touch: {{kind: command, command: [touch, out], parallel: {PARALLEL}}}}}"
    ));
    commit_tasks(&lab, "task", TASKS);
    let daemon = timed(|| lab.run(&["up", "--once"]).ok());
    let branches = lab.sh("git branch --list 'agent/*/task-*' | wc -l");
    assert_eq!(branches, TASKS.to_string());

    let run_jobs = |worker: usize| {
        for number in (worker..TASKS).step_by(PARALLEL) {
            let name = format!("job-{number}");
            let spec = json!({"template": {"spec": pod_spec(image, &["true"])}});
            let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
            namespace.apply(&job.to_string());
            let wait = [
                "wait",
                "job",
                &name,
                "--for=condition=complete",
                "--timeout=5m",
            ];
            namespace.kubectl(&wait).ok();
        }
    };
    let jobs = timed(|| {
        std::thread::scope(|scope| {
            for worker in 0..PARALLEL {
                scope.spawn(move || run_jobs(worker));
            }
        });
    });
    println!("{TASKS} tasks: {daemon:.1?}; one Job each: {jobs:.1?}");
    goals.at_least(
        "the daemon is faster by",
        jobs.div_duration_f64(daemon),
        3.0,
        "x",
    );
}

fn simultaneous_runs(goals: &mut Goals) {
    let namespace = Namespace::new();
    namespace.add_volumes(100..100 + 2 * SIMULTANEOUS_RUNS);
    let lab = namespace.lab(&format!(
        "agents: {{wait: {{kind: command, command: [sh, -c, 'echo began; sleep 600'], parallel: {}}}}}",
        SIMULTANEOUS_RUNS + 1
    ));
    let daemon = lab.up();
    commit_tasks(&lab, "first", 1);
    lab.wait_for_log("first-0", "began");
    let with_one = megabytes(&daemon, "VmRSS");
    commit_tasks(&lab, "task", SIMULTANEOUS_RUNS);
    for number in 0..SIMULTANEOUS_RUNS {
        lab.wait_for_log(&format!("task-{number}"), "began");
    }
    let added = megabytes(&daemon, "VmRSS") - with_one;
    goals.at_most(
        "memory for each run",
        added / SIMULTANEOUS_RUNS as f64,
        1.0,
        " MB",
    );

    let before = requests_by_daemons();
    std::thread::sleep(Duration::from_secs(60));
    let requests = requests_by_daemons() - before;
    goals.at_most("requests in a minute of those runs", requests, 0.0, "");
}

/// The API server counts the requests of service accounts outside `kube-system` by themselves.
fn requests_by_daemons() -> f64 {
    let metrics = crate::support::cluster::as_admin("kubectl", &["get", "--raw=/metrics"], "").ok();
    let counter =
        "apiserver_flowcontrol_dispatched_requests_total{flow_schema=\"service-accounts\"";
    let line = metrics.lines().find(|line| line.starts_with(counter));
    line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}
