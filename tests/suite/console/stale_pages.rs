//! In real Chromium, a click acts only on what the page showed, and the page keeps what was typed.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::stale_requests::easily_confused_tasks;
use crate::chat::parrot;
use crate::support::browser::{Browser, DESKTOP, PHONE};
use crate::support::lab::{plan, text};
use crate::support::{Lab, has, lacks, wait_until};

const SIGNERS: &str = ".agentlab/allowed_signers";

pub fn enrol_passkey(lab: &Lab, browser: &Browser) {
    browser.press("operator");
    // Some password managers lack this method.
    browser.run("delete AuthenticatorAttestationResponse.prototype.getPublicKey");
    browser.press("Add a passkey");
    browser.wait_for("To let it approve");
    let line = lab.json(&["access", "list"])["members"][0]["passkeys"][0]["line"].take();
    lab.commit(SIGNERS, &format!("{}{}\n", lab.read(SIGNERS), text(&line)));
    lab.approve(&["--trunk"]);
    browser.wait_for("To stop it approving");
}

/// Clicks a button, and then the button that replaces it, as soon as that appears.
///
/// Returns how many requests that sent.
fn double_click(browser: &Browser, label: &str, successor: &str) -> u64 {
    wait_until("the page is at rest", || {
        browser
            .run("return document.querySelector('[aria-disabled]')")
            .is_null()
    });
    let posts = browser.run(&formatdoc! {"
        const find = (label) =>
          [...document.querySelectorAll('button')].find((button) => button.textContent == label);
        const send = window.fetch;
        let posts = 0;
        window.fetch = (route, request) => {{
          if (request?.method == 'POST') posts += 1;
          return send(route, request);
        }};
        const first = find('{label}');
        return new Promise((resolve) => {{
          new MutationObserver((_, observer) => {{
            if (first.isConnected || !find('{successor}')) return;
            observer.disconnect();
            find('{successor}').click();
            resolve(posts);
          }}).observe(document.body, {{childList: true, subtree: true}});
          first.click();
        }});
    "});
    posts.as_u64().unwrap()
}

fn value_of(browser: &Browser, selector: &str) -> String {
    let value = browser.run(&format!(
        "return document.querySelector('{selector}').value"
    ));
    text(&value).into()
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_old_review_signs_nothing_new_and_a_lost_reply_runs_nothing_twice() {
    let lab = Lab::new();
    let script = formatdoc! {"
        mkdir plans
        echo 'Mine the coins.' >tasks/extra.md
        cat >plans/work.md <<'END'
        {plan}END
        ",
        plan = plan("echo ran >>/srv/log"),
    };
    lab.script("work", "", &script);
    let daemon = lab.up();
    let browser = Browser::start(PHONE);
    daemon.wait_for_log("work: review");
    let console = browser.sign_in(&lab);
    enrol_passkey(&lab, &browser);

    browser.open(&format!("{console}/review?task=work"));
    has(browser.text(), "+Mine the coins.");
    browser.leave_by("Audit");
    lab.sh(indoc! {"
        git worktree add -q ../work agent/script/work
        cd ../work
        git rm -q tasks/extra.md
        echo unseen >more
        git add more
        git commit -qm More
        cd ../lab
        git worktree remove ../work
    "});
    browser.run("history.back()");
    wait_until("the review says that it has moved", || {
        browser.text().contains("has moved")
    });
    browser.run("location.reload()");
    browser.wait_for("It has moved");
    browser.wait_for("+unseen");
    lacks(browser.text(), "Approve with a passkey");

    browser.leave_by("Read it again");
    lab.commit("notes.md", "Also unseen.\n");
    browser.leave_by("See what is new");
    browser.wait_for("New on main");
    has(browser.text(), "+Also unseen.");
    lacks(browser.text(), "Approve with a passkey");
    browser.leave_by("Read it again");
    browser.leave_by("Approve with a passkey");
    lab.wait_for("work", "done");

    browser.open(&format!("{console}/review?rerun=plans/work.md"));
    // From here on, the daemon gets each approval and the page never gets the reply.
    browser.run(indoc! {"
        const send = window.fetch;
        window.fetch = async (route, request) => {
          const response = await send(route, request);
          if (route == '/api/v1/approvals') throw new TypeError('the connection broke');
          return response;
        };
    "});
    browser.press("Approve with a passkey");
    browser.wait_for("what you typed is still here");
    let approval = lab.head();
    browser.press("Approve with a passkey");
    browser.wait_for("do not sign it again");
    has(
        browser.text(),
        &format!("Already approved as {}", &approval[..7]),
    );
    browser.run("location.reload()");
    browser.wait_for("It is approved");
    lacks(browser.text(), "Approve with a passkey");
    wait_until("the rerun has run", || lab.effects() == "ran\nran\n");
    assert_eq!(lab.head(), approval);
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_page_follows_keeps_the_draft_and_takes_no_press_that_was_meant_for_something_else() {
    let lab = easily_confused_tasks();
    let daemon = lab.up();
    let browser = Browser::start(DESKTOP);
    daemon.wait_for_log("proposes: review");
    let console = browser.sign_in(&lab);

    browser.open(&format!("{console}/tasks/asks"));
    browser.fill("Your answer", "Yes, do.");
    lab.run(&["answer", "asks", "The blue one."]).ok();
    browser.wait_for("The agent asks Question 2");
    assert_eq!(value_of(&browser, "textarea[required]"), "Yes, do.");
    browser.press("Answer");
    browser.wait_for("it now asks question 2: \"Drop the database?\"");
    lacks(lab.read("tasks/asks.md"), "Yes, do.");
    browser.press("Ask for changes");
    browser.fill("What should change", "Half a thought");
    browser.press("Answer");
    browser.wait_for("Log of run 3");
    has(
        lab.read("tasks/asks.md"),
        "Yes, do.\n\nThis replies to question 2.",
    );
    browser.wait_for("Retry");
    assert_eq!(value_of(&browser, "#revise textarea"), "Half a thought");

    browser.open(&console);
    assert_eq!(double_click(&browser, "Decline", "Decline"), 1);
    lab.expect("upgrade-postgres", "cancelled");
    assert_eq!(
        lab.json(&["status"])["proposals"][0]["id"],
        "upgrade-postgres-in-production"
    );

    browser.open(&format!("{console}/agents"));
    assert_eq!(double_click(&browser, "Pause all", "Resume all"), 1);
    browser.press("Resume all");
    browser.wait_for("Pause all");

    browser.open(&format!("{console}/tasks/deploy"));
    browser.press("Ask for changes");
    browser.fill("What should change", "Keep these words");
    lab.sh("git rm -q tasks/deploy.md; git commit -qm Delete");
    browser.wait_for("It is gone");
    lacks(browser.text(), "deploy-docs");
    lacks(browser.text(), "Cancel the task");
    assert_eq!(value_of(&browser, "#unsent textarea"), "Keep these words");

    browser.open(&format!("{console}/tasks/deploy-docs"));
    lab.write("tasks/deploy-docs.md", "An edit that is not committed.\n");
    browser.press("Cancel the task");
    browser.wait_for("Not committed yet: the cancellation of deploy-docs");
    has(browser.text(), "tasks/deploy-docs.md");
    assert_eq!(json!(browser.complaints()), json!([]));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_chat_page_sends_to_the_chosen_model_and_plans_the_blocks_that_it_shows() {
    let model = parrot();
    let config = format!(
        "  ollama: {{base_url: '{}'}}\nagents: {{script: {{SCRIPTED}}}}\nPRODUCTION",
        model.url
    );
    let lab = Lab::calling(&model, &config);
    let daemon = lab.up();
    let browser = Browser::start(DESKTOP);
    daemon.wait_for_log("is ready");
    let console = browser.sign_in(&lab);
    let last_path = || model.received().pop().unwrap().path;

    browser.open(&format!("{console}/chat"));
    browser.fill("Your message", "say:```sh|echo old|```");
    browser.press("Send");
    browser.fill("Or say why not", "A draft");
    wait_until("the turn is over", || !browser.text().contains("thinking"));
    lab.type_in(
        &["chat"],
        "say:```sh|echo wanted|```|```sh|echo private|```\n",
    )
    .ok();
    browser.wait_for("Run 2 blocks in the sandbox");
    assert_eq!(value_of(&browser, "#decision input"), "A draft");
    browser.press("Another model");
    browser.fill("Provider", "ollama");
    browser.fill("Model", "small");
    browser.press("Run 2 blocks in the sandbox");
    browser.wait_for("That is done.");
    assert_eq!(last_path(), "/v1/chat/completions");

    browser.open(&format!("{console}/chat?session=other"));
    browser.fill("Your message", "refuse");
    browser.press("Send");
    browser.wait_for("not today");
    has(last_path(), "gemini");
    browser.press("Another model");
    browser.fill("Provider", "ollama");
    browser.fill("Model", "small");
    browser.press("Ask the model again");
    browser.wait_for("ollama answered 500");
    assert_eq!(last_path(), "/v1/chat/completions");

    lab.type_in(&["chat"], "say:```sh|echo unwanted|```\nn\n")
        .ok();
    browser.open(&format!("{console}/chat"));
    browser.press("Make its latest blocks a plan");
    let shown = browser.run("return document.querySelector('#as-plan').innerText");
    has(text(&shown), "echo wanted");
    lacks(text(&shown), "echo unwanted");
    browser.fill("The plan", "Say it");
    browser.leave_by("Commit it, unapproved");
    has(lab.read("plans/say-it.md"), "echo wanted");
    lacks(lab.read("plans/say-it.md"), "echo unwanted");
    assert_eq!(json!(browser.complaints()), json!([]));
}
