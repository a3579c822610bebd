//! A viewer who is limited to one client.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use super::viewer_of;
use crate::support::client::Client;
use crate::support::lab::text;
use crate::support::servers::http;
use crate::support::{Lab, array, has, lacks, rest_of_line, wait_until};

/// Every name and text of the other client has the first, and the operator's own have the second.
const MARKERS: [&str; 2] = ["globex", "okapi"];

/// A name that nothing has.
const NOBODY: &str = "nobody";

const CONFIG: &str = indoc! {"
    agents: {script: {SCRIPTED}}
    targets:
      acme-live: {client: acme, MOUNTS}
      globex-live: {client: globex, on_change: {paths: ['handoffs/**'], run: echo globex}}
      okapi-own: {}
    clients: {acme: {budget: {month: 50}}, globex: {budget: {month: 70}}}
"};

/// Changes the code, leaves an output file, and writes a plan for the client's target.
fn work_for(client: &str) -> String {
    formatdoc! {r#"
        echo {client} was here | tee -a code.txt >"$AGENTLAB_OUTPUT/result"
        echo working for {client}
        mkdir -p "$AGENTLAB_OUTPUT/agentlab"
        printf '%s\n' --- 'target: {client}-live' --- '```sh' 'echo deployed {client}' '```' \
            >"$AGENTLAB_OUTPUT/agentlab/plan.md"
    "#}
}

/// Each client has a task that is delivered, one in review and one that is cancelled. One approval
/// covers both clients, and one of acme's tasks waits for one of globex's.
fn two_clients() -> Lab {
    let lab = Lab::with(CONFIG);
    lab.commit("clients/okapi.md", "okapi: the operator's own notes\n");
    lab.project("acme-api", "acme", "reading: [clients/okapi.md],");
    lab.project("globex-api", "globex", "");
    for client in ["acme", "globex"] {
        let project = format!("project: {client}-api\nlabels: [{client}-label]");
        lab.script(&format!("{client}-fix"), &project, &work_for(client));
        let edit = format!("echo {client} again >more.txt");
        lab.script(&format!("{client}-open"), &project, &edit);
        let cancelled = format!("{project}\nstatus: cancelled");
        lab.script(&format!("{client}-old"), &cancelled, "true");
    }
    let waits = "project: acme-api\nafter: [globex-open]";
    lab.script("acme-later", waits, "true");
    lab.script("okapi-task", "status: draft", "true");
    lab.up_once();
    lab.sh("git merge -q --no-ff --no-edit agent/script/acme-fix");
    lab.approve(&["globex-fix"]);
    lab.up_once();
    lab.expect("acme-fix", "delivered");
    lab.commit("notes/globex.md", "globex: not yet approved\n");
    lab
}

/// The response to `GET /api/v1/events`, once its first event has been read.
fn open_events(client: &Client) -> (String, BufReader<TcpStream>) {
    let mut socket = TcpStream::connect(client.url.trim_start_matches("http://")).unwrap();
    let authorization = &client.authorization;
    let request = format!(
        "GET /api/v1/events HTTP/1.0\r\nhost: localhost\r\nauthorization: {authorization}\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).unwrap();
    let mut reader = BufReader::new(socket);
    let mut start = String::new();
    while !start.contains("event: change") {
        assert_ne!(reader.read_line(&mut start).unwrap(), 0, "{start}");
    }
    (start, reader)
}

/// Asks a route about a name, in its path and in each parameter that takes one. Returns the status
/// and the body of each response.
fn ask(client: &Client, method: &str, route: &str, name: &str) -> String {
    if route == "/api/v1/events" {
        return open_events(client).0.lines().last().unwrap().into();
    }
    let mut path = route.to_owned();
    for parameter in ["{id}", "{name}", "{agent}", "{session}", "{template}"] {
        path = path.replace(parameter, name);
    }
    let mut queries = vec![String::new()];
    match route {
        "/" | "/api/v1/status" => {
            for parameter in ["find", "client", "project", "label"] {
                queries.push(format!("?{parameter}={name}"));
            }
            queries.push("?section=finished".into());
        }
        "/review" | "/review/moved" | "/api/v1/offer" => queries.push(format!("?task={name}")),
        "/api/v1/tasks/{id}/output" => queries.push("?path=result".into()),
        _ => {}
    }
    let mut answers = String::new();
    for query in queries {
        // The whole board says how long ago things happened, and does not depend on the name.
        if !route.contains('{') && !query.contains(name) && name != "acme" {
            continue;
        }
        let response = client.send(method, &format!("{path}{query}"), "");
        answers += &format!("{} {}\n", response.status, response.body);
    }
    answers
}

/// Each row of the route table, as its method and its path.
fn routes(client: &Client) -> Vec<(String, String)> {
    let mut routes = Vec::new();
    for (path, methods) in client.get("/openapi.json")["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            routes.push((method.to_uppercase(), path.clone()));
        }
    }
    routes
}

fn execution_on(status: &Value, target: &str) -> String {
    let mut executions = array(&status["executions"]).iter();
    let found = executions.find(|execution| execution["target"] == target);
    text(&found.unwrap()["id"]).into()
}

fn ids(list: &Value) -> Vec<&str> {
    array(list).iter().map(|item| text(&item["id"])).collect()
}

#[test]
#[ignore = "needs a Docker engine"]
fn no_route_tells_a_viewer_of_one_client_anything_of_another() {
    let lab = two_clients();
    let daemon = lab.up();
    let operator = Client::new(&lab, &daemon, "operator");
    let viewer = viewer_of(&lab, &daemon, "acme");
    let whole = operator.get("/status");
    let own_execution = execution_on(&whole, "acme-live");
    let other_execution = execution_on(&whole, "globex-live");
    let other_commit = operator.get("/tasks/globex-fix")["delivery"]["result"].take();
    let mut secrets = MARKERS.to_vec();
    secrets.extend([&*other_execution, &text(&other_commit)[..10]]);

    let own_names = [
        "acme",
        "acme-fix",
        "acme-open",
        "acme-old",
        "acme-later",
        &own_execution,
    ];
    let other_names = [
        "globex",
        "globex-api",
        "globex-label",
        "globex-fix",
        "globex-fi",
        "globex-open",
        "globex-old",
        "okapi-task",
        &other_execution,
    ];
    let mut telling_the_operator = BTreeSet::new();
    for (method, route) in routes(&viewer) {
        for name in own_names {
            let answers = ask(&viewer, &method, &route, name).to_lowercase();
            for secret in &secrets {
                assert!(
                    !answers.contains(secret),
                    "{secret} in {route} of {name}:\n{answers}"
                );
            }
        }
        let about_nothing = ask(&viewer, &method, &route, NOBODY);
        for name in other_names {
            let answers = ask(&viewer, &method, &route, name).replace(name, NOBODY);
            assert_eq!(answers, about_nothing, "{method} {route} of {name}");
        }
        if method == "GET" && route != "/api/v1/chats/{session}/stream" {
            for name in ["acme", "globex-fix", &other_execution] {
                let answers = ask(&operator, &method, &route, name).replace(name, "");
                if answers.contains("globex") {
                    telling_the_operator.insert(route.clone());
                }
            }
        }
    }
    for route in [
        "/",
        "/overview",
        "/tasks/{id}",
        "/tasks/{id}/brief",
        "/review",
        "/production",
        "/production/{id}",
        "/audit",
        "/api/v1/status",
        "/api/v1/audit",
        "/api/v1/verify",
        "/api/v1/offer",
        "/api/v1/tasks/{id}",
        "/api/v1/tasks/{id}/review",
        "/api/v1/tasks/{id}/log",
        "/api/v1/tasks/{id}/stream",
        "/api/v1/tasks/{id}/output",
        "/api/v1/executions/{id}/log",
        "/api/v1/executions/{id}/stream",
    ] {
        assert!(telling_the_operator.contains(route), "{route}");
    }
    has(operator.page("/tasks/acme-later"), "globex-open");
    has(operator.page("/tasks/acme-fix/brief"), "okapi");
    has(
        operator.get("/tasks/acme-fix")["landing"].to_string(),
        "globex-live",
    );

    let blob_of = |content: &str| lab.sh(&format!("echo \"{content}\" | git hash-object --stdin"));
    for route in ["/diff/lines", "/diff/picture"] {
        for (project, content, status) in [
            ("&project=acme-api", "acme again", 200),
            ("&project=acme-api", "globex again", 404),
            ("&project=globex-api", "globex again", 404),
            ("", "okapi: the operator's own notes", 404),
        ] {
            let address = format!("{route}?path=a.png&blob={}{project}", blob_of(content));
            assert_eq!(viewer.send("GET", &address, "").status, status, "{address}");
        }
    }

    // The viewer does get all of their own.
    let status = viewer.get("/status");
    assert_eq!(
        ids(&status["tasks"]),
        ["acme-fix", "acme-later", "acme-old", "acme-open"]
    );
    assert_eq!(ids(&status["executions"]), [&own_execution]);
    assert_eq!(viewer.get("/tasks/acme-later")["state"], "waiting");
    has(
        viewer.page("/"),
        r#"Awaits us <span class="count">1</span>"#,
    );
    has(viewer.page("/"), r#"Finished <span class="count">1</span>"#);
    has(viewer.page("/overview"), "acme-live");
    has(viewer.page("/review?task=acme-open"), "+acme again");
    has(
        viewer.page("/api/v1/tasks/acme-fix/stream"),
        "working for acme",
    );
    has(
        viewer.page("/api/v1/tasks/acme-fix/output?path=result"),
        "acme was here",
    );
    has(
        viewer.page(&format!("/api/v1/executions/{own_execution}/log")),
        "deployed acme",
    );
    let execution_page = viewer.page(&format!("/production/{own_execution}"));
    has(&execution_page, "echo deployed acme");
    lacks(&execution_page, &lab.production.display().to_string());
    let review = viewer.get("/tasks/acme-fix/review");
    assert_eq!(review["files"][0]["path"], "code.txt");
    assert_eq!(review["control_files"], json!([]));
    let audit = viewer.get("/audit");
    let shared = array(&audit["approvals"]).last().unwrap();
    assert_eq!(shared["tasks"], json!(["acme-fix"]));
    assert_eq!(shared["lands"][0]["project"], "acme-api");

    lacks(viewer.page("/overview"), "$");
    lacks(viewer.page("/"), "$");
    lab.reconfigure("acme: {budget", "acme: {show_costs: true, budget");
    wait_until("it sees its budget", || {
        viewer.page("/overview").contains("of $50.00")
    });
    lacks(viewer.page("/overview"), "$70");

    // A project that changes hands shows its past to neither client.
    lab.reconfigure("client: acme, url", "client: globex, url");
    wait_until("acme has no tasks", || {
        viewer.get("/status")["tasks"] == json!([])
    });
    let successor = viewer_of(&lab, &daemon, "globex");
    assert_eq!(successor.send("GET", "/tasks/acme-fix", "").status, 404);
    assert_eq!(successor.send("GET", "/tasks/acme-old", "").status, 404);
    assert_eq!(successor.send("GET", "/tasks/globex-fix", "").status, 200);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_route_is_refused_to_a_viewer_of_one_client_unless_it_is_marked_for_them() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    let daemon = lab.up();
    let viewer = viewer_of(&lab, &daemon, "acme");
    let document = viewer.get("/openapi.json");
    let mut marked = Vec::new();
    for (method, route) in routes(&viewer) {
        let security = &document["paths"][&route][method.to_lowercase()]["security"];
        if security.to_string().contains("client viewer") {
            marked.push(route);
        } else if *security != json!([]) {
            let response = viewer.send(&method, &route.replace(['{', '}'], ""), "{}");
            assert_eq!(response.status, 403, "{method} {route}");
        }
    }
    marked.sort();
    // Whoever adds to this list must make sure that the test above covers the new route.
    let expected = [
        "/",
        "/account",
        "/account/passkeys",
        "/account/passkeys/check",
        "/account/passkeys/remove",
        "/account/password",
        "/api/v1/audit",
        "/api/v1/events",
        "/api/v1/executions/{id}/log",
        "/api/v1/executions/{id}/stream",
        "/api/v1/openapi.json",
        "/api/v1/status",
        "/api/v1/tasks/{id}",
        "/api/v1/tasks/{id}/log",
        "/api/v1/tasks/{id}/output",
        "/api/v1/tasks/{id}/review",
        "/api/v1/tasks/{id}/stream",
        "/audit",
        "/diff/lines",
        "/diff/picture",
        "/overview",
        "/production",
        "/production/{id}",
        "/review",
        "/session/end",
        "/tasks/{id}",
    ];
    assert_eq!(marked, expected);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_limit_holds_for_a_session_that_is_open_and_events_are_only_of_its_own_client() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    lab.project("web", "globex", "");
    let daemon = lab.up();
    let operator = Client::new(&lab, &daemon, "operator");
    let viewer = viewer_of(&lab, &daemon, "acme");
    let (_, mut events) = open_events(&viewer);
    for (id, project) in [("theirs", "web"), ("ours", "api"), ("theirs-too", "web")] {
        lab.script(id, &format!("project: {project}\nstatus: draft"), "true");
        wait_until("the task is on the board", || {
            operator.send("GET", &format!("/tasks/{id}"), "").status == 200
        });
    }
    lab.run(&["access", "revoke", "acme-viewer"]).ok();
    let reading = std::thread::spawn(move || {
        let mut rest = String::new();
        events.read_to_string(&mut rest).unwrap();
        rest
    });
    wait_until("the stream ends", || {
        lab.run(&["resume"]).ok();
        reading.is_finished()
    });
    assert_eq!(reading.join().unwrap().matches("event: change").count(), 1);

    let link = lab.run(&["console", "--user", "sam"]).ok();
    let link = json!({"link": rest_of_line(&link, "link=")}).to_string();
    let headers = [("host", "localhost"), ("origin", "http://localhost")];
    let cookie = http(
        "POST",
        &format!("{}/session/link", viewer.url),
        &headers,
        link,
    )
    .cookie();
    let status_of = |path: &str| {
        let headers = [("host", "localhost"), ("cookie", &*cookie)];
        http("GET", &format!("{}{path}", viewer.url), &headers, "").status
    };
    assert_eq!(status_of("/tasks/theirs"), 200);
    lab.run(&["console", "--user", "sam", "--client", "acme"])
        .ok();
    assert_eq!(status_of("/tasks/theirs"), 404);
    assert_eq!(status_of("/tasks/ours"), 200);
    has(
        lab.run(&["console", "--client", "acme"]).refused(),
        "--user",
    );
}

#[test]
fn a_limit_needs_a_known_client_and_a_viewer_and_stays_until_it_is_lifted() {
    let lab = Lab::offline();
    lab.project("api", "acme", "");
    let token = |flags: &[&str]| lab.run(&[&["access", "token", "portal"], flags].concat());
    let member = || lab.json(&["access", "list"])["members"][0].clone();

    has(token(&["--client", "acne"]).refused(), "did you mean acme?");
    has(
        token(&["--client", "acme", "--role", "operator"]).refused(),
        "only a viewer",
    );
    assert_eq!(member(), Value::Null);

    token(&["--client", "acme"]).ok();
    token(&[]).ok();
    has(token(&["--role", "operator"]).refused(), "--all-clients");
    assert_eq!(member()["client"], "acme");
    has(lab.run(&["access", "list"]).ok(), "viewer of acme");

    token(&["--all-clients"]).ok();
    assert_eq!(member()["client"], Value::Null);
    assert_eq!(member()["role"], "viewer");
}

#[test]
fn the_members_of_the_first_release_keep_their_roles_and_have_no_limit() {
    let lab = Lab::offline();
    lab.project("api", "acme", "");
    let archive = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/released/0.1.0/state.tar.gz"
    );
    lab.sh(&format!(
        "mkdir ../old; tar -xzf {archive} -C ../old --no-same-owner"
    ));
    let old = rusqlite::Connection::open(lab.beside("old/state.db")).unwrap();
    let query = "SELECT name, role FROM members ORDER BY name";
    let first_member = |row: &rusqlite::Row<'_>| Ok([row.get(0)?, row.get(1)?]);
    let [name, role]: [String; 2] = old.query_row(query, [], first_member).unwrap();
    // The old database is given this repo's root of trust, and is otherwise as it was stored.
    let state = lab.state().display().to_string();
    old.execute_batch(&formatdoc! {"
        ATTACH '{state}/state.db' AS new;
        REPLACE INTO main.pin SELECT * FROM new.pin;
    "})
        .unwrap();
    drop(old);
    lab.sh(&format!("rm {state}/state.db*; cp ../old/state.db {state}"));

    let member = lab.json(&["access", "list"])["members"][0].take();
    assert_eq!(member["name"], name);
    assert_eq!(member["role"], role);
    assert_eq!(member["client"], Value::Null);
    lab.run(&["access", "token", "portal", "--client", "acme"])
        .ok();
    has(lab.run(&["access", "list"]).ok(), "viewer of acme");
}
