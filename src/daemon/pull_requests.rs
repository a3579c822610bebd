//! Starts a pass over the forge after each poll or webhook, and whenever the board has something
//! new to say there.

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::Event;
use super::delivery_backoff::DeliveryBackoff;
use super::integrations::PassContext;
use crate::base::http::DeliveryError;
use crate::integrations::forge::{self, Api, Cache, DesiredPullRequest, Pages, PullRequestSync};

#[derive(Default)]
pub struct PullRequests {
    backoff: DeliveryBackoff,
    pages: Pages,
    cache: Cache,
    /// The stamps of the pull requests as the last pass wanted them. `None` asks for another pass.
    last_stamps: Option<Vec<String>>,
}

pub struct ForgeResult {
    cache: Cache,
    result: Result<(), DeliveryError>,
}

impl PullRequests {
    /// Asks for a pass even if the board has nothing new, since the forge may have.
    pub fn request_pass(&mut self) {
        self.last_stamps = None;
    }

    /// Starts a pass if one is due. Returns when a pass that has failed is due again.
    ///
    /// `is_inbox_empty` says that the board takes account of every request that has been received.
    pub fn start_pass(
        &mut self,
        context: &PassContext<'_>,
        is_inbox_empty: bool,
        background: &mut JoinSet<Event>,
    ) -> Result<Option<Timestamp>> {
        let control = context.control;
        let board = context.board;
        let config = &board.trunk.approved.config;
        let Some(forge) = &config.forge else {
            return Ok(None);
        };
        if control.repo.upstream.is_none() {
            return Ok(None);
        }
        if !self.backoff.may_try(context.now) {
            return Ok(self.backoff.wakes_at());
        }

        let followed = forge::pulls(context.database, &forge.value)?;
        let followed_ids: Vec<&str> = followed.keys().map(String::as_str).collect();
        let mask = context.secrets.mask(config);
        let desired = self
            .pages
            .desired_pull_requests(control, board, &mask, &followed_ids)?;
        let stamps = Some(desired.iter().map(DesiredPullRequest::stamp).collect());
        let is_up_to_date = stamps == self.last_stamps && self.backoff.retry_at.is_none();
        if desired.is_empty() || is_up_to_date {
            return Ok(None);
        }
        self.last_stamps = stamps;

        let token = match context.secrets.require(&forge.value.secret) {
            Ok(token) => token,
            Err(error) => {
                self.note_result(Err(error.into()), context.now);
                return Ok(self.backoff.wakes_at());
            }
        };
        let cache = std::mem::take(&mut self.cache);
        let mut pass = PullRequestSync {
            api: Api::new(forge.value.clone(), token, cache),
            state_dir: control.state_dir.clone(),
            trunk: board.trunk.name.clone(),
            is_current: is_inbox_empty,
        };
        self.backoff.is_busy = true;
        background.spawn(async move {
            let result = pass.reconcile_all(&desired).await;
            let cache = pass.api.cache;
            Event::Forge(ForgeResult { cache, result })
        });
        Ok(None)
    }

    pub fn finish_pass(&mut self, finished: ForgeResult, now: Timestamp) {
        self.cache = finished.cache;
        self.note_result(finished.result, now);
    }

    fn note_result(&mut self, result: Result<(), DeliveryError>, now: Timestamp) {
        let is_one_refusal = result.as_ref().is_err_and(|error| error.is_particular);
        self.backoff.finish("the forge", result, now);
        // A pull request that is refused every time must not slow the others down, so it only waits
        // for the next poll.
        if is_one_refusal {
            self.backoff.retry_at = None;
        }
    }
}
