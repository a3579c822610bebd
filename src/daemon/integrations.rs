//! What follows from a settled board for the world outside: the console, the remote, the forge and
//! the channels.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::Event;
use super::notifications::NotificationSender;
use super::pull_requests::PullRequests;
use super::relay::Inbox;
use super::remote_sync::RemoteSync;
use super::schedule::{Item, Schedule};
use super::telegram_listeners::TelegramListeners;
use crate::app::board::Board;
use crate::app::chat;
use crate::app::control_repo::ControlRepo;
use crate::app::daemon_feed::{DaemonFeed, Published, TemplateErrors};
use crate::app::submit::alerts;
use crate::model::names::Sha;
use crate::store::Database;
use crate::store::secrets::Secrets;

/// What each integration is given at the end of a pass.
pub struct PassContext<'a> {
    pub control: &'a ControlRepo,
    pub database: &'a Database,
    pub board: &'a Arc<Board>,
    pub secrets: &'a Secrets,
    /// Only a resident daemon polls the remote and listens on channels.
    pub is_resident: bool,
    pub now: Timestamp,
}

pub struct Integrations {
    pub remote: RemoteSync,
    pub notifications: NotificationSender,
    pub pull_requests: PullRequests,
    listeners: TelegramListeners,
    feed: Arc<DaemonFeed>,
    /// The errors in the alert templates, with the approval that they were read from.
    template_errors: Option<(Sha, Arc<TemplateErrors>)>,
    /// When to try again the requests that the checkout has refused.
    retry_requests_at: Timestamp,
}

impl Integrations {
    pub fn new(remote: RemoteSync, feed: Arc<DaemonFeed>) -> Self {
        Self {
            remote,
            notifications: NotificationSender::default(),
            pull_requests: PullRequests::default(),
            listeners: TelegramListeners::default(),
            feed,
            template_errors: None,
            retry_requests_at: Timestamp::MIN,
        }
    }

    pub fn reconcile(
        &mut self,
        context: &PassContext<'_>,
        schedule: &mut Schedule,
        background: &mut JoinSet<Event>,
    ) {
        let now = context.now;
        schedule.attempt(Item::Chats, now, || {
            chat::recover_all(&context.control.state_dir, context.database)
        });
        schedule.attempt(Item::Console, now, || self.publish(context));
        // During an exchange with the remote, trunk is about to change.
        if !self.remote.is_busy() {
            self.reconcile_repo(context, schedule, background);
        }
        schedule.attempt(Item::Notices, now, || {
            self.notifications.queue_new_notices(context)
        });
        schedule.reconcile(Item::Outbox, now, || {
            self.notifications.start_deliveries(context, background)
        });
        // Telegram gives each message to one listener, and a standby may be listening by now.
        if self.remote.lease.has_run_out(&context.control.repo) {
            self.listeners = TelegramListeners::default();
        } else if context.is_resident {
            self.listeners.follow_config(context, &self.feed);
        }
    }

    /// Commits the inbox's requests, then fetches and pushes, and only then updates the forge.
    fn reconcile_repo(
        &mut self,
        context: &PassContext<'_>,
        schedule: &mut Schedule,
        background: &mut JoinSet<Event>,
    ) {
        let now = context.now;
        let inbox = Inbox {
            control: context.control,
            database: context.database,
            board: context.board,
            now,
        };
        let mut request_commit = None;
        let has_read_inbox = schedule.reconcile(Item::Inbox, now, || {
            if context.control.repo.upstream.is_none() {
                return inbox.commit_here(&mut self.retry_requests_at);
            }
            request_commit = inbox.next_to_push(self.remote.error())?;
            Ok(None)
        });

        let is_poll = self.remote.is_poll_due(now);
        schedule.reconcile(Item::Remote, now, || {
            self.remote
                .start_exchange(context, request_commit, background)
        });
        if self.remote.is_busy() {
            if is_poll {
                self.pull_requests.request_pass();
            }
            return;
        }

        let is_inbox_empty = has_read_inbox && request_commit.is_none();
        schedule.reconcile(Item::Forge, now, || {
            self.pull_requests
                .start_pass(context, is_inbox_empty, background)
        });
    }

    fn publish(&mut self, context: &PassContext<'_>) -> Result<()> {
        let control = context.control;
        let templates = self.template_errors(context)?;
        let synced_at = match control.repo.upstream {
            Some(_) => Some(self.remote.synced_at),
            None => None,
        };
        self.feed.publish(Published {
            board: context.board.clone(),
            repo: control.snapshot(),
            at: Instant::now(),
            synced_at,
            templates,
        });
        Ok(())
    }

    fn template_errors(&mut self, context: &PassContext<'_>) -> Result<Arc<TemplateErrors>> {
        let approved = &context.board.trunk.approved;
        if let Some((approval, errors)) = &self.template_errors
            && *approval == approved.commit
        {
            return Ok(errors.clone());
        }
        let repo = &context.control.repo;
        let mut errors = TemplateErrors::new();
        for (name, template) in alerts::templates(repo, approved.tree, &approved.config)? {
            errors.insert(name, template.err().map(|(path, fault)| fault.at(&path)));
        }
        let errors = Arc::new(errors);
        self.template_errors = Some((approved.commit, errors.clone()));
        Ok(errors)
    }
}
