//! The JSON API, as a program uses it.

use std::io::Write;

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::client::Client;
use crate::support::{Lab, has, wait_until};

#[test]
#[ignore = "needs a Docker engine"]
fn the_api_does_what_the_commands_do_and_reports_the_same() {
    let lab = Lab::new();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let wait_for_state = |state: &str, runs: u32| {
        wait_until(state, || {
            let task = client.get("/tasks/work");
            task["state"] == state && task["runs"] == runs
        });
    };
    client.post("/pause", json!({})).json();
    let script = "#!script\necho hello; date +%N >out";
    let task = json!({"title": "Work", "details": script, "budget": 2, "labels": ["a"]});
    let added = client.post("/tasks", task).json();
    assert_eq!(added, json!({"id": "work", "committed": true}));
    has(
        lab.git(&["log", "-1", "--patch"]),
        "Requested-By: a-operator",
    );
    has(lab.read("tasks/work.md"), "labels: [\"a\"]\nbudget: 2\n");
    has(client.get("/tasks/work")["reason"].to_string(), "paused");
    client.post("/resume", json!({})).json();
    wait_for_state("review", 1);
    for (path, command) in [
        ("/status", "status"),
        ("/usage", "usage"),
        ("/audit", "audit"),
        ("/verify", "verify"),
        ("/tasks/wo", "show wo"),
        ("/tasks/wo/review", "review wo"),
        ("/tasks/wo/brief", "brief wo"),
    ] {
        assert_eq!(
            client.get(path),
            lab.json(&command.split(' ').collect::<Vec<_>>()),
            "{path}"
        );
    }
    has(
        client.send("GET", "/api/v1/tasks/work/log", "").body,
        r#""text":"hello""#,
    );
    has(
        client
            .send("GET", "/api/v1/tasks/work/stream?run=1", "")
            .body,
        "event: end",
    );

    let head = lab.head();
    let oversized = "x".repeat(2 << 20);
    let refusals = [
        ("/tasks", json!({"title": " "}), 422),
        ("/tasks", json!({"title": "A", "budjet": "2"}), 400),
        ("/tasks", json!({"title": "A", "budget": "1,5"}), 400),
        ("/tasks", json!({"title": "A", "details": oversized}), 413),
        ("/tasks/work/answer", json!({"text": "Yes"}), 422),
        ("/tasks/other/retry", json!({}), 404),
    ];
    for (path, body, status) in refusals {
        let response = client.post(path, body);
        assert_eq!(response.status, status, "{path}: {response:?}");
    }
    assert_eq!(client.send("POST", "/api/v1/tasks", "title=A").status, 400);
    assert_eq!(lab.head(), head);
    client.post("/tasks/work/retry", json!({})).json();
    wait_for_state("review", 2);
    client.post("/tasks/work/cancel", json!({})).json();
    wait_for_state("cancelled", 2);
}

#[test]
#[ignore = "needs a Docker engine"]
fn files_go_in_and_out_and_no_name_leaves_its_folder() {
    let lab = Lab::empty().on_engine();
    let intake = lab.beside("intake");
    std::fs::create_dir(&intake).unwrap();
    let agents = format!(
        "agents: {{script: {{SCRIPTED, mounts: {{intake: '{}'}}}}, other: {{SCRIPTED}}}}",
        intake.display()
    );
    let lab = lab.set_up(crate::support::engine::tools_image(), &agents);
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let put = |name: &str, body: &[u8]| {
        client
            .send("PUT", &format!("/api/v1/agents/{name}"), body)
            .status
    };
    assert_eq!(put("script/intake/d%C3%A9%20j.html", b"<b>one</b>"), 200);
    assert_eq!(put("script/intake/d%C3%A9%20j.html", b"two"), 409);
    let names = [
        "script/intake/..%2Fout",
        "script/intake/%2Ftmp%2Fout",
        "script/intake/..",
        "script/intake/.git",
        "script/intake/a%0Ab",
        "other/intake/a",
    ];
    for name in names {
        assert_eq!(put(name, b"x"), 422, "{name}");
    }
    let upload_too_much = formatdoc! {"
        url={url}/api/v1/agents/script/intake/large
        head -c 101M /dev/zero | curl -s -T - -H 'authorization: {authorization}' $url || true
        ",
        url = client.url,
        authorization = client.authorization,
    };
    has(lab.sh(&upload_too_much), "the file is over 100 MiB");
    assert_eq!(lab.sh("ls -A ../intake"), "dé j.html");

    lab.script("copy", "", "cp /mnt/intake/* $AGENTLAB_OUTPUT; touch out");
    wait_until("it has run", || {
        client.get("/status")["tasks"][0]["state"] == "review"
    });
    let get = |path: &str| {
        client.send(
            "GET",
            &format!("/api/v1/tasks/copy/output?run=1&path={path}"),
            "",
        )
    };
    let download = get("d%C3%A9+j.html");
    assert_eq!(download.body, "<b>one</b>", "{download:?}");
    assert!(
        download.head.contains("content-disposition: attachment;"),
        "{download:?}"
    );
    assert_eq!(get("../../../state.db").status, 400);
    assert_eq!(get("/etc/passwd").status, 404);
    assert_eq!(get("").status, 404);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_reader_that_never_reads_holds_up_no_run() {
    let lab = Lab::new();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    lab.script(
        "loud",
        "",
        indoc! {"
            echo waiting
            until [ -e /home/agent/go ]; do sleep 0.1; done
            yes $(seq 300) | head -n 30000
            touch out
        "},
    );
    wait_until("it runs", || {
        client.get("/status")["tasks"][0]["state"] == "running"
    });
    let address = client.url.trim_start_matches("http://");
    let mut socket = std::net::TcpStream::connect(address).unwrap();
    write!(
        socket,
        "GET /api/v1/tasks/loud/stream HTTP/1.1\r\nhost: localhost\r\nauthorization: {}\r\n\r\n",
        client.authorization
    )
    .unwrap();
    socket.peek(&mut [0]).unwrap();
    lab.exec("script", "touch ~/go").ok();
    wait_until("it is in review", || {
        client.get("/status")["tasks"][0]["state"] == "review"
    });
    let tail = client.send("GET", "/api/v1/tasks/loud/stream", "").body;
    assert!(tail.len() < 300_000, "{}", tail.len());
    assert!(tail.contains("299 300"), "{}", tail.len());
    assert!(!tail.contains("waiting"), "{}", tail.len());
}
