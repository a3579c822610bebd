//! Notifications: to a real SMTP server, and to stand-ins that are written from each service's
//! documentation.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::lab::{plan, text};
use crate::support::model::{Model, Reply};
use crate::support::servers::{free_port, serve};
use crate::support::{Lab, has, lacks, wait_until};

const HOSTILE: &str = r"printf '<!channel> @all *bold*\r\nBcc: x@example.com\n'";

fn titles(hook: &Model) -> Vec<String> {
    hook.received()
        .iter()
        .map(|request| {
            format!(
                "{}: {}",
                text(&request.body["event"]),
                text(&request.body["title"])
            )
        })
        .collect()
}

fn webhook(hook: &Model) -> String {
    format!(
        "hook: {{kind: webhook, url: '{}', secret: HOOK_SECRET}}",
        hook.url
    )
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_channel_is_told_once_and_an_agents_words_stay_text() {
    let port = free_port();
    let service = Model::start(|_| Reply::json(200, &json!({"ok": true})));
    let smtp = serve(
        &[],
        &format!("exec python3 -u -m aiosmtpd -n -l 127.0.0.1:{port}"),
        port,
    );
    let url = &service.url;
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED}}}}
        channels:
          mail:
            kind: email
            url: 'smtp://127.0.0.1:{port}'
            from: agentlab@example.com
            to: ops@example.com
          phone: {{kind: ntfy, url: '{url}/lab', secret: NTFY_TOKEN}}
          team: {{kind: slack, secret: SLACK_URL}}
          bot: {{kind: telegram, url: '{url}', secret: BOT_TOKEN, chat: -7}}
          hook: {{kind: webhook, url: '{url}/hook', secret: HOOK_SECRET}}
          quiet: {{kind: ntfy, url: '{url}/quiet', events: [failed]}}
    "});
    let slack = format!("{url}/services/made-up");
    let lab = lab.with_secrets(&[
        ("NTFY_TOKEN", "tk_made_up"),
        ("SLACK_URL", &slack),
        ("BOT_TOKEN", "1:made-up"),
        ("HOOK_SECRET", "made-up-secret"),
    ]);
    lab.script("work", "", &format!("touch out; {HOSTILE}"));
    lab.up_once();
    lab.up_once();

    let mut sent = service.received();
    sent.sort_by_key(|request| request.path.clone());
    let [ntfy, telegram, hook, slack] = &sent[..] else {
        panic!("{sent:#?}")
    };
    assert_eq!(ntfy.body["topic"], "lab");
    assert_eq!(ntfy.body["title"], "lab: work needs your review");
    assert_eq!(ntfy.headers["authorization"], "Bearer tk_made_up");
    let length = text(&telegram.body["text"]).encode_utf16().count();
    assert_eq!(telegram.path, "/bot1:made-up/sendMessage");
    assert_eq!(telegram.body["chat_id"], json!(-7));
    assert_eq!(
        telegram.body["entities"],
        json!([{"type": "pre", "offset": 0, "length": length}])
    );
    has(
        slack.body["blocks"][1].to_string(),
        "&lt;!channel&gt; @all *bold*",
    );
    assert_eq!(slack.body["blocks"][1]["text"]["type"], "plain_text");
    let signed = [
        hook.headers["x-agentlab-timestamp"].as_bytes(),
        b".",
        &hook.bytes,
    ]
    .concat();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"made-up-secret")
        .unwrap()
        .chain_update(signed)
        .finalize();
    assert_eq!(
        hook.headers["x-agentlab-signature"],
        format!("sha256={}", hex::encode(mac.into_bytes()))
    );
    let mail = smtp.log();
    let (head, body) = mail.split_once("\n\n").unwrap();
    has(head, "Subject: lab: work needs your review");
    lacks(head, "Bcc");
    has(body, "> Bcc: x@example.com");
    assert_eq!(mail.matches("MESSAGE FOLLOWS").count(), 1);
    has(lab.run(&["doctor", "--notify"]).stdout, "channel mail");
    has(smtp.log(), "Subject: lab: a test");
}

