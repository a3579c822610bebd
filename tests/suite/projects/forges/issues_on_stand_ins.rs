//! Labelled issues on GitHub and on GitLab. Each stand-in has one issue and no pull requests.

use serde_json::{Value, json};

use crate::projects::tickets::WORK;
use crate::support::model::{Model, Reply, Request};
use crate::support::{Lab, has};

const TOKEN: &str = "made-up-forge-token";
const UPLOAD: &str = "66dbcd21ec5d24ed6ea225176098d52b";

/// Takes the issue through a signature, and returns the requests that changed anything.
fn deliver(forge: &Model, keys: &str) -> Vec<Request> {
    let lab = Lab::new().with_secrets(&[("TOKEN", TOKEN)]);
    let url = &forge.url;
    let tickets = "tickets: {label: agent, authors: [lead]}";
    let settings =
        format!("deliver: merge, {tickets}, forge: {{{keys}, url: '{url}', secret: TOKEN}},");
    lab.project("api", "acme", &settings);
    lab.up_once();
    has(lab.run(&["review", "api-issue-4"]).ok(), "+\"the trace\"");
    lab.approve(&["api-issue-4"]);
    lab.up_once();
    let mut writes = forge.received();
    writes.retain(|request| request.method != "GET");
    writes
}

fn route(request: &Request, prefix: &str) -> (String, String) {
    assert_eq!(request.headers["authorization"], format!("Bearer {TOKEN}"));
    let path = request.path.split('?').next().unwrap();
    (
        request.method.clone(),
        path.trim_start_matches(prefix).into(),
    )
}

fn is_first_page(request: &Request) -> bool {
    !request.path.contains("&page=") || request.path.contains("&page=1")
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_issue_on_github_is_taken_with_its_upload_and_a_pull_request_is_not() {
    const ASSET: &str = "/user-attachments/assets/0f8fad5b-d9cb-469f-a165-70867728950e";
    let forge = Model::start(|request| {
        let host = &request.headers["host"];
        let issue = json!({
            "number": 4, "state": "open", "title": "A cent out", "user": {"login": "lead"},
            "body": format!("![trace](http://{host}{ASSET})\n{WORK}"),
            "labels": [{"name": "agent"}], "created_at": "2026-01-01T00:00:00Z",
        });
        let mut pull = issue.clone();
        pull["number"] = json!(5);
        pull["pull_request"] = json!({"url": "http://localhost/pulls/5"});
        let (method, path) = route(request, "/api/v3/repos/acme/api");
        match (&*method, &*path) {
            ("GET", "/issues") if is_first_page(request) => Reply::json(200, &json!([pull, issue])),
            ("GET", "/issues" | "/issues/4/comments") => Reply::json(200, &json!([])),
            ("GET" | "PATCH", "/issues/4") => Reply::json(200, &issue),
            ("POST", "/issues/4/comments") => Reply::json(201, &json!({"id": 1})),
            ("GET", ASSET) => Reply::json(200, &json!("the trace")),
            _ => Reply::json(404, &json!({"message": "Not Found"})),
        }
    });
    let writes = deliver(&forge, "kind: github, repo: acme/api");
    let bodies: Vec<&Value> = writes.iter().map(|request| &request.body).collect();
    let comment = json!({"body": "A cent out\n\nIt rounds half up now."});
    assert_eq!(bodies, [&comment, &json!({"state": "closed"})]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_issue_on_gitlab_is_taken_with_its_upload_and_its_answer_runs_no_quick_action() {
    let forge = Model::start(|request| {
        let issue = json!({
            "id": 900, "iid": 4, "state": "opened", "title": "/move other/project",
            "author": {"username": "lead"}, "labels": ["agent"],
            "description": format!("[trace](/uploads/{UPLOAD}/trace.txt)\n{WORK}"),
            "created_at": "2026-01-01T00:00:00.000Z",
        });
        let (method, path) = route(request, "/api/v4/projects/acme%2Fapi");
        match (&*method, &*path) {
            ("GET", "/issues") if is_first_page(request) => Reply::json(200, &json!([issue])),
            ("GET", "/issues" | "/issues/4/notes") => Reply::json(200, &json!([])),
            ("GET" | "PUT", "/issues/4") => Reply::json(200, &issue),
            ("POST", "/issues/4/notes") => Reply::json(201, &json!({"id": 1})),
            ("GET", path) if path == format!("/uploads/{UPLOAD}/trace.txt") => {
                Reply::json(200, &json!("the trace"))
            }
            _ => Reply::json(404, &json!({"message": "404 Not found"})),
        }
    });
    let writes = deliver(&forge, "kind: gitlab, repo: acme/api");
    let bodies: Vec<&Value> = writes.iter().map(|request| &request.body).collect();
    let note = json!({"body": "\\/move other/project\n\nIt rounds half up now."});
    assert_eq!(bodies, [&note, &json!({"state_event": "close"})]);
}
