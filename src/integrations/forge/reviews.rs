//! Turns a review that requests changes into a revision of the task.

use serde_json::Value;

use super::PullRequestSync;
use crate::app::submit::requests::Request;
use crate::base::http::DeliveryError;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::task::Task;

const MAX_REVIEW_CHARS: usize = 50_000;

impl PullRequestSync {
    /// Puts in the inbox each new request for changes from a reviewer whom the config names.
    pub(super) async fn relay_reviews(
        &mut self,
        task: Option<&Task>,
        number: u64,
    ) -> Result<(), DeliveryError> {
        let reviews = self.api.list(&format!("/pulls/{number}/reviews")).await?;
        let Some(task) = task else {
            return Ok(());
        };
        for (position, review) in reviews.iter().enumerate() {
            let login = author(review);
            if !is_standing_request(review, &reviews[position + 1..])
                || !self.api.config.is_reviewer(login)
            {
                continue;
            }
            let id = review["id"].as_u64().unwrap_or_default();
            let key = self.inbox_key(number, &format!("review {id}"));
            // A new machine has an empty inbox, so this citation in the task also marks a review
            // as relayed.
            let citation = format!("in review {id} of pull request {number}.");
            if task.body.contains(&citation) || self.was_received(&key).await? {
                continue;
            }
            let comments = self.comments_of_review(number, id).await?;
            let request = Request::Revise {
                id: task.id.to_string(),
                text: self.revision_text(review, &comments, &citation),
                update: false,
            };
            self.relay(key, request, login.into()).await?;
        }
        Ok(())
    }

    async fn comments_of_review(
        &mut self,
        number: u64,
        review_id: u64,
    ) -> Result<Vec<Value>, DeliveryError> {
        if !self.api.is_github() {
            let path = format!("/pulls/{number}/reviews/{review_id}/comments");
            return self.api.list(&path).await;
        }
        // GitHub's list for one review gives places in the diff. Only this list gives lines.
        let mut comments = self.api.list(&format!("/pulls/{number}/comments")).await?;
        comments.retain(|comment| comment["pull_request_review_id"] == review_id);
        Ok(comments)
    }

    fn revision_text(&self, review: &Value, comments: &[Value], citation: &str) -> String {
        let login = author(review);
        let mut paragraphs = vec![string(&review["body"]).to_owned()];
        for comment in comments {
            // On Gitea a review can hold other people's replies.
            if author(comment) == login {
                paragraphs.push(self.describe_comment(comment));
            }
        }
        let whole = paragraphs.join("\n\n").replace("\r\n", "\n");
        let clipped = text::clipped(whole.trim(), MAX_REVIEW_CHARS);
        let mut revision = format!("{clipped}\n\nAsked for by {login}, {citation}");
        // The line numbers are those of the commit that the reviewer saw.
        if let Ok(commit) = string(&review["commit_id"]).parse::<Sha>() {
            let commit = commit.short();
            revision += &format!(" It is about the work as it was at the commit {commit}.");
        }
        revision
    }

    fn describe_comment(&self, comment: &Value) -> String {
        let line_keys = if self.api.is_github() {
            // `line` moves with later commits, and the revision names the one that was reviewed.
            ["original_line", "line"]
        } else {
            ["position", "original_position"]
        };
        let line = line_keys
            .iter()
            .filter_map(|key| comment[key].as_u64())
            .find(|line| *line > 0);
        let path = text::line(string(&comment["path"]));
        let body = string(&comment["body"]);
        match line {
            Some(line) => format!("On {path}, line {line}: {body}"),
            None => format!("On {path}: {body}"),
        }
    }
}

/// Whether a review requests changes, and nobody has dismissed it.
fn is_standing_request(review: &Value, later_reviews: &[Value]) -> bool {
    if !requests_changes(review) {
        return false;
    }
    // Gitea marks a request as dismissed as soon as its author makes another.
    review["dismissed"] != true
        || later_reviews
            .iter()
            .any(|later| requests_changes(later) && author(later) == author(review))
}

fn requests_changes(review: &Value) -> bool {
    matches!(
        string(&review["state"]),
        "CHANGES_REQUESTED" | "REQUEST_CHANGES"
    )
}

fn author(review_or_comment: &Value) -> &str {
    string(&review_or_comment["user"]["login"])
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
