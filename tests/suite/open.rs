//! A branch's app, running in a box.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::browser::{Browser, DESKTOP};
use crate::support::client::Client;
use crate::support::lab::text;
use crate::support::servers::http;
use crate::support::{Lab, engine, has, lacks, rest_of_line, wait_until};

const SERVER: &str = "python3 server.py";

/// A lab in which the task `site` writes a small web server.
fn with_site(lab: Lab) -> Lab {
    let script = indoc! {r#"
        cat >server.py <<'END'
        import os, socket
        server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
        while True:
            with server.accept()[0] as client:
                status = b"200 OK" if client.recv(65536).startswith(b"GET / ") else b"404 No"
                client.sendall(b"HTTP/1.0 " + status + b"\r\ncontent-type: text/html\r\n\r\nFrom the branch")
        END
    "#};
    lab.script("site", "", script);
    lab
}

#[test]
#[ignore = "needs a Docker engine"]
fn open_serves_the_branch_from_a_closed_container_and_removes_that() {
    let lab = with_site(Lab::new());
    lab.up_once();
    has(
        lab.run(&["open", "site"]).refused(),
        "nothing says how to start",
    );
    has(
        lab.run(&["open", "site", "--port", "80", "--", "true"])
            .refused(),
        "has ended",
    );

    let app = lab.start(&["open", "site", "--port", "8000", "--", SERVER]);
    app.wait_for_log("Ctrl-C");
    let address = rest_of_line(&app.log(), "will be at http://").to_owned();
    let host = address.trim_end_matches('/');
    let url = format!("http://127.0.0.1:{}/", host.rsplit(':').next().unwrap());
    wait_until("the app answers", || {
        http("GET", &url, &[("host", host)], "")
            .body
            .contains("From the branch")
    });
    let as_worker = [("host", host), ("service-worker", "script")];
    assert_eq!(http("GET", &url, &as_worker, "").status, 403);
    assert_eq!(http("GET", &url, &[("host", "localhost")], "").status, 404);

    let containers = || engine::docker(&["ps", "-aq", "--filter", &lab.label()]).ok();
    assert_eq!(containers().lines().count(), 2);
    for container in containers().lines() {
        assert_eq!(
            engine::inspect(container)["HostConfig"]["NetworkMode"],
            "none"
        );
    }
    app.interrupt();
    app.wait_for_any_exit();
    assert_eq!(containers().lines().count(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_app_from_the_review_has_none_of_the_consoles_rights() {
    let config = format!(
        "workspace: {{image: {}, app: {{run: '{SERVER}', port: 8000}}}}\nagents: {{script: {{SCRIPTED}}}}",
        engine::tools_image()
    );
    let lab = with_site(Lab::empty().on_engine().set_up("", &config));
    let daemon = lab.up();
    lab.wait_for("site", "review");
    let viewer = Client::new(&lab, &daemon, "viewer");
    assert_eq!(viewer.post("/tasks/site/open", json!({})).status, 403);

    let browser = Browser::start(DESKTOP);
    let console = browser.sign_in(&lab);
    browser.open(&format!("{console}/review?task=site"));
    browser.press("See it run");
    browser.wait_for("Open the app");
    let address = browser.run("return document.querySelector('output a').href");
    browser.open(text(&address));
    browser.wait_until("document.body.innerText == 'From the branch'");
    let own_origin = browser.run("return fetch('/api/v1/status').then(reply => reply.status)");
    assert_eq!(own_origin, 404);
    let from_console = browser.run(&format!(
        "return fetch('{console}/api/v1/pause', {{method: 'POST', credentials: 'include'}})
           .then(() => 'sent', () => 'blocked')"
    ));
    assert_eq!(from_console, "blocked");
}

/// Serves a page, and answers one short WebSocket message with its text reversed.
const WEBSOCKET_SERVER: &str = r#"
import binascii, hashlib, os, re, socket, threading
def serve(client):
    key = re.search(rb"(?i)sec-websocket-key: (\S+)", client.recv(65536))
    if not key:
        client.sendall(b"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\nReady")
        return client.close()
    proof = hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
    client.sendall(b"HTTP/1.1 101 Switching\r\nupgrade: websocket\r\nconnection: upgrade\r\n"
                   b"sec-websocket-accept: " + binascii.b2a_base64(proof).strip() + b"\r\n\r\n")
    frame = client.recv(65536)
    text = bytes(byte ^ frame[2 + place % 4] for place, byte in enumerate(frame[6:]))
    client.sendall(bytes([129, len(text)]) + text[::-1])
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"#;

#[test]
#[ignore = "needs a Docker engine"]
fn a_websocket_reaches_the_app() {
    let lab = Lab::new();
    lab.commit("server.py", WEBSOCKET_SERVER);
    lab.script("site", "", "touch out");
    lab.up_once();
    let app = lab.start(&["open", "site", "--port", "8000", "--", SERVER]);
    app.wait_for_log("Ctrl-C");
    let browser = Browser::start(DESKTOP);
    browser.open(rest_of_line(&app.log(), "will be at "));
    browser.wait_until("document.body.innerText == 'Ready'");
    browser.run(
        "const socket = new WebSocket(`ws://${location.host}/live`);
         socket.onopen = () => socket.send('reload');
         socket.onmessage = (message) => window.answer = message.data",
    );
    browser.wait_until("window.answer == 'daoler'");
}

#[test]
#[ignore = "needs a Docker engine"]
fn behind_a_proxy_an_app_is_served_under_the_domain_of_apps() {
    let config = formatdoc! {"
        workspace: {{image: {image}, app: {{run: '{SERVER}', port: 8000}}}}
        agents: {{script: {{SCRIPTED}}}}
        console: {{url: 'https://lab.example.com'}}
        ",
        image = engine::tools_image(),
    };
    let lab = with_site(Lab::empty().on_engine().set_up("", &config));
    let daemon = lab.up();
    lab.wait_for("site", "review");
    let token = lab
        .run(&["access", "token", "script", "--role", "operator"])
        .ok();
    let bearer = format!("Bearer {}", token.trim());
    let headers = [
        ("host", "lab.example.com"),
        ("authorization", &*bearer),
        ("content-type", "application/json"),
    ];
    let route = format!("{}/api/v1/tasks/site/open", daemon.url());
    has(http("POST", &route, &headers, "{}").body, "console.apps");

    lab.reconfigure("console: {", "console: {apps: 'https://apps.example.net', ");
    wait_until("the config is in force", || {
        http("POST", &route, &headers, "{}").status == 200
    });
    let opened = http("POST", &route, &headers, "{}").json();
    let host = text(&opened["address"]).trim_start_matches("https://");
    let host = host.trim_end_matches('/');
    assert!(host.ends_with(".apps.example.net"), "{host}");
    let front_page = format!("{}/", daemon.url());
    let page = |host: &str| http("GET", &front_page, &[("host", host)], "").body;
    wait_until("the app answers", || page(host).contains("From the branch"));
    lacks(page("guess.apps.example.net"), "From the branch");
}
