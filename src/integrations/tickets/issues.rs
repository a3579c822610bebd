//! The labelled issues on a project's forge.

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::{Value, json};

use super::issue_files::IssueFiles;
use crate::app::tickets::Incoming;
use crate::base::fail_points;
use crate::base::http::DeliveryError;
use crate::integrations::forge::words::without_quick_actions;
use crate::integrations::forge::{Api, Cache};
use crate::model::config::IssueTickets;
use crate::model::integrations::{Forge, ForgeKind};
use crate::model::names::Name;
use crate::model::ticket::Origin;
use crate::store::secrets::Secret;

pub struct Issues<'a> {
    project: &'a Name,
    forge: &'a Forge,
    token: Secret,
    api: Api,
}

/// An open issue with the label. Its files are not fetched until it is taken.
pub struct Issue {
    pub origin: Origin,
    pub is_author_listed: bool,
    json: Value,
}

/// What differs between the forges' APIs for issues.
struct Dialect {
    open_issues: &'static str,
    number: &'static str,
    author: &'static str,
    text: &'static str,
    url: &'static str,
    comments: &'static str,
}

impl Dialect {
    fn of(kind: ForgeKind) -> Self {
        let github = Self {
            open_issues: "/issues?state=open",
            number: "/number",
            author: "/user/login",
            text: "/body",
            url: "/html_url",
            comments: "comments",
        };
        match kind {
            ForgeKind::GitHub => github,
            ForgeKind::Forgejo | ForgeKind::Gitea => Self {
                open_issues: "/issues?state=open&type=issues",
                ..github
            },
            ForgeKind::GitLab => Self {
                open_issues: "/issues?state=opened",
                number: "/iid",
                author: "/author/username",
                text: "/description",
                url: "/web_url",
                comments: "notes",
            },
        }
    }
}

impl<'a> Issues<'a> {
    pub fn new(project: &'a Name, forge: &'a Forge, token: Secret, cache: Cache) -> Self {
        Self {
            api: Api::new(forge.clone(), token.clone(), cache),
            project,
            forge,
            token,
        }
    }

    pub fn into_cache(self) -> Cache {
        self.api.cache
    }

    /// Oldest first.
    pub async fn labelled(&mut self, settings: &IssueTickets) -> Result<Vec<Issue>, DeliveryError> {
        let dialect = Dialect::of(self.forge.kind);
        let label = settings.label.trim();
        let encoded = utf8_percent_encode(label, NON_ALPHANUMERIC);
        let path = format!("{}&labels={encoded}", dialect.open_issues);
        let mut listed = self.api.list(&path).await?;
        // GitHub lists pull requests too, and Gitea ignores a label that the repo does not have.
        listed.retain(|json| json["pull_request"].is_null() && has_label(json, label));
        let number_of = |json: &Value| json.pointer(dialect.number).and_then(Value::as_u64);
        listed.sort_by_key(number_of);
        // An issue that is opened meanwhile moves another to the next page as well.
        listed.dedup_by_key(|json| number_of(json));

        let mut issues = Vec::new();
        for json in listed {
            // Gitea names whoever migrated an issue as its user.
            let is_migrated = !text_at(&json, "/original_author").is_empty();
            issues.push(Issue {
                origin: self.origin_of(&json)?,
                is_author_listed: settings.lists(text_at(&json, dialect.author)) && !is_migrated,
                json,
            });
        }
        Ok(issues)
    }

    pub async fn fetch(&self, issue: Issue) -> Result<Incoming, DeliveryError> {
        let dialect = Dialect::of(self.forge.kind);
        let json = &issue.json;
        let mut incoming = Incoming {
            project: Some(self.project.clone()),
            author: text_at(json, dialect.author).into(),
            is_author_listed: issue.is_author_listed,
            title: text_at(json, "/title").into(),
            text: text_at(json, dialect.text).into(),
            url: Some(text_at(json, dialect.url).into()),
            ..Incoming::new(issue.origin)
        };
        let files = IssueFiles {
            forge: self.forge,
            token: &self.token,
        };
        files.attach_all(json, &mut incoming).await?;
        Ok(incoming)
    }

    /// Comments and closes. It looks first, so a crash or a lost reply makes no second comment.
    pub async fn answer(&mut self, ticket: &Origin, words: &str) -> Result<(), DeliveryError> {
        let Origin::Issue { number, .. } = ticket else {
            return Err(DeliveryError::new("it is no issue"));
        };
        let path = format!("/issues/{number}");
        let issue = self.api.get(&path).await?;
        if self.origin_of(&issue)? != *ticket {
            let cause = "the forge now has another issue under that number";
            return Err(DeliveryError::new(cause));
        }

        let is_gitlab = self.forge.kind == ForgeKind::GitLab;
        let comment = if is_gitlab {
            without_quick_actions(words)
        } else {
            words.into()
        };
        let comments_path = format!("{path}/{}", Dialect::of(self.forge.kind).comments);
        let comments = self.api.list(&comments_path).await?;
        let is_ours = |other: &Value| has_same_words(text_at(other, "/body"), &comment);
        if !comments.iter().any(is_ours) {
            let _fail_point = fail_points::around("ticket answer");
            let request = json!({"body": comment});
            self.api
                .write(Method::POST, &comments_path, request)
                .await?;
        }
        if issue["state"] == "closed" {
            return Ok(());
        }
        let _fail_point = fail_points::around("ticket close");
        if is_gitlab {
            let request = json!({"state_event": "close"});
            self.api.write(Method::PUT, &path, request).await?;
        } else {
            let request = json!({"state": "closed"});
            self.api.write(Method::PATCH, &path, request).await?;
        }
        Ok(())
    }

    fn origin_of(&self, issue: &Value) -> Result<Origin, DeliveryError> {
        let number = issue.pointer(Dialect::of(self.forge.kind).number);
        let Some(number) = number.and_then(Value::as_u64) else {
            return Err(DeliveryError::new("it gave an issue no number"));
        };
        let opened_at = text_at(issue, "/created_at").parse::<Timestamp>();
        Ok(Origin::Issue {
            project: self.project.clone(),
            number,
            opened_at: opened_at.map_or(0, Timestamp::as_second),
        })
    }
}

fn text_at<'a>(json: &'a Value, pointer: &str) -> &'a str {
    let value = json.pointer(pointer);
    value.and_then(Value::as_str).unwrap_or_default()
}

/// GitLab lists the names of labels, and the others list objects.
fn has_label(issue: &Value, wanted: &str) -> bool {
    let mut labels = issue["labels"].as_array().into_iter().flatten();
    labels.any(|label| {
        let name = label.as_str().unwrap_or_else(|| text_at(label, "/name"));
        name.to_lowercase() == wanted.to_lowercase()
    })
}

/// A forge may change the white space of a comment.
fn has_same_words(one: &str, other: &str) -> bool {
    one.split_whitespace().eq(other.split_whitespace())
}
