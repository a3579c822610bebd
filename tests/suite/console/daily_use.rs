//! Forms and live pages, in Chromium.

use serde_json::json;

use super::inspect;
use super::stale_pages::enrol_passkey;
use crate::support::browser::{Browser, PHONE};
use crate::support::{Lab, has, wait_until};

#[test]
#[ignore = "needs a Docker engine"]
fn a_form_keeps_its_draft_and_its_words_and_shows_an_error_at_its_field() {
    let lab = Lab::new();
    lab.run(&["pause"]).ok();
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/new"));
    browser.fill("What to do", "Fix __init__.py");
    browser.press("Budget, order and schedule");
    browser.fill("Labels", "good first issue, docs");
    browser.open(&format!("{console}/new"));
    for (label, name, wrong) in [
        ("Budget", "budget", "2,50"),
        ("Repeat", "schedule", "often"),
        ("After", "after", "nothing"),
    ] {
        browser.fill(label, wrong);
        browser.press("Commit the task");
        browser.wait_until(&format!(
            "document.activeElement.matches('[name={name}]:has(+ .field-error):read-write')"
        ));
        browser.keys(&"\u{e003}".repeat(wrong.len()));
    }
    browser.leave_by("Commit the task");
    let task = lab.task("fix-__init__.py");
    assert_eq!(task["title"], "Fix __init__.py");
    has(
        lab.read("tasks/fix-__init__.py.md"),
        r#"["good first issue","docs"]"#,
    );
    browser.open(&format!("{console}/new"));
    assert_eq!(
        browser.run("return document.querySelector('[name=title]').value"),
        ""
    );

    browser.open(&format!("{console}/?find=py+fix"));
    browser.run("const load = fetch; window.fetch = (...given) => load(...given).finally(() => window.hasLoaded = true)");
    browser.hold("#tasks a.title", || {
        lab.run(&["task", "Fix another.py"]).ok();
        browser.wait_until("window.hasLoaded");
    });
    browser.wait_for("Timeline");

    lab.commit("tasks/broken.md", "---\nbudget: lots\n---\n# Broken\n");
    lab.wait_for("broken", "invalid");
    wait_until("the console has it", || {
        browser.open(&format!("{console}/tasks/broken"));
        browser.text().contains("Commit the mended file")
    });
    inspect(&browser, "invalid");
    browser.press("Commit the mended file");
    browser.wait_until("document.querySelector('output.error')?.innerText.includes('ine 2')");
    browser.run("const file = document.querySelector('textarea'); file.value = file.value.replace('lots', '3')");
    browser.leave_by("Commit the mended file");
    assert_eq!(
        lab.read("tasks/broken.md"),
        "---\nbudget: 3\n---\n# Broken\n"
    );
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_an_enrolled_passkey_is_asked_for_and_only_when_it_can_land() {
    let lab = Lab::new();
    lab.commit("notes", "one\n");
    lab.script("work", "", "echo two >>notes");
    let _daemon = lab.up();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);
    has(browser.text(), "SHA256:");
    has(browser.text(), "Linux");
    browser.press("Add a passkey");
    browser.wait_for("To let it approve");

    lab.wait_for("work", "review");
    browser.open(&format!("{console}/review?task=work"));
    browser.run(
        "const get = navigator.credentials.get.bind(navigator.credentials);
         navigator.credentials.get = (options) => {
           localStorage.asked = options.publicKey.allowCredentials.length;
           return get(options);
         }",
    );
    lab.write("notes", "an edit in the way\n");
    browser.press("Approve with a passkey");
    browser.wait_for("uncommitted changes to notes");
    assert_eq!(browser.run("return localStorage.asked"), json!(null));
    lab.git(&["checkout", "notes"]);
    browser.leave_by("Approve with a passkey");
    assert_eq!(browser.run("return localStorage.asked"), "1");
    lab.wait_for("work", "done");
}
