//! GitHub Enterprise Server's REST API for pull requests, their reviews and their review comments.

use serde_json::{Value, json};

use super::{Call, Pull, State, Status, Trouble, Verdict};
use crate::support::model::Reply;

const REPO_ID: u64 = 1;
const FORK_ID: u64 = 2;

pub(super) fn answer(state: &mut State, call: &Call<'_>) -> Reply {
    let reply = if !call.request.headers.contains_key("user-agent") {
        error(403, "Please make sure your request has a User-Agent header")
    } else if call.token().is_none() {
        error(401, "Bad credentials")
    } else if state.is_rate_limited(call) {
        error(403, "API rate limit exceeded for user ID 1.")
            .header("x-ratelimit-remaining", 0)
            .header(
                "x-ratelimit-reset",
                jiff::Timestamp::now().as_second() + 3600,
            )
    } else {
        route(state, call).unwrap_or_else(|| error(404, "Not Found"))
    };
    reply.header("x-github-request-id", "0000:0000")
}

fn route(state: &mut State, call: &Call<'_>) -> Option<Reply> {
    let route = call.route("/api/v3/repos/acme/api")?;
    let items: Vec<Value> = match (&*call.request.method, &route[..]) {
        ("GET", []) => {
            let repo = json!({"id": REPO_ID, "archived": false, "permissions": {"push": true}});
            return Some(Reply::json(200, &repo));
        }
        ("POST", ["pulls"]) => return Some(create(state, call)),
        ("GET", ["pulls"]) => list(state, call),
        ("GET", ["pulls", number]) => {
            let (pull, number) = state.pull(number)?;
            let mut described = describe(pull, number);
            described["merged"] = json!(pull.status == Status::Merged);
            return Some(Reply::json(200, &described));
        }
        ("GET", ["pulls", number, "commits"]) => {
            let commits = state.pull(number)?.0.commits.iter();
            commits.map(|id| json!({"sha": id})).collect()
        }
        ("GET", ["pulls", number, "reviews"]) => reviews(state.pull(number)?.0),
        ("GET", ["pulls", number, "comments"]) => review_comments(state.pull(number)?.0),
        _ => return None,
    };
    Some(match call.page(&items, 30) {
        (reply, Some(next)) => {
            let link = format!("<http://localhost{}?page={next}>; rel=\"next\"", call.path);
            reply.header("link", link)
        }
        (reply, None) => reply,
    })
}

fn list(state: &State, call: &Call<'_>) -> Vec<Value> {
    let wanted_state = call.parameter("state").unwrap_or("open");
    let mut pulls = Vec::new();
    for (pull, number) in state.newest_first() {
        let described = describe(pull, number);
        let head = call.parameter("head");
        if (wanted_state == "all" || described["state"] == wanted_state)
            && head.is_none_or(|head| described["head"]["label"] == head)
        {
            pulls.push(described);
        }
    }
    pulls
}

fn create(state: &mut State, call: &Call<'_>) -> Reply {
    let pull = Pull {
        branch: call.field("head"),
        base: call.field("base"),
        title: call.field("title"),
        body: call.field("body"),
        ..Pull::default()
    };
    let fault = if state.trouble == Some(Trouble::Refuses) {
        "The base is locked.".to_owned()
    } else if state.has_open_pull_from(&pull.branch) {
        format!("A pull request already exists for acme:{}.", pull.branch)
    } else {
        return state.create(pull, describe);
    };
    let errors = json!([{"resource": "PullRequest", "code": "custom", "message": fault}]);
    Reply::json(
        422,
        &json!({"message": "Validation Failed", "errors": errors}),
    )
}

/// As a list has it, which is without `merged`.
fn describe(pull: &Pull, number: usize) -> Value {
    let (owner, repo_id) = if pull.is_from_fork {
        ("stranger", FORK_ID)
    } else {
        ("acme", REPO_ID)
    };
    json!({
        "number": number,
        "html_url": format!("https://github.example.com/acme/api/pull/{number}"),
        "state": if pull.status == Status::Open { "open" } else { "closed" },
        "merged_at": (pull.status == Status::Merged).then_some("2026-01-01T00:00:00Z"),
        "head": {
            "label": format!("{owner}:{}", pull.branch),
            "ref": pull.branch,
            "sha": pull.commits.last(),
            "repo": {"id": repo_id},
        },
        "base": {"ref": pull.base, "repo": {"id": REPO_ID}},
    })
}

fn reviews(pull: &Pull) -> Vec<Value> {
    let mut reviews = Vec::new();
    for (review, id) in pull.reviews.iter().zip(1..) {
        let state = match review.verdict {
            Verdict::Comment => "COMMENTED",
            Verdict::RequestChanges => "CHANGES_REQUESTED",
            Verdict::Approve => "APPROVED",
        };
        reviews.push(json!({
            "id": id,
            "user": {"login": review.login},
            "body": review.summary,
            "state": state,
            "commit_id": pull.commits.first(),
        }));
    }
    reviews
}

fn review_comments(pull: &Pull) -> Vec<Value> {
    let mut comments = Vec::new();
    for (review, id) in pull.reviews.iter().zip(1..) {
        if let Some(body) = review.line_comment {
            comments.push(json!({
                "pull_request_review_id": id,
                "user": {"login": review.login},
                "body": body,
                "path": "code.txt",
                "position": 1,
                "line": 2,
                "original_line": 2,
            }));
        }
    }
    comments
}

fn error(status: u16, message: &str) -> Reply {
    Reply::json(status, &json!({"message": message}))
}
