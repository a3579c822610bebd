//! Reads requests for changes from GitLab.
//!
//! Its API has no reviews. A request is a note that GitLab itself writes in the reviewer's name,
//! and the reviewer's comments are ordinary notes near it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{ChangeRequest, Comment};
use crate::base::http::DeliveryError;
use crate::integrations::forge::Api;
use crate::integrations::forge::api::string;

const REQUEST_NOTE: &str = "requested changes";
const APPROVAL_NOTE: &str = "approved this merge request";

/// What one person has written since they last approved.
#[derive(Default)]
struct Reviewer {
    requests: Vec<ChangeRequest>,
    /// The notes that no request has followed yet.
    notes: Vec<Value>,
}

/// A request holds its author's unresolved notes since their last request. One with none is left
/// out until it has some, since it would tell the agent nothing.
pub(super) async fn change_requests(
    api: &mut Api,
    number: u64,
) -> Result<Vec<ChangeRequest>, DeliveryError> {
    let path = format!("/merge_requests/{number}/notes?order_by=created_at&sort=asc");
    let mut reviewers = BTreeMap::<String, Reviewer>::new();
    for note in api.list(&path).await? {
        let login = string(&note["author"]["username"]).to_owned();
        let reviewer = reviewers.entry(login.clone()).or_default();
        if note["system"] != true {
            reviewer.notes.push(note);
        } else if note["body"] == APPROVAL_NOTE {
            *reviewer = Reviewer::default();
        } else if note["body"] == REQUEST_NOTE {
            reviewer.requests.push(ChangeRequest {
                id: note["id"].as_u64().unwrap_or_default(),
                login,
                commit: None,
                comments: Vec::new(),
            });
            reviewer.add_notes_to_last_request();
        }
    }

    let mut requests = Vec::new();
    for mut reviewer in reviewers.into_values() {
        // Comments may be written just after the request that they explain.
        reviewer.add_notes_to_last_request();
        requests.extend(reviewer.requests);
    }
    requests.retain(|request| !request.comments.is_empty());
    requests.sort_by_key(|request| request.id);
    Ok(requests)
}

impl Reviewer {
    fn add_notes_to_last_request(&mut self) {
        let Some(request) = self.requests.last_mut() else {
            return;
        };
        for note in self.notes.drain(..) {
            if note["resolved"] == true {
                continue;
            }
            let position = &note["position"];
            if let Ok(commit) = string(&position["head_sha"]).parse() {
                request.commit = Some(commit);
            }
            // A comment on a line that was removed has only the old number.
            let line = position["new_line"].as_u64();
            request.comments.push(Comment {
                path: position["new_path"].as_str().map(str::to_owned),
                line: line.or(position["old_line"].as_u64()),
                body: string(&note["body"]).into(),
            });
        }
    }
}
