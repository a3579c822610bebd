//! The inbox and its diffs, in Chromium.

use indoc::indoc;
use serde_json::json;

use super::inspect;
use super::stale_pages::enrol_passkey;
use crate::inbox::{COMMENTED, check_first_round, check_second_round, twenty_results};
use crate::support::browser::{Browser, DESKTOP, PHONE};
use crate::support::lab::text;
use crate::support::{Lab, has, lacks};

/// Makes a choice for each of `count` results, and stops at the page that signs.
fn pass(browser: &Browser, count: usize, to_comment_on: &[&str]) {
    for left in (1..=count).rev() {
        browser.wait_until(&format!(
            "/(^|\\D){left} to go/.test(document.body.innerText)
               && document.body.matches('.takes-comments')"
        ));
        let title = browser.run("return document.querySelector('h1').innerText");
        let id = text(&title).trim_start_matches("Task ");
        if to_comment_on.contains(&id) {
            browser.hold(".file .new", || ());
            browser.keys("Say more");
            browser.hold(".choices summary", || ());
            inspect(browser, "inbox-comment");
            browser.press("Send it back");
        } else {
            browser.hold(".choices button.primary", || ());
        }
    }
    browser.wait_for("Approve with a passkey");
}

#[test]
#[ignore = "needs a Docker engine"]
fn twenty_results_land_from_a_phone_with_one_touch_in_each_round() {
    let (lab, _daemon) = twenty_results();
    let browser = Browser::start(PHONE);
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);
    browser.open(&console);
    inspect(&browser, "twenty");
    browser.press("Open the inbox");
    browser.wait_for("touches production");
    inspect(&browser, "inbox");
    // Otherwise what is sent back would return within this pass.
    lab.run(&["pause"]).ok();
    pass(&browser, 20, &COMMENTED);
    browser.wait_for("passed rules");
    let signing = browser.text();
    has(&signing, "Approve 15 tasks");
    has(&signing, "cat t1[01].txt >>/srv/log");
    assert_eq!(signing.matches("Left out: ").count(), 3, "{signing}");
    lacks(&signing, "+t10");
    inspect(&browser, "inbox-sign");
    browser.leave_by("Approve with a passkey");
    lab.run(&["resume"]).ok();
    check_first_round(&lab, 3);

    browser.open(&format!("{console}/inbox"));
    browser.wait_for("since your last look");
    pass(&browser, 5, &[]);
    browser.leave_by("Approve with a passkey");
    browser.wait_for("It runs nothing");
    check_second_round(&lab, 4);
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_diff_has_renames_words_colours_context_pictures_and_marks_that_stay() {
    let lab = Lab::new();
    let code: String = (1..=120)
        .map(|number| format!("value_{number} = compute(\"text\", {number})\n"))
        .collect();
    lab.commit("src/old.py", &code);
    let icon = concat!(env!("CARGO_MANIFEST_DIR"), "/src/web/assets/icon.png");
    lab.sh(&format!(
        "cp {icon} logo.png; git add .; git commit -qm Logo"
    ));
    lab.approve(&["--trunk"]);
    let script = indoc! {r#"
        git mv src/old.py src/new.py; sed -i '60s/compute/measure/' src/new.py
        cp logo.png "$AGENTLAB_OUTPUT/screenshot.png"; echo >>logo.png
        mkdir docs; echo Words >docs/guide.md
    "#};
    lab.script("work", "", script);
    let _daemon = lab.up();
    lab.wait_for("work", "review");
    let browser = Browser::start(DESKTOP);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/review?task=work"));
    let file = "document.querySelector('.file[data-path=\"src/new.py\"]')";
    browser.run(&format!("{file}.scrollIntoView()"));
    browser.wait_until("CSS.highlights.has('string')");
    has(browser.text(), "from src/old.py");
    let marks = browser.run(&format!(
        "return [...{file}.querySelectorAll('mark')].map(mark => mark.innerText)"
    ));
    assert_eq!(marks, json!(["compute", "measure"]));
    let top_of = |line: &str| {
        browser.run(&format!(
            "return {file}.querySelector('{line}').getBoundingClientRect().top"
        ))
    };
    assert_eq!(top_of(".old"), top_of(".new"), "they are side by side");
    lacks(browser.text(), "value_40 ");
    browser.run(&format!("{file}.querySelector('.more-lines').click()"));
    browser.wait_for("value_40 ");
    inspect(&browser, "diff");

    browser.run(
        "for (const picture of document.querySelectorAll('main img')) picture.loading = 'eager'",
    );
    browser.wait_until("[...document.querySelectorAll('main img')].filter(image => image.naturalWidth == 512).length == 3");
    browser.run(&format!("{file}.querySelector('[data-viewed]').click()"));
    browser.open(&format!("{console}/review?task=work"));
    browser.wait_until(&format!(
        "!{file}.open && document.querySelector('.tree .viewed')"
    ));
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_keyboard_alone_goes_through_the_inbox_and_signs() {
    const TAB: &str = "\u{e004}";
    const ENTER: &str = "\u{e007}";
    let lab = Lab::new();
    for id in ["a", "b", "c"] {
        lab.script(id, "", &format!("date +%N >{id}; exit"));
    }
    lab.up_once();
    lab.run(&["pause"]).ok();
    let _daemon = lab.up();
    let browser = Browser::start(DESKTOP);
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);
    browser.open(&format!("{console}/inbox"));
    let wait_for_page = |title: &str| {
        browser.wait_until(&format!("document.querySelector('h1').innerText == '{title}' && document.readyState == 'complete'"));
    };
    browser.keys("s");
    wait_for_page("Task b");
    browser.keys(&format!("bStart it over{TAB}{ENTER}"));
    wait_for_page("Task c");
    browser.keys("t");
    browser.wait_for("Approve with a passkey");
    let has_reached_it = (0..40).any(|_| {
        browser.keys(TAB);
        browser.run("return document.activeElement.innerText") == "Approve with a passkey"
    });
    assert!(has_reached_it);
    browser.keys(ENTER);
    lab.wait_for("c", "done");
    lab.expect("a", "review");
    has(lab.read("tasks/b.md"), "## Revision\n\nStart it over");
}
