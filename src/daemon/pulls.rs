//! Starts a pass over the forge after each poll or webhook, and whenever the board has something new to say there.

use anyhow::Result;
use jiff::Timestamp;

use super::Event;
use super::backoff::Backoff;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::http::DeliveryError;
use crate::integrations::forge::{self, Api, Cache, DesiredPullRequest, Pages, Pass};
use crate::store::Database;
use crate::store::secrets::Secrets;

#[derive(Default)]
pub struct Pulls {
    backoff: Backoff,
    pages: Pages,
    cache: Cache,
    /// Of the wishes of the last pass. `None` asks for another.
    stamps: Option<Vec<String>>,
}

impl Pulls {
    pub fn look_again(&mut self) {
        self.stamps = None;
    }

    /// The pass that is due, if one is; and otherwise when one will be.
    pub fn next(
        &mut self,
        (control, database): (&ControlRepo, &Database),
        board: &Board,
        secrets: &Secrets,
        is_current: bool,
        now: Timestamp,
    ) -> Result<Result<impl Future<Output = Event> + use<>, Option<Timestamp>>> {
        let config = &board.trunk.approved.config;
        let Some(forge) = config
            .forge
            .as_ref()
            .map(|forge| forge.value.clone())
            .filter(|_| control.repo.upstream.is_some())
        else {
            return Ok(Err(None));
        };
        if !self.backoff.may_try(now) {
            return Ok(Err(self.backoff.wakes_at()));
        }
        let pulls = forge::pulls(database, &forge)?;
        let with_pulls: Vec<&str> = pulls.keys().map(String::as_str).collect();
        let mask = secrets.mask(config);
        let wishes = self.pages.wishes(control, board, &mask, &with_pulls)?;
        let stamps = Some(wishes.iter().map(DesiredPullRequest::stamp).collect());
        if wishes.is_empty() || stamps == self.stamps && self.backoff.retry_at.is_none() {
            return Ok(Err(None));
        }
        (self.stamps, self.backoff.is_busy) = (stamps, true);
        let (token, cache) = (
            secrets.require(&forge.secret),
            std::mem::take(&mut self.cache),
        );
        let (home, trunk) = (control.home.clone(), board.trunk.name.clone());
        Ok(Ok(async move {
            let mut pass = match token {
                Ok(token) => Pass {
                    api: Api::new(forge, token, cache),
                    home,
                    trunk,
                    is_current,
                },
                Err(error) => return Event::Forge(cache, Err(error.into())),
            };
            let result = pass.make(&wishes).await;
            Event::Forge(pass.api.cache, result)
        }))
    }

    pub fn done(&mut self, cache: Cache, result: Result<(), DeliveryError>, now: Timestamp) {
        self.cache = cache;
        // A pull request that is refused every time must not slow the others down, so it waits for the next poll.
        let is_particular = result.as_ref().is_err_and(|setback| setback.is_particular);
        self.backoff.done("the forge", result, now);
        self.backoff.retry_at.take_if(|_| is_particular);
    }
}
