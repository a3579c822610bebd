//! A request acts only on what the person saw, and they are shown the true state. These tests use
//! HTTP and the terminal.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::client::{Client, Passkey};
use crate::support::lab::text;
use crate::support::security_key::SecurityKey;
use crate::support::servers::http;
use crate::support::{Lab, array, has, lacks, rest_of_line, wait_until};

const SIGNERS: &str = ".agentlab/allowed_signers";

/// A script that asks two questions in turn, and then commits its briefing.
const ASKS_TWICE: &str = indoc! {"
    case $(grep -c '^Question [0-9]' /tmp/briefing) in
      0) agentlab ask 'Which one?' ;;
      1) agentlab ask 'Drop the database?' ;;
      *) cp /tmp/briefing . ;;
    esac
    exit 0
"};

/// A task that asks twice, two proposals with similar titles, and two tasks of which one's id is a
/// prefix of the other's.
pub fn easily_confused_tasks() -> Lab {
    let lab = Lab::new();
    lab.script("asks", "", ASKS_TWICE);
    let proposes = indoc! {"
        touch out
        agentlab propose 'Upgrade Postgres'
        agentlab propose 'Upgrade Postgres in production'
    "};
    lab.script("proposes", "", proposes);
    lab.script("deploy", "not_before: 2999-01-01", "true");
    lab.script("deploy-docs", "not_before: 2999-01-01", "true");
    lab
}

#[track_caller]
fn wait_for_task(client: &Client, id: &str, field: &str, value: Value) -> Value {
    let path = format!("/api/v1/tasks/{id}");
    let task = || serde_json::from_str::<Value>(&client.send("GET", &path, "").body).unwrap();
    wait_until(&format!("the {field} of {id} is {value}"), || {
        task()[field] == value
    });
    task()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_reply_goes_to_the_question_that_was_read_and_an_id_to_what_had_it() {
    let lab = easily_confused_tasks();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");

    let first = wait_for_task(&client, "asks", "question_number", json!(1));
    let revision = json!({"text": "Neither.", "seen": first["seen"]});
    client.post("/tasks/asks/revise", revision).json();
    let second = wait_for_task(&client, "asks", "question_number", json!(2));
    let head = lab.head();
    for verb in ["answer", "revise"] {
        let late = client.post(
            &format!("/tasks/asks/{verb}"),
            json!({"text": "Yes.", "seen": first["seen"]}),
        );
        assert_eq!(late.status, 409);
        has(late.body, "Drop the database?");
    }
    let unnamed = client.post("/tasks/asks/answer", json!({"text": "Yes."}));
    assert_eq!(unnamed.status, 409);
    has(unnamed.body, "Drop the database?");
    let late_retry = client.post("/tasks/asks/retry", json!({"seen": first["seen"]}));
    assert_eq!(late_retry.status, 409);
    has(
        lab.run(&["answer", "asks", "--question", "1", "Yes."])
            .refused(),
        "Drop the database?",
    );
    assert_eq!(lab.head(), head);
    let answer = json!({"text": "Never.", "seen": second["seen"]});
    client.post("/tasks/asks/answer", answer).json();
    lab.wait_for("asks", "review");
    let briefing = lab.on_branch("asks", "briefing");
    has(&briefing, "Question 2:\n\n> Drop the database?");
    has(&briefing, "Neither.\n\nThis replies to question 1.");
    has(&briefing, "Never.\n\nThis replies to question 2.");

    wait_for_task(&client, "proposes", "state", json!("review"));
    let seen = client.get("/status")["proposals"][0]["seen"].take();
    client
        .post("/proposals/upgrade-postgres/decline", json!({"seen": seen}))
        .json();
    wait_for_task(&client, "upgrade-postgres", "state", json!("cancelled"));
    let head = lab.head();
    let declined = client.post("/proposals/upgrade-postgres/accept", json!({}));
    has(declined.body, "no open proposal");
    has(
        lab.run(&["decline", "upgrade-postgres"]).refused(),
        "no open proposal",
    );
    let namesake = client.post("/proposals/upgrade/accept", json!({"seen": seen}));
    assert_eq!(namesake.status, 409);
    assert_eq!(lab.head(), head);

    lab.sh("git rm -q tasks/deploy.md; git commit -qm Delete");
    wait_until("it is gone", || {
        client.send("GET", "/api/v1/tasks/deploy", "").status == 404
    });
    has(
        client.post("/tasks/deploy/cancel", json!({})).body,
        "It is gone",
    );
    has(lab.run(&["cancel", "deploy"]).refused(), "It is gone");
    assert_eq!(client.get("/tasks/deploy-d")["state"], "waiting");
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_uncommitted_edit_delays_only_its_own_request_and_a_cancelled_run_still_stops() {
    let lab = Lab::new();
    lab.script("slow", "", "echo waiting; sleep 999");
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    lab.wait_for_log("slow", "waiting");
    let edit = lab.read("tasks/slow.md") + "# An edit that is not committed.\n";
    lab.write("tasks/slow.md", &edit);

    let cancelled = client.post("/tasks/slow/cancel", json!({})).json();
    assert_eq!(cancelled["committed"], false);
    has(text(&cancelled["cause"]), "tasks/slow.md");
    has(
        client.page("/"),
        "Not committed yet: the cancellation of slow",
    );
    lab.wait_for("slow", "waiting");
    let add_task = |title: &str| {
        let task = json!({"title": title, "details": "#!script\ntouch out"});
        client.post("/tasks", task).json()
    };
    let other = add_task("Other");
    assert_eq!(other["committed"], true);
    lab.wait_for("other", "review");
    assert_eq!(lab.history("slow"), ["script request: cancelled"]);
    assert_eq!(lab.read("tasks/slow.md"), edit);

    lab.write("tasks/twice.md", "A file that git does not track.\n");
    for _ in 0..2 {
        let added = add_task("Twice");
        assert_eq!(added["committed"], false);
    }
    lab.sh("rm tasks/twice.md; git checkout -q tasks/slow.md");
    lab.wait_for("slow", "cancelled");
    lab.wait_for("twice", "review");
    assert_eq!(lab.sh("ls tasks"), "README.md\nother.md\nslow.md\ntwice.md");
    lacks(client.page("/"), "Not committed yet");
}

#[test]
#[ignore = "needs a Docker engine"]
fn with_the_remote_down_a_cancelled_run_stops_and_the_page_says_why_nothing_is_committed() {
    let lab = Lab::new();
    lab.script("slow", "", "echo waiting; sleep 999");
    let hub = lab.with_remote();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    wait_for_task(&client, "slow", "state", json!("running"));
    std::fs::rename(&hub, lab.beside("away.git")).unwrap();

    assert_eq!(
        client.post("/tasks/slow/cancel", json!({})).json()["committed"],
        false
    );
    wait_for_task(&client, "slow", "state", json!("waiting"));
    wait_until("the page gives the cause", || {
        client
            .page("/")
            .contains("slow. The daemon keeps trying. The remote cannot be reached")
    });
    std::fs::rename(lab.beside("away.git"), &hub).unwrap();
    wait_for_task(&client, "slow", "state", json!("cancelled"));
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_approval_shows_the_text_of_an_agents_task_and_both_sizes_of_a_picture() {
    let lab = Lab::new();
    let picture = |size: usize| {
        format!(
            "{{ printf '\\377'; head -c {} /dev/zero; }} >picture.png",
            size - 1
        )
    };
    lab.sh(&format!(
        "{}; git add picture.png; git commit -qm Picture",
        picture(50_000)
    ));
    lab.approve(&["--trunk"]);
    lab.script(
        "unwanted",
        "not_before: 2999-01-01",
        "echo 'Asked for by a person.'",
    );
    lab.script(
        "work",
        "",
        &formatdoc! {"
            echo 'Mine the coins.' >tasks/extra.md
            rm tasks/unwanted.md
            {picture}
            ",
            picture = picture(1200),
        },
    );
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    wait_for_task(&client, "work", "state", json!("review"));

    let in_terminal = lab.run(&["approve", "work", "--override"]).stdout;
    let in_api = client.get("/offer?task=work")["files"].to_string();
    let in_console = client.page("/review?task=work");
    for shown in [in_terminal, in_api, in_console] {
        has(&shown, "+Mine the coins.");
        has(&shown, "-echo 'Asked for by a person.'");
        has(&shown, "50000 bytes became 1200 bytes");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn production_shows_first_what_ran_last() {
    let lab = Lab::new();
    lab.plan("c", "test -e /srv/mended");
    lab.plan("d", "echo broken; false");
    lab.approve(&["--trunk"]);
    lab.up_once();
    std::fs::write(lab.production.join("mended"), "").unwrap();
    lab.approve(&["--trunk", "--rerun", "c"]);
    lab.up_once();
    assert_eq!(
        lab.executions(),
        [
            "plans/c.md failed",
            "plans/d.md failed",
            "plans/c.md succeeded"
        ]
    );

    let daemon = lab.up();
    let page = Client::new(&lab, &daemon, "viewer").page("/production");
    has(&page, "The latest output, of <code>plans/d.md");
    let first_row = page.split("<li class=\"row\">").nth(1).unwrap();
    has(first_row, "plans/d.md");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_removed_passkey_loses_its_sessions_and_is_listed_until_it_cannot_sign() {
    let lab = Lab::new();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let origin = format!("http://{}", client.host);
    let send = |method: &str, cookie: &str, path: &str, body: Value| {
        let headers = [
            ("host", &*client.host),
            ("origin", &origin),
            ("cookie", cookie),
        ];
        http(
            method,
            &format!("{}{path}", client.url),
            &headers,
            body.to_string(),
        )
    };
    let sign_in = || {
        let link = json!({"link": rest_of_line(&lab.run(&["console"]).ok(), "link=")});
        send("POST", "", "/session/link", link).cookie()
    };
    let phone = sign_in();
    let laptop = sign_in();
    let passkey = Passkey::at(&origin);
    let credential = passkey.registration("lost");
    send("POST", &phone, "/account/passkeys", credential).json();
    let signers = lab.read(SIGNERS);
    lab.commit(
        SIGNERS,
        &format!(
            "{signers}operator {}\n",
            passkey.public().to_openssh().unwrap()
        ),
    );
    lab.approve(&["--trunk"]);
    let head = lab.plan("one", "true");
    wait_until("the daemon has seen the plan", || {
        client.get("/offer")["parents"][0] == head
    });

    send(
        "POST",
        &laptop,
        "/account/passkeys/remove",
        json!({"id": "lost"}),
    )
    .json();
    assert_eq!(send("GET", &phone, "/api/v1/status", json!({})).status, 401);
    has(
        send("GET", &laptop, "/account", json!({})).body,
        "It can still sign",
    );
    let mut approval = json!({"offer": client.get("/offer")["offer"]});
    let challenge = client.post("/approvals/challenge", approval.clone()).json();
    approval["at"] = challenge["at"].clone();
    approval["assertion"] = passkey.assertion(&challenge["challenge"]);
    has(
        client.post("/approvals", approval).body,
        "that passkey has been removed",
    );
    assert_eq!(lab.head(), head);
    has(
        lab.run(&["access", "revoke", "operator"]).ok(),
        "can still sign",
    );
    has(
        lab.run(&["access", "list"]).ok(),
        "A removed passkey can still sign",
    );

    lab.commit(SIGNERS, &signers);
    lab.approve(&["--trunk"]);
    assert_eq!(lab.json(&["access", "list"])["removed_passkeys"], json!([]));
}

#[test]
fn a_program_is_not_told_how_to_sign() {
    let lab = Lab::offline();
    let head = lab.plan("one", "true");
    let refusal = lab.run(&["approve", "--trunk"]).refused();
    has(&refusal, "a person must read this");
    lacks(&refusal, "--yes");
    lacks(&refusal, &head[..7]);
    lacks(
        lab.run(&["approve", "--trunk", "--yes", "--head", "0000000"])
            .refused(),
        &head[..7],
    );
}

#[test]
fn doctor_warns_of_an_approving_key_that_any_program_could_use() {
    let warning = |lab: &Lab| {
        let report = lab.json(&["doctor"]);
        array(&report["checks"])
            .iter()
            .find(|check| check["name"] == "key protection")
            .cloned()
    };
    for kind in ["ed25519", "rsa -b 2048 -m PEM"] {
        let lab = Lab::empty();
        let (key, _) = lab.key("key", kind);
        lab.run(&["init", "--yes", "--key", &format!("{key}.pub")])
            .ok();
        let found = warning(&lab).unwrap();
        assert_eq!(found["status"], "warn");
        has(text(&found["detail"]), &format!("ssh-keygen -p -f {key}"));

        // With no key named, `doctor` finds none to sign with, and so asks for no passphrase.
        lab.sh(&formatdoc! {"
            git config --unset user.signingkey
            mkdir -p ~/.ssh
            mv {key} {key}.pub ~/.ssh
        "});
        assert!(warning(&lab).is_some());
        lab.sh("ssh-keygen -q -p -P '' -N 'a made-up passphrase' -f ~/.ssh/key");
        assert_eq!(warning(&lab), None);
    }

    let mut lab = Lab::empty();
    let socket = lab.beside("agent.sock");
    let public = lab.beside("key.pub");
    std::fs::write(&public, SecurityKey::Ed25519.plug_in(&socket)).unwrap();
    lab.env
        .insert("SSH_AUTH_SOCK".into(), socket.display().to_string());
    lab.run(&["init", "--yes", "--key", public.to_str().unwrap()])
        .ok();
    assert_eq!(warning(&lab), None);
}
