//! What goes through a workspace's pipe.

use indoc::formatdoc;

use crate::support::lab::Daemon;
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, engine};
use crate::{check, megabytes, timed};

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

/// The same bytes and pauses, sent into a container and back with nothing of agentlab's on the way.
const ECHO: &str = r#"import subprocess, sys, time
cat = subprocess.Popen(["docker", "exec", "-i", sys.argv[1], "cat"], stdin=-1, stdout=-1, bufsize=0)
times = []
for _ in range(501):
    start = time.perf_counter()
    left = cat.stdin.write(b"word " * 2000)
    while left: left -= len(cat.stdout.read(left))
    times.append(time.perf_counter() - start)
    time.sleep(0.005)
print(sorted(times)[250] * 1000)
"#;

pub fn broker() -> bool {
    let model = Model::start(|request| match request.headers.get("x-mebibytes") {
        Some(size) => {
            let text = std::iter::repeat_n(
                Some("word".repeat(16 << 10)),
                size.parse::<usize>().unwrap() * 16,
            );
            let start = r#"data: {"text": ""#;
            let end = r#"", "usage": {"input_tokens": 1, "output_tokens": 1}}"#;
            Reply::chunks(
                "text/event-stream",
                [Some(start.into())]
                    .into_iter()
                    .chain(text)
                    .chain([Some(end.into())]),
            )
        }
        None => wire::reply(request, &Turn::Say("Hello.".into())),
    });
    let lab = Lab::calling(
        &model,
        "agents: {script: {SCRIPTED, provider: anthropic}}\nbudget: {day: 100}",
    );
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
    let echo: f64 = lab
        .sh(&format!("python3 -c '{ECHO}' {}", lab.container("script")))
        .parse()
        .unwrap();
    println!(
        "first byte through the broker: {brokered:.2} ms; direct: {direct:.2} ms; \
         the raw pipe: {echo:.2} ms"
    );

    let [short, long] = [10, 1000].map(|size| {
        let call =
            format!("curl -s -H \"x-api-key: $AGENTLAB_TOKEN\" -H 'x-mebibytes: {size}' -d '{{}}'");
        let bytes = output_of(
            &format!("reply-{size}"),
            &format!("{call} $ANTHROPIC_BASE_URL/v1/messages | wc -c"),
        );
        assert!(bytes > f64::from(size << 20));
        megabytes(&daemon, "VmHWM")
    });
    println!(
        "the daemon's peak memory after a reply of 10 MiB: {short:.1} MB; \
         of 1,000 MiB: {long:.1} MB"
    );
    check("what the broker adds", brokered - direct, 1.0, " ms")
        & check("growth in memory", long / short, 1.2, "x")
}

pub fn egress() -> bool {
    let server = Model::at("127.0.0.2", None, |_| {
        Reply::bytes(
            "application/octet-stream",
            std::iter::repeat_n(vec![7; 1 << 20], 1000),
        )
    });
    let lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED, egress: ['{}']}}}}",
        server.address()
    ));
    let daemon = lab.up();
    let [plain, tunnel] = [("plain", ""), ("tunnel", "-p")].map(|(id, flag)| {
        figure(
            &lab,
            &daemon,
            id,
            &format!(
                "curl -sf {flag} -o /dev/null -w '%{{speed_download}}' {}",
                server.url
            ),
        ) / 1e6
    });
    let raw = format!(
        "head -c 1000M /dev/zero | docker exec -i {} sh -c 'cat >/dev/null'",
        lab.container("script")
    );
    let raw = f64::from(1000 << 20) / 1e6 / timed(|| drop(lab.sh(&raw))).as_secs_f64();
    let is_met = plain.min(tunnel) >= (raw / 2.0).min(100.0);
    println!(
        "a download through the proxy: {plain:.0} MB/s; through a tunnel: {tunnel:.0} MB/s; \
         the raw pipe: {raw:.0} MB/s (at least 100 MB/s or half of that: {})",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}

pub fn flood() -> bool {
    let lab = Lab::new();
    let daemon = lab.up();
    let peaks = [
        ("lines", "yes $(seq 30)"),
        ("line", "tr '\\0' x </dev/zero"),
    ]
    .map(|(id, source)| {
        let time = timed(|| {
            _ = figure(
                &lab,
                &daemon,
                id,
                &format!("{source} | head -c 5000000000; echo 1"),
            )
        });
        println!(
            "an agent prints 5 GB as {id} in {:.0} s",
            time.as_secs_f64()
        );
        megabytes(&daemon, "VmHWM")
    });
    check("the daemon's peak memory", peaks[1], 100.0, " MB")
}

/// The hook as a CLI runs it, through a shell, against the same shell doing nothing.
pub fn guard() -> bool {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED, lane: [out]}}\nguards: {deny: [git push, rm -rf /]}",
    );
    let daemon = lab.up();
    let call = r#"{"tool_name": "Bash", "tool_input": {"command": "cd /tmp && cargo test 2>&1 | tail -20 >log; git status"}}"#;
    let [hook, nothing] =
        [("hook", "agentlab-guest guard"), ("nothing", "true")].map(|(id, command)| {
            let rounds =
                format!("for n in $(seq 500); do echo '{call}' | sh -c '{command}' || exit; done");
            figure(
                &lab,
                &daemon,
                id,
                &formatdoc! {"
                    start=$(date +%s%N)
                    {rounds}
                    echo $(( $(date +%s%N) - start ))
                "},
            ) / 500e6
        });
    println!("a guard's hook: {hook:.2} ms; one that does nothing: {nothing:.2} ms");
    check("the whole hook", hook, 15.0, " ms")
}

/// The number that a task's script prints.
fn figure(lab: &Lab, daemon: &Daemon, id: &str, script: &str) -> f64 {
    lab.script(id, "", &format!("{script} >out"));
    daemon.wait_for_log(&format!("{id}: review"));
    lab.on_branch(id, "out").parse().unwrap()
}
