//! Commits to trunk, once each, the requests that came through the console, a forge, a chat or an
//! alert.
//!
//! A request that trunk will not take stays in the inbox with its cause, and holds up no other.

use anyhow::Result;
use jiff::Timestamp;
use tracing::{info, warn};

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::requests::Relayed;
use crate::base::problem::one_line;
use crate::base::retry::RetryPolicy;
use crate::base::text;
use crate::integrations::channels::Message;
use crate::model::names::Sha;
use crate::store::{Database, OpenRequest};

const MAX_CAUSE_CHARS: usize = 600;

pub struct Inbox<'a> {
    pub control: &'a ControlRepo,
    pub database: &'a Database,
    pub board: &'a Board,
    pub now: Timestamp,
}

type Open = OpenRequest<Relayed>;

impl Inbox<'_> {
    /// The commit to push as trunk's head, if a request is waiting.
    ///
    /// If the remote is failing, each waiting request is told so.
    pub fn next_to_push(&self, remote_error: Option<&str>) -> Result<Option<Sha>> {
        let mut next = None;
        for open in self.database.open_requests()? {
            if next.is_none() {
                next = self.commit_for(&open)?;
            }
            if next.is_some()
                && let Some(cause) = remote_error
            {
                self.note_delay(&open, cause)?;
            }
        }
        Ok(next)
    }

    /// Moves trunk to the first request that it will take. Returns when to look again.
    ///
    /// Refused requests are not tried again before `retry_at`, unless a new one would overtake
    /// them.
    pub fn commit_here(&self, retry_at: &mut Timestamp) -> Result<Option<Timestamp>> {
        let requests: Vec<Open> = self.database.open_requests()?;
        if requests.is_empty() {
            return Ok(None);
        }
        if self.now < *retry_at && requests.iter().all(|open| open.delay.is_some()) {
            return Ok(Some(*retry_at));
        }
        let trunk = &self.board.trunk;
        for open in &requests {
            let Some(commit) = self.commit_for(open)? else {
                continue;
            };
            let repo = &self.control.repo;
            let Err(error) = repo.fast_forward(&trunk.name, Some(trunk.head), commit) else {
                *retry_at = self.now;
                return Ok(Some(self.now));
            };
            if repo.local_branch(&trunk.name) != Some(trunk.head) {
                // Somebody else has just committed, so the next pass makes the commit afresh.
                return Ok(Some(self.now));
            }
            self.note_delay(open, &format!("{error:#}"))?;
        }
        *retry_at = RetryPolicy::REFUSED_REQUEST.next_try(1, self.now);
        Ok(Some(*retry_at))
    }

    /// Returns `None` if it has closed the request, because that is on trunk or is refused.
    fn commit_for(&self, open: &Open) -> Result<Option<Sha>> {
        let repo = &self.control.repo;
        let trunk = &self.board.trunk;
        if let Some(commit) = open.attempt.and_then(|commit| repo.commit(commit).ok()) {
            if repo.contains(trunk.head, commit.id)? {
                self.close(open, Ok(commit.trailers("Task").concat()))?;
                return Ok(None);
            }
            // It may have arrived, with only the reply lost. Another commit could then double it.
            if commit.parents == [trunk.head] {
                return Ok(Some(commit.id));
            }
        }
        let relayed = &open.request;
        let edit = match relayed.edit(repo, self.board) {
            Ok(edit) => edit,
            Err(error) => {
                self.close(open, Err(one_line(&error)))?;
                return Ok(None);
            }
        };
        let commit = edit.commit_for(repo, trunk, &relayed.by)?;
        self.database.attempt_request(&open.key, commit)?;
        Ok(Some(commit))
    }

    fn close(&self, open: &Open, outcome: Result<String, String>) -> Result<()> {
        let by = &open.request.by;
        self.database.atomically(|| {
            match &outcome {
                Ok(id) => {
                    info!("for {by}: {id} is committed");
                    let reason = self.board.find(id).ok().map(|status| status.reason_text());
                    let title = format!("{id} is committed");
                    self.reply(open, &title, &reason.unwrap_or_default())?;
                }
                Err(cause) => {
                    warn!("for {by}: nothing was committed: {cause}");
                    self.reply(open, "nothing was committed", cause)?;
                }
            }
            self.database.close_request(&open.key, &outcome)
        })?;
        // The board shows what waits in the inbox, so it must be read again.
        self.control.state_dir.wake_daemon()
    }

    fn note_delay(&self, open: &Open, cause: &str) -> Result<()> {
        let cause = text::short(cause, MAX_CAUSE_CHARS);
        if open.delay.as_ref() == Some(&cause) {
            return Ok(());
        }
        let what = open.request.request.describe();
        warn!(
            "for {}: {what} is not committed yet: {cause}; it is tried again",
            open.request.by
        );
        self.database.atomically(|| {
            if open.delay.is_none() {
                let body = format!("The daemon keeps {what}: {cause}");
                self.reply(open, "not committed yet", &body)?;
            }
            self.database.note_delay(&open.key, &cause)
        })?;
        self.control.state_dir.wake_daemon()
    }

    fn reply(&self, open: &Open, title: &str, body: &str) -> Result<()> {
        let Some((channel, chat)) = &open.request.reply_to else {
            return Ok(());
        };
        let mut message = Message::new(&self.control.repo.name(), "reply", title, body)?;
        message.chat = Some(*chat);
        self.database.add_to_outbox(channel, &message, self.now)
    }
}
