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
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::daemon_feed::{DaemonFeed, Published, TemplateErrors};
use crate::app::submit::alerts;
use crate::model::names::Sha;
use crate::store::secrets::Secrets;

pub struct Integrations {
    pub sync: RemoteSync,
    pub post: NotificationSender,
    pub pulls: Pulls,
    feed: Arc<DaemonFeed>,
    /// The alert templates, as of this approval.
    templates: Option<(Sha, Arc<TemplateErrors>)>,
    secrets: Secrets,
    listeners: Listeners,
    /// When to try again the requests that the checkout has refused.
    relay_at: Timestamp,
}

impl Integrations {
    pub fn new(sync: RemoteSync, feed: Arc<DaemonFeed>, secrets: Secrets) -> Self {
        Self {
            sync,
            feed,
            templates: None,
            secrets,
            post: NotificationSender::default(),
            pulls: Pulls::default(),
            listeners: Listeners::default(),
            relay_at: Timestamp::MIN,
        }
    }

    fn publish(&mut self, control: &ControlRepo, board: &Arc<Board>) -> Result<()> {
        let approved = &board.trunk.approved;
        let templates = match &self.templates {
            Some((approval, templates)) if *approval == approved.commit => templates.clone(),
            _ => {
                let mut errors = TemplateErrors::new();
                for (name, read) in
                    alerts::templates(&control.repo, approved.tree, &approved.config)?
                {
                    errors.insert(name, read.err().map(|(path, fault)| fault.at(&path)));
                }
                Arc::new(errors)
            }
        };
        self.templates = Some((approved.commit, templates.clone()));
        let has_remote = control.repo.upstream.is_some();
        self.feed.publish(Published {
            board: board.clone(),
            repo: control.shadow(),
            at: Instant::now(),
            synced_at: has_remote.then_some(self.sync.synced_at),
            templates,
        });
        Ok(())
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
        self.publish(control, board)?;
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

        let approved = &board.trunk.approved;
        if is_resident {
            self.listeners.follow(approved, || TelegramListener {
                repo: repo.name(),
                home: control.home.clone(),
                secrets: self.secrets.clone(),
                feed: self.feed.clone(),
            });
        }
        Ok(times.into_iter().min())
    }
}
