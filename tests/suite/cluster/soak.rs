//! Two daemons share a cluster, a project and two stages. They are killed at random, while pods are
//! deleted, the API server restarts and their networks are cut.
//!
//! Only `./bootstrap.sh cluster-soak` runs it, since it would disturb the cluster's other tests.

use std::collections::HashSet;
use std::process::Stdio;

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::soak::{draw, pause, setting};
use crate::support::cluster::{self, Namespace};
use crate::support::lab::Daemon;
use crate::support::network::{Link, Network};
use crate::support::story::commands_for;
use crate::support::{Lab, array, wait_until};

const CONFIG: &str = indoc! {r#"
    agents: {script: {SCRIPTED, parallel: 2}}
    retry: {times: 0}
    remote: {poll: 500ms, lease: 3s}
    targets:
      staging:
        {MOUNTS, ENGINE, on_change: &deploy {paths: ["app/**"], run: 'echo $AGENTLAB_TARGET $AGENTLAB_APPROVAL >>/srv/log; sleep 1'}}
      production: {MOUNTS, ENGINE, on_change: *deploy, after: staging}
"#};

const MAX_OPEN_TASKS: usize = 3;

/// What happens just before the daemon that owns the ledger is killed.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    Nothing,
    PodsAreDeleted(&'static str),
    ApiServerRestarts,
    OwnerIsCutFrom(Link),
}

const MISHAPS: [Mishap; 10] = [
    Mishap::PodsAreDeleted("workspace"),
    Mishap::PodsAreDeleted("execution"),
    Mishap::ApiServerRestarts,
    Mishap::OwnerIsCutFrom(Link::Remote),
    Mishap::OwnerIsCutFrom(Link::Cluster),
    Mishap::Nothing,
    Mishap::Nothing,
    Mishap::Nothing,
    Mishap::Nothing,
    Mishap::Nothing,
];

struct Server {
    daemon: Daemon,
    network: Network,
    lab: Lab,
}

impl Server {
    fn new(operator: &Lab, hub: &str, namespace: &Namespace) -> Self {
        let lab = operator.laptop(hub).on_engine();
        namespace.admit(&lab);
        lab.git(&["remote", "set-url", "origin", &Network::remote_url()]);
        lab.git(&["config", "agentlab.remoteTimeout", "10"]);
        let network = Network::new(hub);
        Self {
            daemon: start_daemon(&lab, &network),
            network,
            lab,
        }
    }

    /// Kills its daemon, if that is still running, and starts another.
    fn restart(&mut self) {
        self.daemon.kill();
        let log = self.lab.beside("daemons.log");
        let earlier = std::fs::read_to_string(&log).unwrap_or_default();
        std::fs::write(log, earlier + &self.daemon.log()).unwrap();
        self.daemon = start_daemon(&self.lab, &self.network);
    }

    fn is_working(&mut self) -> bool {
        !self.daemon.has_exited() && self.daemon.log().contains("watching main")
    }
}

fn start_daemon(lab: &Lab, network: &Network) -> Daemon {
    let mut nsenter = lab.command("nsenter");
    nsenter.arg(network.nsenter_flag()).stdin(Stdio::null());
    lab.in_background(nsenter.args(["agentlab", "up", "--standby"]))
}

/// Restarts each daemon that has exited, as a supervisor would. Returns the one that is working.
fn supervise(servers: &mut [Server]) -> Option<usize> {
    for server in servers.iter_mut() {
        if server.daemon.has_exited() {
            server.restart();
        }
    }
    servers.iter_mut().position(Server::is_working)
}

/// Does what waits for a person. Returns how many tasks are still open.
fn attend(operator: &Lab) -> usize {
    let status = operator.json(&["status"]);
    for command in commands_for(&status) {
        // A daemon may have moved on since the status was read, and the next visit sees that.
        operator.type_in(&command, "y\n");
    }
    let tasks = array(&status["tasks"]).iter();
    tasks.filter(|task| task["state"] != "done").count()
}

/// Each run leaves a token in the clone, and only then notes it on a volume that no run clears.
fn add_task(operator: &Lab, number: usize) {
    let id = format!("job-{number}");
    let script = formatdoc! {"
        #!script
        read token </proc/sys/kernel/random/uuid
        mkdir -p app && echo $token >>app/{id} && echo $token >>/home/agent/wrote
        sleep 1; exit
    "};
    let mut arguments = vec!["task", &id, "-m", &script];
    if number.is_multiple_of(3) {
        arguments.extend(["--project", "shop"]);
    }
    operator.run(&arguments).ok();
}

/// No deploy has run twice or unsigned, and production has had none before staging.
fn check_production(operator: &Lab) -> usize {
    let effects = operator.effects();
    let commits = operator.git(&["log", "--format=%H", "--grep=^Runs:", "origin/main"]);
    let mut ran = HashSet::new();
    for line in effects.lines() {
        let (target, approval) = line.split_once(' ').unwrap();
        assert!(commits.contains(approval), "{line} was not approved");
        assert!(ran.insert((target, approval)), "{line} ran twice");
        assert!(ran.contains(&("staging", approval)), "{line} came first");
    }
    ran.len()
}

#[test]
#[ignore = "needs a cluster"]
#[expect(
    clippy::print_stdout,
    reason = "the seed is how a failure is tried again"
)]
fn random_kills_and_takeovers_lose_nothing_and_repeat_nothing() {
    let kills = setting("SOAK_KILLS", 10);
    let seed = setting("SOAK_SEED", 1);
    println!("{kills} kills, with the seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let namespace = Namespace::new();
    let operator = namespace.lab(CONFIG);
    let hub = operator.with_remote();
    let shop = operator.project("shop", "acme", "deliver: merge,");
    let mut servers = [(); 2].map(|()| Server::new(&operator, &hub, &namespace));

    let mut tasks = 0;
    let mut mishaps = Vec::new();
    for kill in 1..=kills {
        for _ in attend(&operator)..MAX_OPEN_TASKS {
            tasks += 1;
            add_task(&operator, tasks);
        }
        let mut owner = None;
        wait_until("a daemon is working", || {
            owner = supervise(&mut servers);
            owner.is_some()
        });
        let owner = &mut servers[owner.unwrap()];
        pause(&mut random, 8000);
        let mishap = draw(&mut random, &MISHAPS, &mut mishaps);
        println!("{kill}: {mishap:?}");
        match mishap {
            Mishap::Nothing => {}
            Mishap::PodsAreDeleted(role) => {
                let selector = format!("--selector=agentlab.role={role}");
                // The API server may still be starting.
                namespace.kubectl(&["delete", "pods", &selector, "--wait=false"]);
                pause(&mut random, 3000);
            }
            Mishap::ApiServerRestarts => {
                cluster::restart("apiserver");
                pause(&mut random, 8000);
            }
            Mishap::OwnerIsCutFrom(link) => {
                owner.network.cut(link);
                pause(&mut random, 12_000);
                owner.network.mend(link);
                pause(&mut random, 2000);
            }
        }
        owner.restart();
        check_production(&operator);
    }

    // A deploy that was skipped in staging holds production until a later one has gone through.
    add_task(&operator, 3 * tasks + 1);
    wait_until("every task is done", || {
        supervise(&mut servers);
        attend(&operator) == 0
    });
    let deploys = check_production(&operator);
    println!("{} tasks are done, with {deploys} deploys", tasks + 1);
    let takeovers = operator.git(&[
        "log",
        "--oneline",
        "--grep=^Take over",
        "origin/agentlab/ledger",
    ]);
    println!("there were {} takeovers", takeovers.lines().count());
    assert!(deploys >= 2);
    assert_eq!(operator.json(&["audit"])["tampering"], json!([]));

    let delivered = shop.git("log --format=%s origin/trunk");
    let subjects: HashSet<&str> = delivered.lines().collect();
    assert_eq!(subjects.len(), delivered.lines().count(), "{delivered}");
    assert_eq!(subjects.len(), 1 + tasks / 3, "{delivered}");
    check_no_work_is_lost(&operator, &namespace, &servers);
    operator.sh("git -C ../hub.git fsck --strict --no-dangling; agentlab verify");
}

/// Every token that a run wrote is in a kept clone, or in a commit that a server has a ref for.
#[expect(
    clippy::print_stdout,
    reason = "it shows whether the soak has met this case"
)]
fn check_no_work_is_lost(operator: &Lab, namespace: &Namespace, servers: &[Server]) {
    let volumes = cluster::folder().join("volumes").join(&namespace.name);
    let read_volumes = |test: &str| {
        let volumes = volumes.display();
        operator.sh(&format!("find {volumes}-* {test} -exec cat {{}} +"))
    };
    let written = read_volumes("-name wrote");
    assert!(!written.is_empty());
    let mut kept = read_volumes("-path '*/app/job-*'");
    let mut on_code_branches = String::new();
    for Server { lab, .. } in servers {
        kept += &lab.git(&["log", "--all", "--full-history", "--patch", "--", "app"]);
        kept += &lab.sh("git -C .git/agentlab/projects/shop-* log --all --patch");
        on_code_branches += &lab.work_on_code_branches("shop");
    }
    for token in written.lines().filter(|token| !kept.contains(token)) {
        assert!(on_code_branches.contains(token), "the work {token} is lost");
        println!("the work {token} was done again, and is only on a code branch");
    }
}
