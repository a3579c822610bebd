//! A branch's app, running in a box.

use indoc::indoc;
use serde_json::json;

use crate::support::browser::{Browser, DESKTOP};
use crate::support::client::Client;
use crate::support::lab::text;
use crate::support::servers::http;
use crate::support::{Lab, engine, has, rest_of_line, wait_until};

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
