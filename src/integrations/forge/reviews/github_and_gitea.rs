//! Reads requests for changes from GitHub, Gitea and Forgejo, where each is a review.

use serde_json::Value;

use super::{ChangeRequest, Comment};
use crate::base::http::DeliveryError;
use crate::integrations::forge::Api;
use crate::integrations::forge::api::string;

/// Each has only its summary, since its line comments cost a call of their own.
pub(super) async fn change_requests(
    api: &mut Api,
    number: u64,
) -> Result<Vec<ChangeRequest>, DeliveryError> {
    let reviews = api.list(&format!("/pulls/{number}/reviews")).await?;
    let mut requests = Vec::new();
    for (position, review) in reviews.iter().enumerate() {
        if !is_standing_request(review, &reviews[position + 1..]) {
            continue;
        }
        let summary = Comment {
            path: None,
            line: None,
            body: string(&review["body"]).into(),
        };
        requests.push(ChangeRequest {
            id: review["id"].as_u64().unwrap_or_default(),
            login: author(review).into(),
            commit: string(&review["commit_id"]).parse().ok(),
            comments: vec![summary],
        });
    }
    Ok(requests)
}

pub(super) async fn add_line_comments(
    api: &mut Api,
    number: u64,
    request: &mut ChangeRequest,
) -> Result<(), DeliveryError> {
    let line_keys = if api.is_github() {
        // `line` moves with later commits, and the revision names the one that was reviewed.
        ["original_line", "line"]
    } else {
        ["position", "original_position"]
    };
    for comment in comments_of_review(api, number, request.id).await? {
        // On Gitea a review can hold other people's replies.
        if author(&comment) != request.login {
            continue;
        }
        let mut lines = line_keys.iter().filter_map(|key| comment[key].as_u64());
        request.comments.push(Comment {
            path: Some(string(&comment["path"]).into()),
            line: lines.find(|line| *line > 0),
            body: string(&comment["body"]).into(),
        });
    }
    Ok(())
}

async fn comments_of_review(
    api: &mut Api,
    number: u64,
    review_id: u64,
) -> Result<Vec<Value>, DeliveryError> {
    if !api.is_github() {
        let path = format!("/pulls/{number}/reviews/{review_id}/comments");
        return api.list(&path).await;
    }
    // GitHub's list for one review gives places in the diff. Only this list gives lines.
    let mut comments = api.list(&format!("/pulls/{number}/comments")).await?;
    comments.retain(|comment| comment["pull_request_review_id"] == review_id);
    Ok(comments)
}

/// Whether a review requests changes, nobody has dismissed it, and its author has not approved since.
fn is_standing_request(review: &Value, later_reviews: &[Value]) -> bool {
    let is_by_same_author = |later: &&Value| author(later) == author(review);
    let later_reviews: Vec<&Value> = later_reviews.iter().filter(is_by_same_author).collect();
    let is_withdrawn = later_reviews
        .iter()
        .any(|later| later["state"] == "APPROVED");
    if !requests_changes(review) || is_withdrawn {
        return false;
    }
    // Gitea marks a request as dismissed as soon as its author makes another.
    review["dismissed"] != true || later_reviews.into_iter().any(requests_changes)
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
