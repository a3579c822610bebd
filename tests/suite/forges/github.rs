//! Pull requests on a stand-in for GitHub that is written from its documentation.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indoc::formatdoc;
use serde_json::{Value, json};

use super::wait_for_second_run;
use crate::support::lab::text;
use crate::support::model::{Model, Reply, Request};
use crate::support::{Lab, has, lacks, wait_until};

/// A stand-in for GitHub, whose list starts with 150 pull requests of somebody else's. It refuses
/// the first write with a secondary rate limit, and loses its reply to the first that it accepts.
#[derive(Default)]
struct GitHub {
    pulls: Vec<Value>,
    limited_at: Option<Instant>,
    /// Whether a request came before the rate limit had ended.
    was_limit_ignored: bool,
    /// How many requests it has answered with 304.
    not_modified_count: usize,
}

impl GitHub {
    fn answer(&mut self, request: &Request) -> Reply {
        let path = request
            .path
            .strip_prefix("/api/v3/repos/ops/control")
            .unwrap();
        if self
            .limited_at
            .is_some_and(|at| at.elapsed() < Duration::from_secs(3))
        {
            self.was_limit_ignored = true;
        }
        let (route, page) = match path.split_once("per_page=100&page=") {
            Some((route, page)) => (route, page.parse().unwrap()),
            None => (path, 1),
        };
        let listed = match (&*request.method, route) {
            ("POST", _) if self.limited_at.is_none() => {
                self.limited_at = Some(Instant::now());
                let words = json!({"message": "You have exceeded a secondary rate limit."});
                return Reply::json(403, &words).header("retry-after", 3);
            }
            ("POST", "/pulls") => {
                let head =
                    json!({"ref": request.body["head"], "repo": {"full_name": "ops/control"}});
                self.pulls.push(json!({
                    "number": 151,
                    "title": request.body["title"],
                    "head": head,
                    "base": {"ref": "main"},
                }));
                return Reply::chunks("application/json", [None]);
            }
            ("POST" | "PATCH", _) => return Reply::json(201, &json!({})),
            (_, "/pulls?state=open&") => (1..=150)
                .map(|number| json!({"number": number}))
                .chain(self.pulls.clone())
                .collect(),
            (_, "/pulls/151/reviews?") => vec![json!({
                "id": 7,
                "state": "CHANGES_REQUESTED",
                "body": "touch more",
                "user": {"login": "Ops"},
            })],
            // As on GitHub, only the pull request's own list of comments has their lines.
            (_, "/pulls/151/reviews/7/comments?") => vec![github_comment(7, "Say more.")],
            (_, "/pulls/151/comments?") => {
                let mut comment = github_comment(7, "Say more.");
                comment["original_line"] = json!(40);
                comment["line"] = json!(44);
                vec![github_comment(6, "An older remark."), comment]
            }
            (_, "/rules/branches/agent/script/TASK?") => {
                vec![json!({"type": "required_signatures"})]
            }
            _ => Vec::new(),
        };
        self.page_of(&listed, page, request)
    }

    /// One page of a list, with an ETag, and a link to the next page if there is one.
    fn page_of(&mut self, listed: &[Value], page: usize, request: &Request) -> Reply {
        let tag = format!("\"{}\"", listed.len());
        if request.headers.get("if-none-match") == Some(&tag) {
            self.not_modified_count += 1;
            return Reply::json(304, &Value::Null).header("connection", "close");
        }
        let items = listed.chunks(100).nth(page - 1).unwrap_or_default();
        let reply = Reply::json(200, &items.into()).header("etag", tag);
        if listed.len() > page * 100 {
            reply.header("link", "<https://example.com/elsewhere>; rel=\"next\"")
        } else {
            reply
        }
    }
}

fn github_comment(review_id: u64, body: &str) -> Value {
    json!({
        "pull_request_review_id": review_id,
        "user": {"login": "Ops"},
        "path": "out",
        "position": 1,
        "body": body,
    })
}

#[test]
#[ignore = "needs a Docker engine"]
fn githubs_pages_limits_and_lost_replies_make_one_pull_request_and_one_revision() {
    let state = Arc::new(Mutex::new(GitHub::default()));
    let shared = state.clone();
    let github = Model::start(move |request| shared.lock().unwrap().answer(request));
    let lab = Lab::with(&formatdoc! {"
        agents: {{script: {{SCRIPTED}}}}
        remote: {{poll: 500ms}}
        forge:
          kind: github
          url: '{url}'
          repo: ops/control
          secret: FORGE_TOKEN
          reviewers: ops
        ",
        url = github.url,
    });
    lab.script("work", "title: '@everyone fixes #1'", "date +%N >out; exit");
    lab.with_remote();
    has(lab.run(&["doctor"]).stdout, "FORGE_TOKEN is not set");
    let lab = lab.with_secrets(&[("FORGE_TOKEN", "made-up-token")]);
    has(
        lab.run(&["doctor"]).stdout,
        "a ruleset requires signed commits on agent/script/TASK, and",
    );
    let daemon = lab.up();
    wait_for_second_run(&lab, "work");
    let revised = lab.git(&["show", "origin/main:tasks/work.md"]);
    has(&revised, "On out, line 40: Say more.");
    lacks(&revised, "An older remark.");
    let status = format!("/statuses/{}", text(&lab.task("work")["head"]));
    wait_until("the new head has a status", || {
        github
            .received()
            .iter()
            .any(|request| request.path.ends_with(&status))
    });
    let seen = state.lock().unwrap().not_modified_count;
    wait_until("it has looked again", || {
        state.lock().unwrap().not_modified_count > seen + 3
    });

    let state = state.lock().unwrap();
    assert_eq!(state.pulls.len(), 1);
    assert!(!state.was_limit_ignored);
    assert_eq!(lab.history("work").len(), 2);
    assert_eq!(state.pulls[0]["title"], "＠everyone fixes ＃1");
    has(daemon.log(), "secondary rate limit");
    for request in github.received() {
        assert_eq!(request.headers["authorization"], "Bearer made-up-token");
        assert_eq!(request.headers["x-github-api-version"], "2022-11-28");
    }
}
