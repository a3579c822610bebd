//! Labelled issues on a real Gitea.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::crashes::{TICKET_EFFECTS, crash, points_around};
use super::{GiteaRepo, give_git_the_password};
use crate::projects::tickets::{WORK, proposals};
use crate::support::lab::text;
use crate::support::servers::{Gitea, http};
use crate::support::{Lab, array, has, lacks};

/// Adds the project `api`, whose issues by `visitor` become tasks. Returns it with its label's id.
fn add_project<'a>(gitea: &'a Gitea, lab: &'a Lab) -> (GiteaRepo<'a>, Value) {
    give_git_the_password(gitea, lab);
    let api = GiteaRepo::new(gitea, lab, "acme", "api");
    let tickets = "tickets: {label: agent, authors: [visitor]}";
    lab.add_project("api", &format!("{tickets}, {}", api.config()));
    let label = json!({"name": "agent", "color": "#00aabb"});
    let id = api.call("ops", "POST", "/labels", label).json()["id"].take();
    (api, id)
}

/// Returns its number.
fn open_issue(api: &GiteaRepo<'_>, user: &str, labels: &[&Value]) -> u64 {
    let issue = json!({"title": "A cent out", "body": WORK, "labels": labels});
    let opened = api.call(user, "POST", "/issues", issue).json();
    opened["number"].as_u64().unwrap()
}

fn upload(api: &GiteaRepo<'_>, number: u64, name: &str, content: &str) {
    let url = format!(
        "{}/api/v1/repos/{}/issues/{number}/assets",
        api.gitea.url, api.slug
    );
    let login = format!(
        "Basic {}",
        BASE64_STANDARD.encode("visitor:made-up-password")
    );
    let headers = [
        ("authorization", &*login),
        ("content-type", "multipart/form-data; boundary=part"),
    ];
    let disposition = format!(r#"form-data; name="attachment"; filename="{name}""#);
    let body =
        format!("--part\r\nContent-Disposition: {disposition}\r\n\r\n{content}\r\n--part--\r\n");
    http("POST", &url, &headers, body).json();
}

fn comments(api: &GiteaRepo<'_>, number: u64) -> Vec<Value> {
    array(&api.get(&format!("/issues/{number}/comments"))).to_vec()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_listed_authors_issue_is_a_task_anothers_is_a_proposal_and_delivery_answers_it() {
    let gitea = Gitea::start();
    let lab = Lab::new().with_secrets(&[("TOKEN", &gitea.bot_token)]);
    let (api, label) = add_project(&gitea, &lab);
    let listed = open_issue(&api, "visitor", &[&label]);
    upload(&api, listed, "trace.txt", "the trace");
    open_issue(&api, "ops", &[&label]);
    open_issue(&api, "visitor", &[]);
    lab.up_once();

    assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), 1);
    lab.expect("api-issue-1", "review");
    let proposed = proposals(&lab);
    assert_eq!(proposed.len(), 1);
    assert_eq!(proposed[0]["id"], "api-issue-2");
    has(lab.run(&["review", "api-issue-1"]).ok(), "+the trace");
    assert_eq!(comments(&api, listed).len(), 0);

    let preview = lab.type_in(&["approve", "api-issue-1"], "y\n").ok();
    has(preview, "as the answer to issue 1 of api");
    lab.up_once();
    let pull = api.only_pull_from("api-issue-1");
    let answers = comments(&api, listed);
    assert_eq!(answers.len(), 1);
    let words = format!(
        "A cent out\n\nIt rounds half up now.\n\n{}",
        text(&pull["html_url"])
    );
    assert_eq!(answers[0]["body"], words);
    assert_eq!(api.get("/issues/1")["state"], "closed");

    // Neither a declined issue nor one that is opened again is taken a second time.
    lab.run(&["decline", "api-issue-2"]).ok();
    api.call("visitor", "PATCH", "/issues/1", json!({"state": "open"}))
        .json();
    lab.up_once();
    assert_eq!(proposals(&lab).len(), 0);
    assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), 2);
    assert_eq!(api.get("/issues/1")["state"], "open");
    assert_eq!(comments(&api, 2).len(), 0);
    lacks(lab.everything_stored(), &gitea.bot_token);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_issue_is_one_task_and_gets_one_answer_wherever_the_daemon_is_killed() {
    let gitea = Gitea::start();
    let lab = Lab::new().with_secrets(&[("TOKEN", &gitea.bot_token)]);
    let (api, label) = add_project(&gitea, &lab);
    let [record, answer, close] = TICKET_EFFECTS;
    let taking = points_around(&[(record, 1), (record, 2)]);
    let answering = points_around(&[(record, 1), (answer, 1), (close, 1), (record, 2)]);

    for (position, point) in answering.iter().enumerate() {
        let number = open_issue(&api, "visitor", &[&label]);
        let id = format!("api-issue-{number}");
        if let Some(point) = taking.get(position) {
            crash(&lab, point);
        }
        lab.up_once();
        assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), position + 1);
        assert_eq!(proposals(&lab).len(), 0);

        lab.approve(&[&id]);
        crash(&lab, point);
        lab.up_once();
        assert_eq!(comments(&api, number).len(), 1, "{point}");
        assert_eq!(
            api.get(&format!("/issues/{number}"))["state"],
            "closed",
            "{point}"
        );
    }
}
