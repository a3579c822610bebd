//! A pass through twenty results, and a word to a running agent.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::goals::Goals;
use crate::measure::{ROUNDS, median, timed};
use crate::support::browser::{Browser, PHONE};
use crate::support::{Lab, engine, wait_until};

const TASKS: usize = 20;

/// Notes in `delays` how long after each key the next page was ready.
const TIME_FROM_KEY: &str = "
    addEventListener('keydown', () => sessionStorage.pressed = Date.now());
    addEventListener('DOMContentLoaded', () => requestAnimationFrame(() => {
      window.delay = Date.now() - sessionStorage.pressed;
    }));
";

/// `count` tasks in review, each of which adds a file of 100 lines.
fn results(count: usize) -> Lab {
    let lab = Lab::new();
    for number in 0..count {
        lab.script(
            &format!("t{number:03}"),
            "",
            &format!("seq 100 >file{number}.py"),
        );
    }
    lab.up_once();
    lab
}

pub fn next_review(goals: &mut Goals) {
    let lab = results(TASKS);
    let mut command = lab.command("agentlab");
    command
        .arg("review")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut pass = command.spawn().unwrap();
    let mut keyboard = pass.stdin.take().unwrap();
    let mut screen = BufReader::new(pass.stdout.take().unwrap());
    let mut wait_for_question = || {
        let mut shown = Vec::new();
        while !shown.ends_with(b"to sign:") {
            assert!(screen.read_until(b':', &mut shown).unwrap() > 0);
        }
    };
    wait_for_question();
    let in_terminal = (1..TASKS).map(|_| {
        timed(|| {
            keyboard.write_all(b"t\n").unwrap();
            wait_for_question();
        })
    });
    goals.at_most(
        "the next review, in a terminal",
        median(in_terminal.collect()),
        100.0,
        " ms",
    );
    pass.kill().unwrap();
    pass.wait().unwrap();

    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    browser.devtools(
        "Page.addScriptToEvaluateOnNewDocument",
        json!({"source": TIME_FROM_KEY}),
    );
    browser.open(&format!("{console}/inbox"));
    let in_browser = (1..TASKS).map(|number| {
        browser.keys("t");
        // Asking at once would take a core from the browser.
        std::thread::sleep(Duration::from_millis(400));
        browser.wait_until(&format!(
            "document.title.includes('t{number:03}') && window.delay"
        ));
        Duration::from_millis(browser.run("return delay").as_u64().unwrap())
    });
    goals.at_most(
        "the next review, in Chromium",
        median(in_browser.collect()),
        100.0,
        " ms",
    );
}

pub fn approve_twenty(goals: &mut Goals) {
    const PAIRS: usize = 5;
    let lab = results(PAIRS * (TASKS + 1));
    let time_to_approve = |numbers: std::ops::Range<usize>| {
        let ids: Vec<String> = numbers.map(|number| format!("t{number:03}")).collect();
        let mut arguments = vec!["approve"];
        arguments.extend(ids.iter().map(String::as_str));
        timed(|| lab.type_in(&arguments, "y\n").ok())
    };
    let mut ones = Vec::new();
    let mut twenties = Vec::new();
    for first in (0..PAIRS).map(|pair| pair * (TASKS + 1)) {
        ones.push(time_to_approve(first..first + 1));
        twenties.push(time_to_approve(first + 1..first + 1 + TASKS));
    }
    let one = median(ones);
    let twenty = median(twenties);
    println!("approving one: {one:.0} ms; twenty: {twenty:.0} ms");
    goals.at_most("twenty, to one", twenty / one, 2.0, "x");
}

pub fn say(goals: &mut Goals) {
    let lab = Lab::new();
    let listen = "echo ready; while :; do agentlab notes | grep -q word && date +%s%N >>/tmp/heard; sleep 0.005; done";
    lab.script("work", "", listen);
    let _daemon = lab.up();
    lab.wait_for_log("work", "ready");
    let mut delays = Vec::new();
    let mut execs = Vec::new();
    for round in 0..ROUNDS {
        let before = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        lab.run(&["say", "work", "A word"]).ok();
        std::thread::sleep(Duration::from_millis(400));
        let heard = || lab.exec("script", "cat /tmp/heard").stdout;
        wait_until("it is heard", || heard().lines().count() > round);
        let at = heard().lines().last().unwrap().parse().unwrap();
        delays.push(Duration::from_nanos(at) - before);
        execs.push(timed(|| {
            engine::docker(&["exec", &lab.container("script"), "true"]).ok()
        }));
    }
    println!("docker exec true: {:.0} ms", median(execs));
    goals.at_most(
        "from the start of `say` to the guest",
        median(delays),
        300.0,
        " ms",
    );
}
