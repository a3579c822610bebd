//! The JSON API, as a program uses it.

use std::io::{Read, Write};
use std::net::TcpStream;

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::client::Client;
use crate::support::{Lab, has, wait_until};

/// A stream of events, of which only the status has been read.
struct OpenStream {
    status: u16,
    socket: TcpStream,
}

fn open_stream(client: &Client, path: &str) -> OpenStream {
    let mut socket = TcpStream::connect(client.url.trim_start_matches("http://")).unwrap();
    let request = formatdoc! {"
        GET /api/v1{path} HTTP/1.1\r
        host: localhost\r
        connection: close\r
        authorization: {authorization}\r
        \r
        ",
        authorization = client.authorization,
    };
    socket.write_all(request.as_bytes()).unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    socket.read_exact(&mut start).unwrap();
    let (_version, status) = str::from_utf8(&start).unwrap().split_once(' ').unwrap();
    OpenStream {
        status: status.parse().unwrap(),
        socket,
    }
}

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
fn what_does_not_exist_is_not_found_on_every_route() {
    let lab = Lab::new();
    lab.script("work-one", "status: draft", "true");
    lab.script("work-two", "status: draft", "true");
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    assert_eq!(client.get("/tasks/work-o")["id"], "work-one");

    let reads = [
        "/api/v1/tasks/unknown",
        "/api/v1/tasks/unknown/review",
        "/api/v1/tasks/unknown/brief",
        "/api/v1/tasks/unknown/log",
        "/api/v1/tasks/unknown/stream",
        "/api/v1/tasks/unknown/output?path=file",
        "/api/v1/offer?task=unknown",
        "/api/v1/executions/unknown/log",
        "/tasks/unknown",
        "/tasks/unknown/brief",
        "/review?task=unknown",
        "/production/unknown",
        "/unknown",
        // Two tasks have this prefix.
        "/api/v1/tasks/work",
        // A page takes no prefix.
        "/tasks/work-o",
        // This task has had no run.
        "/api/v1/tasks/work-one/log",
    ];
    for path in reads {
        assert_eq!(client.send("GET", path, "").status, 404, "{path}");
    }
    let writes = [
        ("/tasks/unknown/revise", json!({"text": "More"})),
        ("/tasks/unknown/answer", json!({"text": "Yes"})),
        ("/tasks/unknown/retry", json!({})),
        ("/tasks/unknown/cancel", json!({})),
        ("/proposals/unknown/accept", json!({})),
        ("/proposals/unknown/decline", json!({})),
    ];
    for (path, body) in writes {
        let response = client.post(path, body);
        assert_eq!(response.status, 404, "{path}");
        has(response.body, "`unknown`");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn streams_are_limited_and_a_closed_one_makes_room() {
    let lab = Lab::new();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    let mut streams = Vec::new();
    for _ in 0..256 {
        let stream = open_stream(&client, "/events");
        assert_eq!(stream.status, 200);
        streams.push(stream);
    }
    assert_eq!(open_stream(&client, "/events").status, 429);
    streams.pop();
    wait_until("there is room", || {
        open_stream(&client, "/events").status == 200
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_stream_ends_when_its_token_is_revoked() {
    let lab = Lab::new();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    let mut stream = open_stream(&client, "/events");
    assert_eq!(stream.status, 200);
    stream.socket.set_nonblocking(true).unwrap();

    lab.run(&["access", "revoke", "a-viewer"]).ok();
    wait_until("the stream ends", || {
        // The token is checked again when there is a change to send.
        lab.run(&["pause"]).ok();
        stream.socket.read_to_end(&mut Vec::new()).is_ok()
    });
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
    let unread = open_stream(&client, "/tasks/loud/stream");
    assert_eq!(unread.status, 200);
    lab.exec("script", "touch ~/go").ok();
    wait_until("it is in review", || {
        client.get("/status")["tasks"][0]["state"] == "review"
    });
    let tail = client.send("GET", "/api/v1/tasks/loud/stream", "").body;
    assert!(tail.len() < 300_000, "{}", tail.len());
    assert!(tail.contains("299 300"), "{}", tail.len());
    assert!(!tail.contains("waiting"), "{}", tail.len());
}
