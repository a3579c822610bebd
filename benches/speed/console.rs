//! The console, over loopback and in Chromium.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use indoc::{formatdoc, indoc};

use crate::goals::Goals;
use crate::measure::{ROUNDS, median, median_time, megabytes};
use crate::repos::{add_open_tasks, with_finished_tasks};
use crate::support::browser::{Browser, PHONE};
use crate::support::client::Client;
use crate::support::{Lab, array, wait_until};

/// Records in `delays` how long each line `at:MILLISECONDS` took to reach the page.
const RECORD_DELAYS: &str = indoc! {r"
    window.delays = [];
    const observer = new MutationObserver(changes => {
      for (const line of changes.flatMap(change => [...change.addedNodes])) {
        const at = line.textContent.match(/at:(\d+)/);
        if (at) delays.push(Date.now() - at[1]);
      }
    });
    observer.observe(document.querySelector('.log'), {childList: true});
"};

const WAIT_FOR_PAINT: &str =
    "return new Promise(done => requestAnimationFrame(() => setTimeout(done)))";

const WAIT_FOR_COLOURS: &str = indoc! {"
    document.querySelector('.file').scrollIntoView();
    return new Promise(done => setInterval(() => CSS.highlights.size && done(), 2));
"};

pub fn all(goals: &mut Goals) {
    board(goals);
    streams_and_diff(goals);
}

/// The board, with enough open tasks to fill the page.
fn board(goals: &mut Goals) {
    let lab = with_finished_tasks("", 10_000);
    add_open_tasks(&lab, 500);
    lab.run(&["pause"]).ok();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let page = client.send("GET", "/", "").body;
    assert!(page.contains("Show all 10001"));
    let time_to_get = |path: &str| {
        median_time(ROUNDS, |_| {
            client.send("GET", path, "");
        })
    };
    let ours = time_to_get("/");
    let floor = time_to_get("/healthz");
    println!("/healthz: {floor:.1} ms");
    goals.at_most("the board, 10,500 tasks", ours, 50.0, " ms");
    goals.at_most("its weight", page.len() as f64 / 1e3, 150.0, " kB");
}

fn streams_and_diff(goals: &mut Goals) {
    let lab = Lab::new();
    let daemon = lab.up();
    let browser = Browser::start(PHONE);
    let client = Client::new(&lab, &daemon, "viewer");
    let console = browser.sign_in(&lab);
    let script = formatdoc! {"
        echo ready
        until [ -e /home/agent/clock ]; do sleep 0.1; done
        for n in $(seq {ROUNDS}); do date +at:%s%3N; sleep 0.13; done
        until [ -e /home/agent/flood ]; do sleep 0.1; done
        seq -f 'value = compute(\"a line of some length, as code has them\", %g) + other(1, 2, 3)  # why' 20000 | tee large.py
    "};
    lab.script("work", "", &script);
    lab.wait_for_log("work", "ready");
    browser.open(&format!("{console}/tasks/work"));
    browser.run(RECORD_DELAYS);
    lab.exec("script", "touch ~/clock").ok();
    wait_until("every line has reached the page", || {
        browser.run("return delays.length") == ROUNDS
    });
    let delays = array(&browser.run("return delays"))
        .iter()
        .map(|delay| Duration::from_millis(delay.as_u64().unwrap()))
        .collect();
    goals.at_most(
        "a line, from the agent to the page",
        median(delays),
        200.0,
        " ms",
    );

    let before = megabytes(&daemon, "VmRSS");
    let stalled: Vec<TcpStream> = (0..50).map(|_| stalled_stream(&client)).collect();
    browser.open("about:blank");
    lab.exec("script", "touch ~/flood").ok();
    daemon.wait_for_log("work: review");
    std::thread::sleep(Duration::from_secs(10));
    goals.at_most(
        "fifty stalled streams of a 2 MB log add",
        megabytes(&daemon, "VmRSS") - before,
        20.0,
        " MB",
    );
    drop(stalled);

    large_diff(goals, &browser, &console);
}

/// A stream of the log that is never read, so the daemon buffers all that it will for one client.
fn stalled_stream(client: &Client) -> TcpStream {
    let mut socket = TcpStream::connect(client.url.trim_start_matches("http://")).unwrap();
    write!(
        socket,
        "GET /api/v1/tasks/work/stream HTTP/1.1\r\nhost: localhost\r\n\
         authorization: {}\r\n\r\n",
        client.authorization
    )
    .unwrap();
    socket.read_exact(&mut [0; "HTTP/1.1 200".len()]).unwrap();
    socket
}

fn large_diff(goals: &mut Goals, browser: &Browser, console: &str) {
    let time_to_load = |page: &str| {
        median_time(5, |_| {
            browser.open(&format!("{console}{page}"));
            // As many calls to the browser as the diff takes below.
            browser.run("return");
            browser.run(WAIT_FOR_PAINT);
        })
    };
    let floor = time_to_load("/audit");
    let load = median_time(5, |_| {
        browser.open(&format!("{console}/review?task=work"));
        browser.run(WAIT_FOR_COLOURS);
        browser.run(WAIT_FOR_PAINT);
    });
    assert_eq!(
        browser.run("return document.querySelector('.file').querySelectorAll('.new').length"),
        20_000
    );
    let jump = median_time(ROUNDS, |round| {
        let scroll = format!("scrollTo(0, document.body.scrollHeight * {round} / {ROUNDS})");
        browser.run(&format!("{scroll}; {WAIT_FOR_PAINT}"));
    });
    println!("a small page, loaded and painted: {floor:.0} ms");
    println!("a diff of 20,000 lines, loaded, coloured and painted: {load:.0} ms");
    goals.at_most("that diff, to a small page", load / floor, 3.0, "x");
    goals.at_most("a jump within it", jump, 100.0, " ms");
}
