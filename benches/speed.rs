//! The figures in `docs/speed.md`, each beside its baseline in the same run. `./bootstrap.sh bench` runs it.
//!
//! It needs an engine on this machine's own kernel, since it compares a container's clock with the host's.

#![expect(clippy::disallowed_methods, clippy::print_stdout, reason = "it times programs, and reports")]

#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::fs;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use hmac::{KeyInit, Mac};
use support::lab::Daemon;
use support::model::{Model, Reply};
use support::wire::{self, Turn};
use support::{Lab, engine};

const ROUNDS: usize = 31;
const CLOCK: &str = "agents: {clock: {kind: command, command: [sh, -c, 'date +%s%N >started']}}";

/// Times the first byte of each reply on one connection, and prints the median in milliseconds.
const CLIENT: &str = r#"import os, socket, sys, time
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
body = '{"model": "claude-sonnet-4-5", "system": "%s"}' % ("word " * 2000)
key, times = os.environ.get("ANTHROPIC_API_KEY"), []
request = f"POST /v1/messages HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
for _ in range(501):
    start = time.perf_counter()
    link.sendall(request.encode())
    reply = b""
    while b"event:" not in reply: reply += link.recv(65536)
    times.append(time.perf_counter() - start)
    while not reply.endswith(b"\r\n0\r\n\r\n"): reply += link.recv(65536)
    time.sleep(0.005)
print(sorted(times)[250] * 1000)
"#;

type Benchmark = fn() -> bool;

/// Arguments choose benchmarks by name.
fn main() -> ExitCode {
    let all: [(&str, Benchmark); 8] = [
        ("check", policy),
        ("webhook", webhook),
        ("decide", decide),
        ("broker", broker),
        ("egress", egress),
        ("guard", guard),
        ("exec", exec),
        ("daemon", daemon),
    ];
    let names: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let chosen = all.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|wanted| wanted == name));
    let verdicts: Vec<bool> = chosen.map(|(_, run)| run()).collect();
    if verdicts.contains(&false) || verdicts.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn decide() -> bool {
    let [small, large] = [1000, 10_000].map(|tasks| {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| agentlab::time_a_large_board(tasks)).collect();
        [0, 1].map(|part| median(rounds.iter().map(|round| round[part]).collect()))
    });
    println!("assess and decide, 1,000 tasks: {small:.2?} ms; 10,000 tasks: {large:.2?} ms");
    check("both, 10,000 tasks", large[0] + large[1], 20.0, " ms")
}

