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
use support::model::{Model, Reply};
use support::wire::{self, Turn};
use support::{Lab, engine};

const ROUNDS: usize = 31;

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
    let all: [(&str, Benchmark); 3] = [("decide", decide), ("broker", broker), ("daemon", daemon)];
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
    let output_of = |id: &str, script: &str| {
        lab.script(id, "", &format!("{script} >out"));
        daemon.wait_for_log(&format!("{id}: review"));
        lab.on_branch(id, "out").parse::<f64>().unwrap()
    };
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

fn daemon() -> bool {
    let lab = Lab::with("agents: {clock: {kind: command, command: [sh, -c, 'date +%s%N >started']}}");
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
