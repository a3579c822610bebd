//! The console, in real Chromium. With `SCREENSHOTS` set to a folder, these tests leave pictures
//! there.

mod chat_state;
mod chat_streams;
mod daily_use;
mod failing_steps;
mod inbox;
mod records;
mod set_ups;
mod stale_pages;
mod stale_requests;
mod steering;

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::chat::parrot;
use crate::support::browser::{Browser, DESKTOP, PHONE};
use crate::support::lab::plan;
use crate::support::{Lab, engine, has, lacks, wait_until};

const ATTACK: &str = "<img src=x onerror=window.hacked=1><script>window.hacked=1</script>";

/// WebDriver's codes for Backspace, Backspace and Enter.
const ERASE_TWO_AND_SUBMIT: &str = "\u{e003}\u{e003}\u{e007}";

/// Takes a screenshot in both sizes and both colour schemes, and checks accessibility once in each
/// size and scheme. It leaves the browser as a phone with the light scheme.
#[track_caller]
fn inspect(browser: &Browser, name: &str) {
    for (size, scheme, is_checked) in [
        (DESKTOP, "dark", true),
        (PHONE, "dark", false),
        (DESKTOP, "light", false),
        (PHONE, "light", true),
    ] {
        browser.resize(size);
        browser.prefer(scheme);
        browser.shoot(&format!("{name}-{}-{scheme}", size.0));
        if is_checked {
            assert_eq!(browser.flaws(), json!([]), "{name}, {size:?}, {scheme}");
        }
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_phone_adds_a_task_watches_it_reviews_it_and_approves_with_a_passkey() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        checks: {rules: test -s rules.yml}
        PRODUCTION
    "});
    let daemon = lab.up();
    let browser = Browser::start(PHONE);
    daemon.wait_for_log("is ready");
    let console = browser.sign_in(&lab);
    inspect(&browser, "empty");
    browser.press("operator");
    browser.press("Add a passkey");
    browser.wait_for("To let it approve");
    inspect(&browser, "account");
    let recipe = browser.run("return document.querySelector('pre').innerText");
    lab.sh(&format!(
        "echo y | sh -ec \"$(cat <<'END'\n{}\nEND\n)\"",
        recipe.as_str().unwrap()
    ));
    browser.wait_for("To stop it approving");
    browser.press("Sign out");
    browser.wait_for("Use a passkey");
    inspect(&browser, "sign-in");
    browser.press("Use a passkey");

    browser.press("New task");
    browser.fill("What to do", "Add a disk alert");
    let script = formatdoc! {"
        #!script
        echo Thinking; until [ -e /home/agent/go ]; do sleep 0.1; done
        mkdir plans; echo 'alert: DiskFull' >rules.yml
        cat >plans/alert.md <<'END'
        {plan}END",
        plan = plan("echo reloaded | tee -a /srv/log"),
    };
    browser.fill("Details", &script);
    browser.press("Budget, order and schedule");
    browser.fill("Budget", "1,5");
    browser.press("Commit the task");
    browser.wait_for("is not an amount of US dollars");
    inspect(&browser, "new");
    assert_eq!(
        browser.run("return document.querySelector('textarea').value"),
        script
    );
    browser.fill("Budget", ERASE_TWO_AND_SUBMIT);
    wait_until("the log is live", || {
        browser
            .run("return document.querySelector('.log')?.innerText ?? ''")
            .to_string()
            .contains("Thinking")
    });
    inspect(&browser, "running");
    lab.exec("script", "touch ~/go").ok();
    browser.press("Review");
    browser.wait_for("+alert: DiskFull");
    has(browser.text(), "passed rules");
    inspect(&browser, "review");

    lab.commit("notes.md", "A change by hand\n");
    browser.wait_for("main has moved since this page was loaded");
    let head = lab.head();
    browser.press("Approve with a passkey");
    browser.wait_for("so nothing was approved");
    assert_eq!(lab.head(), head);
    assert_eq!(lab.executions(), Vec::<String>::new());
    browser.leave_by("Load it again");
    // A new task changes nothing that is signed for.
    lab.run(&["task", "Later", "--not-before", "2999-01-01"])
        .ok();
    browser.press("Approve with a passkey");
    browser.wait_for("The latest output");
    browser.wait_for("reloaded");
    lab.wait_for("add-a-disk-alert", "done");
    assert_eq!(lab.effects(), "reloaded\n");
    assert_eq!(lab.executions(), ["plans/alert.md succeeded"]);
    has(
        lab.sh(
            "git -c gpg.ssh.allowedSignersFile=.agentlab/allowed_signers verify-commit HEAD 2>&1",
        ),
        "Good \"git\" signature for operator with ECDSA-SK key",
    );
    assert_eq!(lab.json(&["verify"])["trunk"]["approved"], lab.head());
    inspect(&browser, "production");
    browser.press("plans/alert.md");
    browser.wait_for("What was signed for");
    inspect(&browser, "execution");
    browser.open(&format!("{console}/audit"));
    has(browser.text(), "Lands add-a-disk-alert");
    inspect(&browser, "audit");
    lab.run(&["access", "revoke", "operator"]).ok();
    browser.wait_for("You are signed out.");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agents_markup_stays_text_and_the_forms_and_chat_work() {
    let model = parrot();
    let mut lab = Lab::empty().on_engine();
    std::fs::create_dir(lab.beside("intake")).unwrap();
    lab.env
        .insert("ANTHROPIC_API_KEY".into(), "made-up-anthropic-key".into());
    let agents = formatdoc! {"
        agents: {{script: {{SCRIPTED, mounts: {{intake: '{intake}'}}}}}}
        budget: {{day: 5}}
        PRODUCTION
        ",
        intake = lab.beside("intake").display(),
    };
    let lab = lab.set_up(engine::tools_image(), &(model.providers() + &agents));
    let file = "<img src=x onerror=window.hacked=1>";
    let work = formatdoc! {r#"
        printf '{ATTACK}\342\200\256\n' | tee '{file}' "$AGENTLAB_OUTPUT/{file}"
        date +%N >out
    "#};
    lab.script("marked", &format!("title: '{ATTACK}'"), &work);
    lab.script(
        "asks",
        "",
        &format!(
            "grep -q '^## Answer' /tmp/briefing && touch out && exit; agentlab ask '{ATTACK}'"
        ),
    );
    let daemon = lab.up();
    let browser = Browser::start(PHONE);
    daemon.wait_for_log("marked: review");
    daemon.wait_for_log("asks: asking");
    let console = browser.sign_in(&lab);
    let stays_text = || {
        browser.wait_for(ATTACK);
        assert_eq!(
            browser.run(
                "return [window.hacked, document.querySelectorAll('main img, main script').length]"
            ),
            json!([null, 0])
        );
        lacks(browser.text(), "\u{202e}");
    };
    for (name, path) in [
        ("board", "/"),
        ("task", "/tasks/marked"),
        ("marked", "/review?task=marked"),
        ("brief", "/tasks/marked/brief"),
        ("asking", "/tasks/asks"),
    ] {
        browser.open(&format!("{console}{path}"));
        stays_text();
        inspect(&browser, name);
    }

    browser.fill("Your answer", "# Use 17");
    lab.run(&["cancel", "marked"]).ok();
    wait_until("the page has changed", || {
        browser.run("return document.querySelector('.badge').firstChild.data") == "1"
    });
    browser.press("Answer");
    browser.press("Ask for changes");
    lab.wait_for("asks", "review");
    has(lab.read("tasks/asks.md"), "## Answer\n\n# Use 17");
    browser.fill("What should change", "# Nothing");
    browser.leave_by("Send it back");
    has(lab.read("tasks/asks.md"), "## Revision\n\n# Nothing");
    browser.open(&format!("{console}/tasks/marked"));
    browser.press("Retry");
    browser.wait_for("Log of run 2");
    browser.press("Cancel the task");
    lab.wait_for("marked", "cancelled");

    browser.press("Chat");
    browser.fill(
        "Your message",
        &format!("say:{ATTACK}|```sh|echo '{ATTACK}' $((6 * 7))|```"),
    );
    browser.press("Send");
    browser.wait_for("Run 1 block in the sandbox");
    inspect(&browser, "chat");
    browser.press("Run 1 block in the sandbox");
    browser.wait_for("That is done.");
    has(browser.text(), &format!("{ATTACK} 42"));
    stays_text();
    browser.press("Make its latest blocks a plan");
    browser.fill("The plan", "Say it");
    browser.press("Commit it, unapproved");
    browser.wait_for("This approval runs");
    has(
        browser.text(),
        "No passkey can approve from this address yet",
    );
    stays_text();

    browser.press("Agents");
    browser.fill("Files for", "/etc/debian_version");
    browser.press("Upload");
    browser.wait_for("debian_version\n");
    wait_until("it has arrived", || {
        lab.beside("intake/debian_version").exists()
    });
    has(browser.text(), "chat.default");
    inspect(&browser, "agents");
    assert_eq!(json!(browser.complaints()), json!([]));
}
