//! The console in other set-ups: behind a proxy, with a remote, and in another browser.

use std::net::TcpListener;

use serde_json::json;

use super::stale_pages::enrol_passkey;
use crate::support::browser::{Browser, PHONE};
use crate::support::servers::free_port;
use crate::support::{Lab, has, tls};

#[test]
#[ignore = "needs a Docker engine"]
fn a_passkey_approves_behind_a_tls_proxy_once_the_remote_takes_it() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://lab.test:{}", listener.local_addr().unwrap().port());
    let lab = Lab::with(&format!(
        "agents: {{script: {{SCRIPTED}}}}\nconsole: {{url: '{url}'}}"
    ));
    let browser = Browser::start(PHONE);
    let address = format!("127.0.0.1:{}", free_port());
    let daemon = lab.start(&["up", "--listen", &address]);
    daemon.wait_for_log("is ready");
    tls::proxy(listener, "lab.test", address.clone());
    assert_eq!(browser.sign_in(&lab), url);
    enrol_passkey(&lab, &browser);
    let installable = browser.devtools("Page.getAppManifest", json!({}));
    assert_eq!(installable["errors"], json!([]));
    has(installable["data"].to_string(), "standalone");

    daemon.interrupt();
    daemon.wait();
    let hub = lab.with_remote();
    let _daemon = lab.start(&["up", "--listen", &address]);
    browser.wait_until("fetch('/healthz').then(reply => window.isUp = reply.ok) && window.isUp");
    browser.open(&format!("{url}/new"));
    browser.fill("What to do", "Work");
    browser.fill("Details", "#!script\ntouch out");
    browser.press("Commit the task");
    browser.press("Review");

    let trunk = || lab.git(&["--git-dir", &hub, "rev-parse", "main"]);
    let before = trunk();
    let fails_with = |hook: &str, words: &str| {
        lab.hook_on_remote(&format!("grep -q refs/heads/main || exit 0; {hook}"));
        browser.press("Approve with a passkey");
        browser.wait_for(words);
        assert_eq!(trunk(), before);
    };
    fails_with("echo Frozen; exit 1", "Frozen");
    lab.git(&["config", "agentlab.remoteTimeout", "3"]);
    fails_with("sleep 20; exit 1", "did not answer within 3s");
    lab.git(&["config", "--unset", "agentlab.remoteTimeout"]);
    lab.hook_on_remote("true");
    browser.leave_by("Approve with a passkey");
    lab.wait_for("work", "done");
    assert_eq!(lab.json(&["verify"])["trunk"]["approved"], trunk());
}

#[test]
#[ignore = "needs a Docker engine"]
fn firefox_adds_a_task_comments_on_a_line_and_approves() {
    let lab = Lab::new();
    let _daemon = lab.up();
    let browser = Browser::firefox();
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);
    browser.open(&format!("{console}/new"));
    browser.fill("What to do", "Work");
    browser.fill(
        "Details",
        "#!script\necho \"name = 'x'\" | tee -a code.py; exit",
    );
    browser.leave_by("Commit the task");
    browser.wait_until("document.querySelector('.log')?.innerText.includes('name =')");
    browser.wait_for("Review");

    browser.open(&format!("{console}/inbox"));
    browser.wait_until("CSS.highlights.has('string')");
    browser.hold(".file .new", || ());
    browser.keys("Once more");
    browser.hold(".choices summary", || ());
    browser.leave_by("Send it back");
    has(lab.read("tasks/work.md"), "> name = 'x'\n\nOnce more");
    browser.open(&format!("{console}/tasks/work"));
    browser.wait_for("Log of run 2");
    browser.wait_for("Review");
    browser.open(&format!("{console}/inbox"));
    browser.keys("t");
    browser.wait_for("Approve with a passkey");
    browser.leave_by("Approve with a passkey");
    lab.wait_for("work", "done");
}
