//! Turns a review that requests changes into a revision of the task.

mod github_and_gitea;
mod gitlab;

use super::Api;
use super::inbox::PullInbox;
use crate::app::submit::requests::Request;
use crate::base::http::DeliveryError;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::task::Task;
use crate::store::StateDir;

const MAX_REVIEW_CHARS: usize = 50_000;

/// Whose pull request it is. One task can have one in each repo, with the same number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PullOwner {
    ControlRepo,
    Project,
}

pub(super) struct ReviewRelay<'a> {
    pub api: &'a mut Api,
    pub state_dir: &'a StateDir,
    pub owner: PullOwner,
    pub number: u64,
}

/// A request for changes that has not been dismissed or withdrawn.
struct ChangeRequest {
    id: u64,
    login: String,
    /// The commit that the reviewer saw.
    commit: Option<Sha>,
    comments: Vec<Comment>,
}

struct Comment {
    path: Option<String>,
    line: Option<u64>,
    body: String,
}

impl ReviewRelay<'_> {
    /// Puts in the inbox each new request for changes from a reviewer whom the config names.
    pub async fn relay(self, task: &Task) -> Result<(), DeliveryError> {
        let number = self.number;
        let inbox = PullInbox::new(self.state_dir, &self.api.config, number);
        let requests = if self.api.is_gitlab() {
            gitlab::change_requests(self.api, number).await?
        } else {
            github_and_gitea::change_requests(self.api, number).await?
        };
        for mut request in requests {
            let event = format!("review {}", request.id);
            // A new machine has an empty inbox, so this citation in the task also marks a review
            // as relayed.
            let citation = match self.owner {
                PullOwner::ControlRepo => format!("in {event} of pull request {number}."),
                PullOwner::Project => format!("in {event} of the project's pull request {number}."),
            };
            if !self.api.config.is_reviewer(&request.login)
                || task.body.contains(&citation)
                || inbox.has_received(&event).await?
            {
                continue;
            }
            if !self.api.is_gitlab() {
                github_and_gitea::add_line_comments(self.api, number, &mut request).await?;
            }
            let revise = Request::Revise {
                id: task.id.to_string(),
                text: request.revision_text(self.owner, &citation),
                update: false,
            };
            inbox.receive(&event, revise, request.login).await?;
        }
        Ok(())
    }
}

impl ChangeRequest {
    fn revision_text(&self, owner: PullOwner, citation: &str) -> String {
        let paragraphs: Vec<String> = self.comments.iter().map(Comment::describe).collect();
        let whole = paragraphs.join("\n\n").replace("\r\n", "\n");
        let mut words = text::clipped(whole.trim(), MAX_REVIEW_CHARS);
        // A client's words must not pose as a section of the operator's task.
        if owner == PullOwner::Project {
            words = text::quoted(&words).trim_end().to_owned();
        }
        let mut revision = format!("{words}\n\nAsked for by {}, {citation}", self.login);
        // The line numbers are those of the commit that the reviewer saw.
        if let Some(commit) = self.commit {
            let commit = commit.short();
            revision += &format!(" It is about the work as it was at the commit {commit}.");
        }
        revision
    }
}

impl Comment {
    fn describe(&self) -> String {
        let body = &self.body;
        match (self.path.as_deref().map(text::line), self.line) {
            (Some(path), Some(line)) => format!("On {path}, line {line}: {body}"),
            (Some(path), None) => format!("On {path}: {body}"),
            (None, _) => body.clone(),
        }
    }
}