fn broker() -> bool {
    let model = Model::start(|request| match request.headers.get("x-mebibytes") {
        Some(size) => {
            let text =
                std::iter::repeat_n(Some("word".repeat(16 << 10)), size.parse::<usize>().unwrap() * 16);
            let (start, end) =
                (r#"data: {"text": ""#, r#"", "usage": {"input_tokens": 1, "output_tokens": 1}}"#);
            Reply::chunks(
                "text/event-stream",
                [Some(start.into())].into_iter().chain(text).chain([Some(end.into())]),
            )
        }
        None => wire::reply(request, &Turn::Say("Hello.".into())),
    });
    let lab = Lab::calling(&model, "agents: {script: {SCRIPTED, provider: anthropic}}\nbudget: {day: 100}");
    lab.commit("client.py", CLIENT);
    let daemon = lab.up();
    let output_of = |id: &str, script: &str| figure(&lab, &daemon, id, script);
    let brokered = output_of("latency", "python3 client.py 17411");
    let port = model.url.rsplit(':').next().unwrap();
    let direct = engine::docker(&[
        "run",
        "--rm",
        "--network=host",
        engine::tools_image(),
        "python3",
        "-c",
        CLIENT,
        port,
    ]);
    let direct: f64 = direct.ok().parse().unwrap();
    println!("first byte through the broker: {brokered:.2} ms; direct: {direct:.2} ms");

    let [short, long] = [10, 1000].map(|size| {
        let call = format!("curl -s -H \"x-api-key: $AGENTLAB_TOKEN\" -H 'x-mebibytes: {size}' -d '{{}}'");
        let bytes =
            output_of(&format!("reply-{size}"), &format!("{call} $ANTHROPIC_BASE_URL/v1/messages | wc -c"));
        assert!(bytes > f64::from(size << 20));
        megabytes(&daemon, "VmHWM")
    });
    println!("the daemon's peak memory after a reply of 10 MiB: {short:.1} MB; of 1,000 MiB: {long:.1} MB");
    check("what the broker adds", brokered - direct, 2.0, " ms")
        & check("growth in memory", long / short, 1.2, "x")
}

fn egress() -> bool {
    let server = Model::at("127.0.0.2", None, |_| {
        Reply::bytes("application/octet-stream", std::iter::repeat_n(vec![7; 1 << 20], 1000))
    });
    let lab = Lab::with(&format!("agents: {{script: {{SCRIPTED, egress: ['{}']}}}}", server.address()));
    let daemon = lab.up();
    let [plain, tunnel] = [("plain", ""), ("tunnel", "-p")].map(|(id, flag)| {
        figure(
            &lab,
            &daemon,
            id,
            &format!("curl -sf {flag} -o /dev/null -w '%{{speed_download}}' {}", server.url),
        ) / 1e6
    });
    let raw = format!(
        "head -c 1000M /dev/zero | docker exec -i {} sh -c 'cat >/dev/null'",
        lab.container("script")
    );
    let raw = f64::from(1000 << 20) / 1e6 / timed(|| drop(lab.sh(&raw))).as_secs_f64();
    let is_met = plain.min(tunnel) >= (raw / 2.0).min(100.0);
    println!(
        "a download through the proxy: {plain:.0} MB/s; through a tunnel: {tunnel:.0} MB/s; the raw pipe: {raw:.0} MB/s \
         (at least 100 MB/s or half of that: {})",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}

/// The hook as a CLI runs it, through a shell, against the same shell doing nothing.
fn guard() -> bool {
    let lab = Lab::with("agents: {script: {SCRIPTED, lane: [out]}}\nguards: {deny: [git push, rm -rf /]}");
    let daemon = lab.up();
    let call = r#"{"tool_name": "Bash", "tool_input": {"command": "cd /tmp && cargo test 2>&1 | tail -20 >log; git status"}}"#;
    let [hook, nothing] = [("hook", "agentlab-guest guard"), ("nothing", "true")].map(|(id, command)| {
        let rounds = format!("for n in $(seq 500); do echo '{call}' | sh -c '{command}' || exit; done");
        figure(
            &lab,
            &daemon,
            id,
            &format!("start=$(date +%s%N); {rounds}; echo $(( $(date +%s%N) - start ))"),
        ) / 500e6
    });
    println!("a guard's hook: {hook:.2} ms; one that does nothing: {nothing:.2} ms");
    check("the whole hook", hook, 15.0, " ms")
}

fn exec() -> bool {
    let lab = Lab::new();
    let hardened = "run --rm --network=none --cap-drop=ALL --security-opt=no-new-privileges --read-only --init --user=1000:1000 \
                    --memory=4g --pids-limit=1024 --tmpfs=/tmp";
    let hardened: Vec<&str> = hardened.split_whitespace().chain([engine::tools_image(), "true"]).collect();
    let round = |_| {
        (
            timed(|| drop(lab.run(&["exec", "--", "true"]).ok())),
            timed(|| drop(engine::docker(&hardened).ok())),
        )
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let (ours, theirs) = (median(ours), median(theirs));
    println!("exec -- true: {ours:.0} ms; a hardened docker run --rm: {theirs:.0} ms");
    check("their ratio", ours / theirs, 1.1, "x")
}

fn policy() -> bool {
    let lab = Lab::empty().set_up("some-image", "agents: {script: {SCRIPTED, lane: [src]}}");
    let write = |count, word: &str| {
        (0..count).for_each(|file| {
            lab.write(&format!("src/{}/{file}.txt", file % 200), &format!("{word} {file}\n").repeat(200))
        })
    };
    write(10_000, "old");
    lab.sh("git add . && git commit -qm Files && git gc -q && git switch -qc agent/script/work");
    write(100, "new");
    lab.sh("git commit -qam Work && git switch -q main && touch moved && git add . && git commit -qm Moved");
    let round = |_| {
        let ours = timed(|| drop(lab.run(&["check", "--head", "agent/script/work"]).ok()));
        (ours, timed(|| drop(lab.git(&["diff", "main...agent/script/work"]))))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    println!("git diff of the same change: {:.0} ms", median(theirs));
    check("check, 100 of 10,000 files changed", median(ours), 300.0, " ms")
}

/// From just before `git push` until the agent's shell has run `date`.
fn webhook() -> bool {
    let mut server = Lab::with(&format!("{CLOCK}\nremote: {{poll: 1h, webhook_secret: HOOK_SECRET}}"));
    server.env.insert("HOOK_SECRET".into(), "made-up-secret".into());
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
        let began = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        pushes.push(timed(|| drop(laptop.sh(&format!("git push -q origin main && {deliver}")))));
        laptop.wait_for(&id, "review");
        starts.extend(
            (round > 0)
                .then(|| Duration::from_nanos(server.on_branch(&id, "started").parse().unwrap()) - began),
        );
    }
    println!("the push and the webhook's delivery: {:.0} ms", median(pushes));
    let trace = server.beside("packs");
    let idle =
        server.command("agentlab").args(["doctor"]).env("GIT_TRACE_PACKFILE", &trace).output().unwrap();
    assert!(String::from_utf8_lossy(&idle.stdout).contains("ok   remote"));
    check("push to agent started", median(starts), 1000.0, " ms")
        & check(
            "objects in an idle fetch",
            fs::metadata(trace).map_or(0.0, |file| file.len() as f64),
            0.0,
            " bytes",
        )
}

/// The number that a task's script prints.
fn figure(lab: &Lab, daemon: &Daemon, id: &str, script: &str) -> f64 {
    lab.script(id, "", &format!("{script} >out"));
    daemon.wait_for_log(&format!("{id}: review"));
    lab.on_branch(id, "out").parse().unwrap()
}

fn daemon() -> bool {
    let lab = Lab::with(CLOCK);
    (0..1000).for_each(|file| {
        lab.write(&format!("src/{}/{file}.txt", file % 40), &format!("{file}\n").repeat(200))
    });
    lab.sh("git add . && git commit -qm 'Add 1,000 files'");
    lab.approve(&["--trunk"]);
    let daemon = lab.up();

    warm_start(&lab, &daemon) & idle(&daemon)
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
