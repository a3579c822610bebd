//! GitLab's REST API for merge requests and their notes.

use serde_json::{Value, json};

use super::{Call, Pull, State, Status, Trouble, Verdict};
use crate::support::model::Reply;

const PROJECT_ID: u64 = 1;
const FORK_ID: u64 = 2;

pub(super) fn answer(state: &mut State, call: &Call<'_>) -> Reply {
    if !call.path.starts_with("/api/v4/") {
        return Reply::json(404, &json!({"error": "404 Not Found"}));
    }
    if call.token().is_none() {
        return error(401, json!("401 Unauthorized"));
    }
    if state.is_rate_limited(call) {
        return Reply::json(429, &json!("Retry later")).header("retry-after", 3600);
    }
    route(state, call).unwrap_or_else(|| error(404, json!("404 Not found")))
}

fn route(state: &mut State, call: &Call<'_>) -> Option<Reply> {
    let route = call.route("/api/v4/projects/acme%2Fback-end%2Fapi")?;
    let items: Vec<Value> = match (&*call.request.method, &route[..]) {
        ("GET", []) => {
            let permissions = json!({"project_access": null, "group_access": {"access_level": 30}});
            let project = json!({"id": PROJECT_ID, "archived": false, "permissions": permissions});
            return Some(Reply::json(200, &project));
        }
        ("POST", ["merge_requests"]) => return Some(create(state, call)),
        ("GET", ["merge_requests"]) => list(state, call),
        ("GET", ["merge_requests", number]) => {
            let (pull, number) = state.pull(number)?;
            return Some(Reply::json(200, &describe(pull, number)));
        }
        ("GET", ["merge_requests", number, "commits"]) => {
            let commits = state.pull(number)?.0.commits.iter().rev();
            commits.map(|id| json!({"id": id})).collect()
        }
        ("GET", ["merge_requests", number, "notes"]) => {
            let mut notes = notes(state.pull(number)?.0);
            if call.parameter("sort") != Some("asc") {
                notes.reverse();
            }
            notes
        }
        _ => return None,
    };
    let (reply, next) = call.page(&items, 20);
    let next = next.map(|page| page.to_string()).unwrap_or_default();
    Some(reply.header("x-next-page", next))
}

fn list(state: &State, call: &Call<'_>) -> Vec<Value> {
    let wanted_state = call.parameter("state").unwrap_or("all");
    let mut pulls = Vec::new();
    for (pull, number) in state.newest_first() {
        let described = describe(pull, number);
        let branch = call.parameter("source_branch");
        if (wanted_state == "all" || described["state"] == wanted_state)
            && branch.is_none_or(|branch| branch == pull.branch)
        {
            pulls.push(described);
        }
    }
    pulls
}

fn create(state: &mut State, call: &Call<'_>) -> Reply {
    let mut pull = Pull {
        branch: call.field("source_branch"),
        base: call.field("target_branch"),
        title: call.field("title"),
        body: call.field("description"),
        ..Pull::default()
    };
    if state.trouble == Some(Trouble::Refuses) {
        return error(422, json!({"base": ["The base is locked."]}));
    }
    if state.has_open_pull_from(&pull.branch) {
        let fault = "Another open merge request already exists for this source branch";
        return error(409, json!([fault]));
    }
    // This is one of the quick actions.
    if pull.body.lines().any(|line| line == "/close") {
        pull.status = Status::Closed;
    }
    state.create(pull, describe)
}

fn describe(pull: &Pull, number: usize) -> Value {
    let state = match pull.status {
        Status::Open => "opened",
        Status::Closed => "closed",
        Status::Merged => "merged",
    };
    json!({
        "id": 9000 + number,
        "iid": number,
        "web_url": format!("https://gitlab.example.com/acme/back-end/api/-/merge_requests/{number}"),
        "state": state,
        "source_branch": pull.branch,
        "target_branch": pull.base,
        "source_project_id": if pull.is_from_fork { FORK_ID } else { PROJECT_ID },
        "target_project_id": PROJECT_ID,
        "sha": pull.commits.last(),
    })
}

/// A review is its comments on lines, then its summary, then a system note of its verdict.
fn notes(pull: &Pull) -> Vec<Value> {
    let mut notes = Vec::new();
    for review in &pull.reviews {
        let note = |body: &str, is_system: bool| {
            let author = json!({"username": review.login});
            json!({"body": body, "author": author, "system": is_system})
        };
        if let Some(body) = review.line_comment {
            let mut on_line = note(body, false);
            on_line["type"] = json!("DiffNote");
            on_line["resolved"] = json!(false);
            on_line["position"] = json!({
                "head_sha": pull.commits.first(),
                "old_path": "code.txt",
                "new_path": "code.txt",
                "old_line": null,
                "new_line": 2,
            });
            notes.push(on_line);
        }
        notes.push(note(review.summary, false));
        match review.verdict {
            Verdict::Comment => {}
            Verdict::RequestChanges => notes.push(note("requested changes", true)),
            Verdict::Approve => notes.push(note("approved this merge request", true)),
        }
    }
    for (note, id) in notes.iter_mut().zip(1..) {
        note["id"] = json!(id);
    }
    notes
}

fn error(status: u16, message: Value) -> Reply {
    Reply::json(status, &json!({"message": message}))
}
