//! The console, over loopback and in Chromium.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use indoc::formatdoc;

use crate::support::browser::{Browser, PHONE};
use crate::support::client::Client;
use crate::support::{Lab, wait_until};
use crate::{ROUNDS, check, finished, median, megabytes, timed};

pub fn all() -> bool {
    board() & streams_and_diff()
}

/// With enough open tasks to fill the page.
fn board() -> bool {
    let lab = finished("", 10_000);
    (0..500).for_each(|task| {
        lab.write(
            &format!("tasks/open-{task}.md"),
            &format!(
                "---\n{}\n---\n# Open task {task}\n",
                ["status: draft", "budget: [", ""][task % 3]
            ),
        )
    });
    lab.sh("git add . && git commit -qm Open && agentlab pause");
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let page = client.send("GET", "/", "").body;
    assert!(page.contains("Show all 10001"));
    let [ours, floor] = ["/", "/healthz"].map(|path| {
        median(
            (0..ROUNDS)
                .map(|_| timed(|| drop(client.send("GET", path, ""))))
                .collect(),
        )
    });
    println!("/healthz: {floor:.1} ms");
    check("the board, 10,500 tasks", ours, 50.0, " ms")
        & check("its weight", page.len() as f64 / 1e3, 150.0, " kB")
}

fn streams_and_diff() -> bool {
    let lab = Lab::new();
    let daemon = lab.up();
    let browser = Browser::start(PHONE);
    let client = Client::new(&lab, &daemon, "viewer");
    let console = browser.sign_in(&lab);
    let step = |name: &str| format!("until [ -e /home/agent/{name} ]; do sleep 0.1; done");
    let clock = format!("for n in $(seq {ROUNDS}); do date +at:%s%3N; sleep 0.13; done");
    let script = formatdoc! {"
        echo ready
        {step}
        {clock}
        {step_2}
        yes $(seq 30) | head -n 20000 | tee large
        ",
        step = step("clock"),
        step_2 = step("flood"),
    };
    lab.script("work", "", &script);
    lab.wait_for_log("work", "ready");
    browser.open(&format!("{console}/tasks/work"));
    browser.run(
        "window.delays = []; new MutationObserver(changes => changes.flatMap(change => [...change.addedNodes]).forEach(line => {
            const at = line.textContent.match(/at:(\\d+)/); if (at) delays.push(Date.now() - at[1]);
        })).observe(document.querySelector('.log'), {childList: true})",
    );
    lab.exec("script", "touch ~/clock").ok();
    wait_until("all have come", || {
        browser.run("return delays.length") == ROUNDS
    });
    let delays = browser
        .run("return delays")
        .as_array()
        .unwrap()
        .iter()
        .map(|delay| Duration::from_millis(delay.as_u64().unwrap()))
        .collect();
    let is_prompt = check(
        "a line, from the agent to the page",
        median(delays),
        200.0,
        " ms",
    );

    // They are never read, so each holds all that the daemon will buffer for one.
    let before = megabytes(&daemon, "VmRSS");
    let open = |_| {
        let mut socket = TcpStream::connect(&client.url[7..]).unwrap();
        write!(
            socket,
            "GET /api/v1/tasks/work/stream HTTP/1.1\r\nhost: localhost\r\n\
             authorization: {}\r\n\r\n",
            client.authorization
        )
        .unwrap();
        socket.read_exact(&mut [0; 12]).map(|()| socket).unwrap()
    };
    let stalled: Vec<TcpStream> = (0..50).map(open).collect();
    browser.open("about:blank");
    lab.exec("script", "touch ~/flood").ok();
    daemon.wait_for_log("work: review");
    std::thread::sleep(Duration::from_secs(10));
    let is_light = check(
        "fifty stalled streams of a 2 MB log add",
        megabytes(&daemon, "VmRSS") - before,
        20.0,
        " MB",
    );
    drop(stalled);

    let painted = "return new Promise(done => requestAnimationFrame(() => setTimeout(done)))";
    let load = |page: &str| {
        median(
            (0..5)
                .map(|_| {
                    timed(|| {
                        (
                            browser.open(&format!("{console}{page}")),
                            browser.run(painted),
                        )
                            .0
                    })
                })
                .collect(),
        )
    };
    let floor = load("/audit");
    let ours = load("/review?task=work");
    assert_eq!(
        browser.run("return document.querySelector('.file').querySelectorAll('.new').length"),
        20_000
    );
    let jump = |place| {
        timed(|| {
            drop(browser.run(&format!(
                "scrollTo(0, document.body.scrollHeight * {place} / {ROUNDS}); {painted}"
            )))
        })
    };
    println!("a small page, loaded and painted: {floor:.0} ms");
    is_prompt
        & is_light
        & check(
            "a diff of 20,000 lines, loaded and painted",
            ours,
            2000.0,
            " ms",
        )
        & check(
            "a jump within it",
            median((0..ROUNDS).map(jump).collect()),
            100.0,
            " ms",
        )
}
