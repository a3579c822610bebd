//! How soon the daemon starts work, how much it gets through, and what it costs to leave it running.

use std::fs;
use std::time::{Duration, SystemTime};

use hmac::{KeyInit, Mac};

use crate::support::client::Client;
use crate::support::lab::Daemon;
use crate::support::{Lab, engine, wait_until};
use crate::{ROUNDS, at_least, check, finished, median, megabytes, timed};

const CLOCK: &str = "clock: {kind: command, command: [sh, -c, 'date +%s%N >started']}, ";

pub fn decide() -> bool {
    let [small, large] = [1000, 10_000].map(|tasks| {
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| agentlab::time_a_large_board(tasks))
            .collect();
        [0, 1].map(|part| median(rounds.iter().map(|round| round[part]).collect()))
    });
    println!("assess and decide, 1,000 tasks: {small:.2?} ms; 10,000 tasks: {large:.2?} ms");
    check("decide, 10,000 tasks", large[1], 20.0, " ms")
}

pub fn start() -> bool {
    let lab = finished(CLOCK, 0);
    let daemon = lab.up();
    let (empty, exec) = warm_start(&lab, &daemon, ROUNDS);
    Client::new(&lab, &daemon, "viewer").send("GET", "/", "");
    let is_idle = idle(&daemon);
    drop(daemon);
    let lab = finished(CLOCK, 10_000);
    let (full, _) = warm_start(&lab, &lab.up(), 11);
    is_idle
        & check("start, to docker exec", empty / exec, 1.0, "x")
        & check("start with 10,000 tasks, to none", full / empty, 1.5, "x")
}

/// From just before git is started to move trunk to the commit, until the agent's shell has run `date`; and the baseline.
fn warm_start(lab: &Lab, daemon: &Daemon, rounds: usize) -> (f64, f64) {
    let (mut starts, mut execs) = (Vec::new(), Vec::new());
    for round in 0..=rounds {
        let id = format!("round-{round}");
        lab.write(&format!("tasks/{id}.md"), "Note the time.\n");
        let commit = lab.sh(&format!(
            "git add tasks; git commit-tree -p HEAD -m {id} $(git write-tree)"
        ));
        let committed = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap();
        lab.git(&["update-ref", "HEAD", &commit]);
        daemon.wait_for_log(&format!("{id}: review"));
        let started = lab.git(&["show", &format!("agent/clock/{id}:started")]);
        let exec = timed(|| drop(engine::docker(&["exec", &lab.container("clock"), "true"]).ok()));
        // The first round builds the image and sends the whole history.
        if round > 0 {
            starts.push(Duration::from_nanos(started.parse().unwrap()) - committed);
            execs.push(exec);
        }
    }
    let (start, exec) = (median(starts), median(execs));
    println!("commit to agent started: {start:.1} ms; docker exec true: {exec:.1} ms");
    (start, exec)
}

fn idle(daemon: &Daemon) -> bool {
    let process = format!("/proc/{}", daemon.pid());
    let busy = || {
        let stat = fs::read_to_string(format!("{process}/stat")).unwrap();
        let ticks = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2);
        ticks
            .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
            .sum::<f64>()
    };
    let before = busy();
    std::thread::sleep(Duration::from_secs(60));
    let cpu = check(
        "idle daemon, CPU in a minute (the kernel counts in tens)",
        busy() - before,
        20.0,
        " ms",
    );
    check(
        "idle daemon, resident memory",
        megabytes(daemon, "VmRSS"),
        25.0,
        " MB",
    ) && cpu
}

/// Both make a branch with one commit for each task, eight at a time. The daemon's time includes its own start.
pub fn throughput() -> bool {
    let ours = |tasks: usize| {
        let lab = Lab::with("agents: {touch: {kind: command, command: [touch, out], parallel: 8}}");
        (0..8).for_each(|task| {
            lab.commit(&format!("tasks/warm-{task}.md"), "Touch a file.\n")
                .clear()
        });
        lab.up_once();
        (0..tasks).for_each(|task| lab.write(&format!("tasks/task-{task}.md"), "Touch a file.\n"));
        lab.sh("git add . && git commit -qm Tasks");
        let time = timed(|| drop(lab.run(&["up", "--once"]).ok()));
        assert_eq!(
            lab.sh("git branch --list 'agent/*/task-*' | wc -l"),
            tasks.to_string()
        );
        (time.as_secs_f64(), lab)
    };
    let (small, lab) = ours(200);
    let one = format!(
        "flock .git git worktree add -q -b script/$0 ../trees/$0 && cd ../trees/$0 && \
         docker run --rm --network=none --user=$(id -u) --volume=$PWD:/here {} touch /here/out && git add out && git commit -qm Touch",
        engine::tools_image()
    );
    let theirs =
        timed(|| drop(lab.sh(&format!("seq 200 | xargs -P8 -n1 sh -c '{one}'")))).as_secs_f64();
    println!("200 tasks: {small:.1} s; the script: {theirs:.1} s");
    at_least("the daemon is faster by", theirs / small, 3.0)
        & check("ten times as many tasks", ours(2000).0 / small, 10.0, "x")
}

/// From just before `git push` until the agent's shell has run `date`.
pub fn webhook() -> bool {
    let mut server = Lab::with(&format!(
        "agents: {{{CLOCK}}}\nremote: {{poll: 1h, webhook_secret: HOOK_SECRET}}"
    ));
    server
        .env
        .insert("HOOK_SECRET".into(), "made-up-secret".into());
    let hub = server.with_remote();
    let (laptop, daemon) = (server.laptop(&hub), server.up());
    let (mut starts, mut pushes) = (Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let (id, body) = (format!("round-{round}"), format!("{{\"round\": {round}}}"));
        let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(b"made-up-secret")
            .unwrap()
            .chain_update(&body)
            .finalize();
        let deliver = format!(
            "curl -sf -H 'x-gitea-signature: {}' -d '{body}' {}/hooks/git",
            hex::encode(mac.into_bytes()),
            daemon.url()
        );
        laptop.commit(&format!("tasks/{id}.md"), "Note the time.\n");
        let began = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap();
        pushes.push(timed(|| {
            drop(laptop.sh(&format!("git push -q origin main && {deliver}")))
        }));
        laptop.wait_for(&id, "review");
        starts.extend((round > 0).then(|| {
            Duration::from_nanos(server.on_branch(&id, "started").parse().unwrap()) - began
        }));
    }
    println!(
        "the push and the webhook's delivery: {:.0} ms",
        median(pushes)
    );
    drop(daemon);
    let (packs, commands) = (server.beside("packs"), server.beside("commands"));
    laptop.sh(
        "sed -i 's/poll: 1h/poll: 1s/' .agentlab/config.yaml; git commit -qam Poll; git push -q origin main",
    );
    laptop.approve(&["--trunk"]);
    server.up_once();
    server.env.extend(
        [("GIT_TRACE_PACKFILE", &packs), ("GIT_TRACE", &commands)]
            .map(|(name, path)| (name.into(), path.display().to_string())),
    );
    let _daemon = server.up();
    wait_until("it has polled", || {
        fs::read_to_string(&commands)
            .is_ok_and(|trace| trace.matches("built-in: git fetch").count() > 5)
    });
    check("push to agent started", median(starts), 1000.0, " ms")
        & check(
            "objects in five idle polls",
            fs::metadata(packs).map_or(0.0, |file| file.len() as f64),
            0.0,
            " bytes",
        )
}