#[test]
#[ignore = "needs a Docker engine"]
fn everything_that_needs_a_person_is_told() {
    let hook = Model::start(|_| Reply::json(200, &json!({})));
    let agents =
        "agents: {script: {SCRIPTED}, thrifty: {SCRIPTED, budget: {runs: 1}}}\nretry: {times: 0}";
    let lab = Lab::with(&format!(
        "{agents}\nchannels: {{{}}}\nPRODUCTION",
        webhook(&hook)
    ))
    .with_secrets(&[("HOOK_SECRET", "made-up-secret")]);
    lab.script("asks", "agent: script", "agentlab ask 'Which?'");
    lab.script("breaks", "agent: script", "exit 3");
    lab.script("tells", "agent: thrifty\nmode: answer", "echo 42");
    lab.commit("plans/one.md", &plan("true"));
    lab.commit("plans/two.md", &plan("false"));
    lab.up_once();
    lab.approve(&["--trunk"]);
    lab.up_once();
    let mut notified = titles(&hook);
    notified.sort();
    let wanted = [
        "answered: tells is answered",
        "asking: asks has a question",
        "execution: plans/one.md succeeded on production",
        "execution: plans/two.md failed on production",
        "failed: breaks has failed",
        "held: main awaits your approval",
        "limit: thrifty has hit a limit",
    ];
    assert_eq!(notified, wanted);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_channel_that_is_down_blocks_nothing_and_is_told_after_a_restart() {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    let other = Model::start(|_| Reply::json(200, &json!({})));
    let hook = Model::start(move |_| {
        let status = if flag.load(Ordering::SeqCst) {
            200
        } else {
            503
        };
        Reply::json(status, &json!({}))
    });
    let channels = format!(
        "channels: {{{}, other: {{kind: ntfy, url: '{}/lab'}}}}",
        webhook(&hook),
        other.url
    );
    let lab = Lab::with(&format!("agents: {{script: {{SCRIPTED}}}}\n{channels}"))
        .with_secrets(&[("HOOK_SECRET", "made-up-secret")]);
    for id in ["first", "second"] {
        lab.script(id, "", "touch out");
    }
    has(lab.up_once(), "the channel hook: it answers 503");
    lab.expect("second", "review");
    let tries = hook.received();
    assert_eq!(other.received().len(), 2);

    is_up.store(true, Ordering::SeqCst);
    lab.up_once();
    assert_eq!(
        titles(&hook)[tries.len()..],
        [
            "review: first needs your review",
            "review: second needs your review"
        ]
    );
    assert_eq!(hook.received()[tries.len()].body["id"], tries[0].body["id"]);
    assert_eq!(other.received().len(), 2);
}

#[test]
#[ignore = "needs a Docker engine"]
fn from_telegram_a_listed_user_adds_asks_and_answers_and_nobody_approves() {
    let updates = Arc::new(Mutex::new(Vec::<Value>::new()));
    let shared = updates.clone();
    let telegram = Model::start(move |request| {
        let offset = request.body["offset"]
            .as_u64()
            .map_or(usize::MAX, |offset| offset as usize);
        let result: Vec<Value> = shared
            .lock()
            .unwrap()
            .iter()
            .skip(offset)
            .cloned()
            .collect();
        Reply::json(200, &json!({"ok": true, "result": result}))
    });
    let send = |user: u32, words: &str| {
        let mut updates = updates.lock().unwrap();
        let update = json!({
            "update_id": updates.len(),
            "message": {"chat": {"id": user}, "from": {"id": user}, "text": words},
        });
        updates.push(update);
    };
    let wait_for_reply = |words: &str| {
        wait_until(words, || {
            telegram
                .received()
                .iter()
                .any(|request| request.text().contains(words))
        })
    };
    let channel = format!(
        "channels: {{bot: {{kind: telegram, url: '{}', secret: BOT_TOKEN, chat: 7, users: 7}}}}",
        telegram.url
    );
    let lab = Lab::with(&format!("agents: {{script: {{SCRIPTED}}}}\n{channel}"))
        .with_secrets(&[("BOT_TOKEN", "1:made-up")]);
    let daemon = lab.up();
    send(8, "/task Intrude");
    let task = indoc! {"
        /task Paint
        #!script
        if grep -q '^Mat[t]' /tmp/briefing; then touch out
        elif grep -q '^Bl[u]e' /tmp/briefing; then agentlab ask 'Which finish?'
        else agentlab ask 'Which colour?'
        fi
        exit
    "};
    send(7, task);
    wait_for_reply("> Which colour?");
    send(7, "/answer pai Blue");
    wait_for_reply("To answer here: /answer paint#2 TEXT");
    send(7, "/answer paint Green");
    wait_for_reply(
        "more than one question, so nothing was committed; \
         it now asks question 2: \"Which finish?\"",
    );
    send(7, "/answer paint#1 Green");
    wait_for_reply("question 1 of paint is not open");
    send(7, "/answer paint#2 Matt");
    wait_for_reply("paint needs your review");
    assert!(!lab.read("tasks/paint.md").contains("Green"));
    send(7, "/answer paint Red");
    wait_for_reply("paint has no open question");
    send(7, "/status");
    wait_for_reply("review paint: ready");
    send(7, "/approve paint");
    wait_for_reply("Nothing can be approved by chat");
    has(daemon.log(), "user 8 is not in its `users`");

    // The stand-in still has every update, so a new daemon receives them all again.
    drop(daemon);
    let head = lab.head();
    let _daemon = lab.up();
    send(7, "/answer nothing Blue");
    wait_for_reply("`nothing`");
    assert_eq!(lab.head(), head);
    assert_eq!(lab.sh("ls tasks"), "README.md\npaint.md");
    lab.expect("paint", "review");
}
