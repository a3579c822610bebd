//! A stand-in for GitHub or GitLab, in front of a bare repo. This file holds what the two share.

mod github;
mod gitlab;

use std::collections::HashMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use reqwest::Url;
use serde_json::Value;

use crate::support::Ran;
use crate::support::model::{Model, Reply, Request};

/// The tokens that it takes. Only the first is ever rate-limited.
pub const TOKENS: [&str; 2] = ["made-up-first-token", "made-up-second-token"];

pub struct StandIn {
    pub kind: Kind,
    pub server: Model,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    GitHub,
    GitLab,
}

#[derive(Default)]
pub struct State {
    bare_repo: String,
    /// A pull request's number is its place here, from 1.
    pub pulls: Vec<Pull>,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    Down,
    /// For an hour.
    RateLimited,
    /// It makes the next pull request, and drops the connection.
    LosesReply,
    /// It finds each new pull request invalid.
    Refuses,
}

#[derive(Clone, Default)]
pub struct Pull {
    pub branch: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub status: Status,
    pub is_from_fork: bool,
    /// As they were when it was last open.
    pub commits: Vec<String>,
    pub reviews: Vec<Review>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Open,
    Closed,
    Merged,
}

#[derive(Clone)]
pub struct Review {
    pub login: &'static str,
    pub verdict: Verdict,
    pub summary: &'static str,
    /// On line 2 of `code.txt`.
    pub line_comment: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Comment,
    RequestChanges,
    Approve,
}

/// A request, with its address taken apart.
struct Call<'a> {
    request: &'a Request,
    path: String,
    query: HashMap<String, String>,
}

impl StandIn {
    pub fn start(kind: Kind, bare_repo: &str) -> Self {
        let state = Arc::new(Mutex::new(State {
            bare_repo: bare_repo.into(),
            ..State::default()
        }));
        let shared = state.clone();
        let server = Model::start(move |request| shared.lock().unwrap().answer(kind, request));
        Self {
            kind,
            server,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The project's `forge`.
    pub fn config(&self) -> String {
        let keys = match self.kind {
            Kind::GitHub => "kind: github, repo: acme/api",
            Kind::GitLab => "kind: gitlab, repo: acme/back-end/api",
        };
        let url = &self.server.url;
        format!("forge: {{{keys}, url: '{url}', secret: TOKEN, reviewers: [client, lead]}}")
    }
}

impl State {
    fn answer(&mut self, kind: Kind, request: &Request) -> Reply {
        if self.trouble == Some(Trouble::Down) {
            return Reply::json(502, &Value::Null);
        }
        self.follow_branches();
        let url = Url::parse(&format!("http://localhost{}", request.path)).unwrap();
        let call = Call {
            request,
            path: url.path().into(),
            query: url.query_pairs().into_owned().collect(),
        };
        match kind {
            Kind::GitHub => github::answer(self, &call),
            Kind::GitLab => gitlab::answer(self, &call),
        }
    }

    /// An open pull request has the commits of its branch.
    fn follow_branches(&mut self) {
        for pull in &mut self.pulls {
            if pull.status == Status::Open && !pull.is_from_fork {
                let range = format!("{}..{}", pull.base, pull.branch);
                let mut git = Command::new("git");
                git.args(["-C", &self.bare_repo, "rev-list", "--reverse", &range, "--"]);
                let listed = Ran::of(&mut git, "").stdout;
                pull.commits = listed.lines().map(str::to_owned).collect();
            }
        }
    }

    fn is_rate_limited(&self, call: &Call<'_>) -> bool {
        self.trouble == Some(Trouble::RateLimited) && call.token() == Some(TOKENS[0])
    }

    fn has_open_pull_from(&self, branch: &str) -> bool {
        let mut own = self.pulls.iter().filter(|pull| !pull.is_from_fork);
        own.any(|pull| pull.branch == branch && pull.status == Status::Open)
    }

    /// Adds the pull request, and replies with what `describe` makes of it and its number.
    fn create(&mut self, pull: Pull, describe: fn(&Pull, usize) -> Value) -> Reply {
        let described = describe(&pull, self.pulls.len() + 1);
        self.pulls.push(pull);
        if self.trouble == Some(Trouble::LosesReply) {
            self.trouble = None;
            return Reply::chunks("application/json", [None]);
        }
        Reply::json(201, &described)
    }

    fn pull(&self, number: &str) -> Option<(&Pull, usize)> {
        let number: usize = number.parse().ok()?;
        Some((self.pulls.get(number.checked_sub(1)?)?, number))
    }

    fn newest_first(&self) -> impl Iterator<Item = (&Pull, usize)> {
        self.pulls.iter().zip(1..self.pulls.len() + 1).rev()
    }
}

impl Call<'_> {
    /// `None` if it has no token that the stand-in takes.
    fn token(&self) -> Option<&str> {
        let header = self.request.headers.get("authorization")?;
        header
            .strip_prefix("Bearer ")
            .filter(|token| TOKENS.contains(token))
    }

    /// The parts of the path after `prefix`.
    fn route(&self, prefix: &str) -> Option<Vec<&str>> {
        Some(self.path.strip_prefix(prefix)?.split('/').skip(1).collect())
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    fn field(&self, name: &str) -> String {
        self.request.body[name].as_str().unwrap_or_default().into()
    }

    /// The page that was asked for, and the number of the next if there is one.
    fn page(&self, items: &[Value], default_size: usize) -> (Reply, Option<usize>) {
        let number = |name| self.parameter(name).map(|value| value.parse().unwrap());
        let size: usize = number("per_page").unwrap_or(default_size).min(100);
        let page = number("page").unwrap_or(1);
        let on_page = items.chunks(size).nth(page - 1).unwrap_or_default();
        let next = (items.len() > page * size).then_some(page + 1);
        (Reply::json(200, &on_page.into()), next)
    }
}
