//! Goals, runs in progress, and reviews that go stale, in Chromium.

use std::sync::{Mutex, mpsc};

use indoc::indoc;
use serde_json::json;

use super::inspect;
use super::stale_pages::enrol_passkey;
use crate::support::browser::{Browser, PHONE};
use crate::support::model::Model;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, has, lacks, wait_until};
use crate::vendors;

#[test]
#[ignore = "needs a Docker engine"]
fn a_goals_tasks_are_edited_and_accepted_at_once() {
    let lab = Lab::new();
    let script = indoc! {"
        agentlab plan '[{id: api, title: The API, after: [schema]}, {id: schema, title: The schema}]'
    "};
    lab.script("shop", "mode: plan", script);
    lab.up_once();
    lab.run(&["pause"]).ok();
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    browser.sign_in(&lab);
    browser.press("Edit them");
    inspect(&browser, "goal");
    let replace = |from: &str, to: &str| {
        browser.run(&format!(
            "const list = document.querySelector('[name=graph]');
             list.value = list.value.replace({from}, '{to}')"
        ))
    };
    let before = lab.head();
    replace("/after: .*/", "after: [api]");
    browser.press("Accept 2 tasks");
    browser.wait_for("cycle");
    assert_eq!(lab.head(), before);

    replace("/after: .*/", "after: [schema]");
    replace("'The API'", "Endpoints");
    browser.press("Accept 2 tasks");
    wait_until("it is accepted", || lab.head() != before);
    assert_eq!(lab.git(&["rev-parse", "HEAD^"]), before);
    has(lab.read("tasks/api.md"), "# Endpoints");
    has(lab.read("tasks/schema.md"), "# The schema");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_in_progress_shows_its_spend_and_its_changes() {
    let (go_on, told) = mpsc::channel::<()>();
    let told = Mutex::new(told);
    let model = Model::start(move |request| {
        // Dropping the sender lets every call through.
        let _ = told.lock().unwrap().recv();
        let turns = [
            Turn::Shell("echo half-done >draft".into()),
            Turn::Say("Done.".into()),
        ];
        wire::next(request, &turns)
    });
    let lab = vendors::lab(&model);
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    lab.run(&["task", "Work", "--agent", "claude"]).ok();
    lab.wait_for("work", "running");
    browser.open(&format!("{console}/agents"));
    lacks(browser.text(), "By task");
    go_on.send(()).unwrap();
    browser.wait_for("By task");

    wait_until("the model is asked again", || model.received().len() == 2);
    lab.expect("work", "running");
    browser.open(&format!("{console}/tasks/work"));
    browser.press("Changes so far");
    browser.wait_for("half-done");
    inspect(&browser, "so-far");
    drop(go_on);
    lab.wait_for("work", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_branch_that_moves_under_the_signing_page_is_named_and_the_other_choices_stay() {
    let lab = Lab::new();
    for id in ["one", "two", "three"] {
        lab.script(id, "", &format!("date +%N >>{id}; exit"));
    }
    lab.up_once();
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);
    browser.open(&format!("{console}/inbox"));
    for left in [3, 2, 1] {
        browser.wait_until(&format!(
            "document.body.innerText.includes('{left} to go') && document.readyState == 'complete'"
        ));
        browser.keys("t");
    }
    browser.wait_for("Approve 3 tasks");

    lab.sh(indoc! {"
        git worktree add -q ../beside agent/script/two
        (cd ../beside; echo unread >>two; git commit -qam More)
        git worktree remove ../beside
    "});
    let before = lab.head();
    browser.press("Approve with a passkey");
    browser.wait_until("/two has (moved|changed)/.test(document.body.innerText)");
    assert_eq!(lab.head(), before);

    wait_until("only the one that moved is offered again", || {
        browser.open(&format!("{console}/inbox"));
        browser.text().contains("1 to go")
    });
    has(browser.text(), "unread");
    browser.keys("s");
    browser.wait_for("Approve 2 tasks");
    browser.leave_by("Approve with a passkey");
    lab.wait_for("one", "done");
    lab.wait_for("three", "done");
    lab.expect("two", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_comment_on_a_line_that_has_moved_keeps_its_text() {
    let lab = Lab::new();
    lab.script("work", "", "echo the line that was read >notes; exit");
    lab.up_once();
    lab.run(&["pause"]).ok();
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/review?task=work"));
    browser.wait_until("document.body.matches('.takes-comments')");
    browser.hold(".file[data-path=notes] .new", || ());
    browser.keys("Say more");

    lab.sh(indoc! {"
        git worktree add -q ../beside agent/script/work
        (cd ../beside; sed -i '1i a new first line' notes; git commit -qam More)
        git worktree remove ../beside
    "});
    wait_until("the console has the new head", || {
        browser.open(&format!("{console}/review?task=work"));
        browser.text().contains("a new first line")
    });
    browser.run("document.querySelector('[data-post$=\"/revise\"]').requestSubmit()");
    wait_until("it is sent back", || {
        lab.read("tasks/work.md").contains("## Revision")
    });
    has(
        lab.read("tasks/work.md"),
        "At `notes:1`, which read:\n\n> the line that was read\n\nSay more",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_upload_shows_its_progress_and_chromium_would_install_the_console() {
    let lab = Lab::new();
    lab.sh("mkdir ../intake");
    let mounts = format!(
        "script: {{mounts: {{intake: '{}'}}, ",
        lab.beside("intake").display()
    );
    lab.reconfigure("script: {", &mounts);
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/agents"));
    let obstacles = browser.devtools("Page.getInstallabilityErrors", json!({}));
    assert_eq!(obstacles["installabilityErrors"], json!([]));

    browser.devtools("Network.enable", json!({}));
    let slow_line = json!({
        "offline": false, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 200_000,
    });
    browser.devtools("Network.emulateNetworkConditions", slow_line);
    browser.run(
        "const input = document.querySelector('input[type=file]');
         const files = new DataTransfer();
         files.items.add(new File([new Uint8Array(600000)], 'scan.pdf'));
         input.files = files.files;
         const status = input.form.querySelector('output');
         window.shown = [];
         new MutationObserver(() => shown.push(status.textContent)).observe(status, {childList: true});
         input.form.requestSubmit()",
    );
    browser.wait_until("shown.some(text => /Sending scan.pdf: [1-9]\\d?%/.test(text))");
    browser.wait_until("/scan\\.pdf[^:]/.test(document.body.innerText)");
}
