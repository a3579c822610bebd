//! What goes through a workspace's pipe.

use indoc::formatdoc;

use crate::goals::Goals;
use crate::measure::{megabytes, timed};
use crate::support::lab::Daemon;
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, Turn};
use crate::support::{Lab, engine};

/// Times the first byte of each reply on one connection, and prints the median in milliseconds.
const CLIENT: &str = r#"import os, socket, sys, time
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
body = '{"model": "claude-sonnet-4-5", "system": "%s"}' % ("word " * 2000)
key, times = os.environ.get("ANTHROPIC_API_KEY"), []
head = f"POST /v1/messages HTTP/1.1\r\nhost: x\r\nx-api-key: {key}\r\n"
request = f"{head}content-length: {len(body)}\r\n\r\n{body}"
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

/// One event with this many mebibytes of text.
fn long_reply(mebibytes: usize) -> Reply {
    let start = r#"data: {"text": ""#.to_owned();
    let text = std::iter::repeat_n("word".repeat(16 << 10), mebibytes * 16);
    let end = r#"", "usage": {"input_tokens": 1, "output_tokens": 1}}"#.to_owned();
    let chunks = std::iter::once(start).chain(text).chain([end]);
    Reply::chunks("text/event-stream", chunks.map(Some))
}

pub fn broker(goals: &mut Goals) {
    let model = Model::start(|request| match request.headers.get("x-mebibytes") {
        Some(size) => long_reply(size.parse().unwrap()),
        None => wire::reply(request, &Turn::Say("Hello.".into())),
    });
    let lab = Lab::calling(
        &model,
        "agents: {script: {SCRIPTED, provider: anthropic}}\nbudget: {day: 100}",
    );
    lab.commit("client.py", CLIENT);
    let daemon = lab.up();
    let output_of = |id: &str, script: &str| measure_in_task(&lab, &daemon, id, script);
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

    let peak_memory_after = |size: i32| {
        let call =
            format!("curl -s -H \"x-api-key: $AGENTLAB_TOKEN\" -H 'x-mebibytes: {size}' -d '{{}}'");
        let bytes = output_of(
            &format!("reply-{size}"),
            &format!("{call} $ANTHROPIC_BASE_URL/v1/messages | wc -c"),
        );
        assert!(bytes > f64::from(size << 20));
        megabytes(&daemon, "VmHWM")
    };
    let short = peak_memory_after(10);
    let long = peak_memory_after(1000);
    println!(
        "the daemon's peak memory after a reply of 10 MiB: {short:.1} MB; \
         of 1,000 MiB: {long:.1} MB"
    );
    let added = brokered - direct;
    goals.at_most(
        "what the broker adds, to the raw pipe",
        added / echo,
        1.5,
        "x",
    );
    goals.at_most("growth in memory", long / short, 1.2, "x");
}

pub fn egress(goals: &mut Goals) {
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
    let megabytes_a_second = |id: &str, flag: &str| {
        let url = &server.url;
        let download = format!("curl -sf {flag} -o /dev/null -w '%{{speed_download}}' {url}");
        measure_in_task(&lab, &daemon, id, &download) / 1e6
    };
    let plain = megabytes_a_second("plain", "");
    let tunnel = megabytes_a_second("tunnel", "-p");
    let raw = format!(
        "head -c 1000M /dev/zero | docker exec -i {} sh -c 'cat >/dev/null'",
        lab.container("script")
    );
    let time = timed(|| {
        lab.sh(&raw);
    });
    let raw = f64::from(1000 << 20) / 1e6 / time.as_secs_f64();
    println!(
        "a download through the proxy: {plain:.0} MB/s; through a tunnel: {tunnel:.0} MB/s; \
         the raw pipe: {raw:.0} MB/s"
    );
    let limit = (raw / 2.0).min(100.0).round();
    goals.at_least("the slower of the two", plain.min(tunnel), limit, " MB/s");
}

pub fn flood(goals: &mut Goals) {
    let lab = Lab::new();
    let daemon = lab.up();
    let sources = [
        ("lines", "yes $(seq 30)"),
        ("line", "tr '\\0' x </dev/zero"),
    ];
    for (id, source) in sources {
        let script = format!("{source} | head -c 5000000000; echo 1");
        let time = timed(|| {
            measure_in_task(&lab, &daemon, id, &script);
        });
        println!(
            "an agent prints 5 GB as {id} in {:.0} s",
            time.as_secs_f64()
        );
    }
    let peak = megabytes(&daemon, "VmHWM");
    goals.at_most("the daemon's peak memory", peak, 100.0, " MB");
}

/// The hook as a CLI runs it, through a shell, against the same shell doing nothing.
pub fn guard(goals: &mut Goals) {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED, lane: [out]}}\nguards: {deny: [git push, rm -rf /]}",
    );
    let daemon = lab.up();
    let call = serde_json::json!({
        "tool_name": "Bash",
        "tool_input": {"command": "cd /tmp && cargo test 2>&1 | tail -20 >log; git status"},
    });
    let milliseconds_a_call = |id: &str, command: &str| {
        let script = formatdoc! {"
            start=$(date +%s%N)
            for n in $(seq 500); do echo '{call}' | sh -c '{command}' || exit; done
            echo $(( $(date +%s%N) - start ))"};
        measure_in_task(&lab, &daemon, id, &script) / 500e6
    };
    let hook = milliseconds_a_call("hook", "agentlab-guest guard");
    let nothing = milliseconds_a_call("nothing", "true");
    println!("a guard's hook: {hook:.2} ms; one that does nothing: {nothing:.2} ms");
    goals.at_most("the whole hook", hook, 15.0, " ms");
}

/// Runs `script` as a task, and returns the number that its last command prints. The script must
/// not end with a line break, since a redirection is appended to it.
fn measure_in_task(lab: &Lab, daemon: &Daemon, id: &str, script: &str) -> f64 {
    lab.script(id, "", &format!("{script} >out"));
    daemon.wait_for_log(&format!("{id}: review"));
    lab.on_branch(id, "out").parse().unwrap()
}
