//! What follows from a settled board for the world outside: the remote, the forge, channels and the site.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::Event;
use super::listeners::{Listeners, TelegramListener};
use super::post::NotificationSender;
use super::pulls::Pulls;
use super::relay::Inbox;
use super::sync::RemoteSync;
use crate::app::board::{Board, notices};
use crate::app::control_repo::ControlRepo;
use crate::app::submit::alerts;
use crate::store::secrets::Secrets;
use crate::web::{self, AppState};

pub struct Integrations {
    pub sync: RemoteSync,
    pub post: NotificationSender,
    pub pulls: Pulls,
    site: Arc<AppState>,
    secrets: Secrets,
    listeners: Listeners,
    /// When to try again the requests that the checkout has refused.
    relay_at: Timestamp,
}

impl Integrations {
    pub fn new(sync: RemoteSync, site: Arc<AppState>, secrets: Secrets) -> Self {
        Self {
            sync,
            site,
            secrets,
            post: NotificationSender::default(),
            pulls: Pulls::default(),
            listeners: Listeners::default(),
            relay_at: Timestamp::MIN,
        }
    }

    /// Returns when to look again. Unless `is_resident`, it starts nothing that only time or an outsider would end.
    pub fn tend(
        &mut self,
        control: &ControlRepo,
        board: &Arc<Board>,
        is_resident: bool,
        tasks: &mut JoinSet<Event>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let (database, repo) = (
            control
                .database
                .as_ref()
                .context("the daemon has no database")?,
            &control.repo,
        );
        crate::app::chat::recover_all(&control.home, database)?;
        self.site.show(control, board);
        let mut times = Vec::new();
        // In mid-exchange, trunk is about to be something else.
        if !self.sync.is_busy() {
            let inbox = Inbox {
                control,
                database,
                board,
                now,
            };
            let commit = if repo.upstream.is_some() {
                inbox.next_to_push(self.sync.trouble())?
            } else {
                times.extend(inbox.commit_here(&mut self.relay_at)?);
                None
            };
            let is_poll = self.sync.is_due(now);
            match self.sync.next(control, board, commit, is_resident, now)? {
                Some(exchange) => {
                    tasks.spawn(exchange);
                    if is_poll {
                        self.pulls.look_again();
                    }
                }
                None => {
                    if is_resident && repo.upstream.is_some() {
                        times.push(self.sync.poll_at());
                    }
                    match self.pulls.next(
                        (control, database),
                        board,
                        &self.secrets,
                        commit.is_none(),
                        now,
                    )? {
                        Ok(pass) => drop(tasks.spawn(pass)),
                        Err(time) => times.extend(time),
                    }
                }
            }
        }
        self.post
            .collect(control, database, board, &self.secrets, now)?;
        times.extend(self.post.send(
            (&control.home, database),
            board,
            &self.secrets,
            tasks,
            now,
        )?);

        let (approved, mut news) = (&board.trunk.approved, self.site.news.lock());
        if news
            .approved
            .replace(approved.clone())
            .is_none_or(|before| before.commit != approved.commit)
        {
            let templates = alerts::templates(repo, approved.tree, &approved.config)?.into_iter();
            news.templates = templates
                .map(|(name, read)| (name, read.err().map(|(path, fault)| fault.at(&path))))
                .collect();
        }
        let synced_at = repo.upstream.as_ref().map(|_| self.sync.synced_at);
        news.metrics = web::metrics::render(
            board,
            &control.spend.lock(),
            synced_at,
            &database.backlog()?,
            now,
        );
        (news.at, news.digest) = (Some(Instant::now()), notices::digest(board));
        if is_resident {
            self.listeners.follow(approved, || TelegramListener {
                repo: repo.name(),
                home: control.home.clone(),
                secrets: self.secrets.clone(),
                site: self.site.clone(),
            });
        }
        Ok(times.into_iter().min())
    }
}
