//! Listens on each Telegram channel that has `users`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::warn;

use super::delivery_backoff::DeliveryBackoff;
use super::integrations::PassContext;
use crate::app::board::notices;
use crate::app::daemon_feed::DaemonFeed;
use crate::app::submit::requests::{Relayed, Request};
use crate::base::http::DeliveryError;
use crate::base::{clock, text};
use crate::integrations::channels::Message;
use crate::integrations::channels::telegram::{self, Command, IncomingMessage};
use crate::model::integrations::Channel;
use crate::model::names::Sha;
use crate::store::StateDir;
use crate::store::secrets::Secrets;

/// Keeps a server that answers at once from being asked without a break.
const PAUSE_BETWEEN_POLLS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct TelegramListeners {
    /// The approval whose config the listeners were started from.
    approval: Option<Sha>,
    /// Dropping the set ends them.
    running: JoinSet<()>,
}

struct TelegramListener {
    name: String,
    channel: Channel,
    repo_name: String,
    state_dir: StateDir,
    secrets: Secrets,
    feed: Arc<DaemonFeed>,
}

impl TelegramListeners {
    /// Starts the listeners afresh whenever another approval is in force.
    pub fn follow_config(&mut self, context: &PassContext<'_>, feed: &Arc<DaemonFeed>) {
        let approved = &context.board.trunk.approved;
        if self.approval == Some(approved.commit) {
            return;
        }
        self.approval = Some(approved.commit);
        self.running = JoinSet::new();
        for (name, channel) in &approved.config.channels {
            if channel.value.users.is_empty() {
                continue;
            }
            let listener = Arc::new(TelegramListener {
                name: name.to_string(),
                channel: channel.value.clone(),
                repo_name: context.control.repo.name(),
                state_dir: context.control.state_dir.clone(),
                secrets: context.secrets.clone(),
                feed: feed.clone(),
            });
            self.running.spawn(listener.listen());
        }
    }
}

impl TelegramListener {
    async fn listen(self: Arc<Self>) {
        let subject = format!("listening on {}", self.name);
        let mut next_update = None;
        let mut backoff = DeliveryBackoff::default();
        loop {
            let result = self.poll(&mut next_update).await;
            let now = clock::now();
            backoff.finish(&subject, result, now);
            let wait = match backoff.retry_at {
                Some(time) => now.duration_until(time).unsigned_abs(),
                None => PAUSE_BETWEEN_POLLS,
            };
            tokio::time::sleep(wait).await;
        }
    }

    /// Asking for `next_update` tells Telegram that the earlier ones have arrived, so it moves on
    /// only once an update is on disk.
    async fn poll(self: &Arc<Self>, next_update: &mut Option<i64>) -> Result<(), DeliveryError> {
        let Some(secret_name) = &self.channel.secret else {
            return Err(DeliveryError::new("the channel names no secret"));
        };
        let token = self.secrets.require(secret_name)?;
        for incoming in telegram::listen(&self.channel, token.expose(), *next_update).await? {
            let update = incoming.update;
            let listener = self.clone();
            let handled = spawn_blocking(move || listener.handle(&incoming)).await;
            handled.map_err(anyhow::Error::from)??;
            *next_update = Some(update + 1);
        }
        Ok(())
    }

    fn handle(&self, incoming: &IncomingMessage) -> Result<()> {
        match &incoming.command {
            Command::Ignored => return Ok(()),
            Command::Unauthorized => {
                let user = incoming.user;
                warn!(
                    "{}: user {user} is not in its `users`, and is ignored",
                    self.name
                );
            }
            Command::Status => {
                let latest = self.feed.latest();
                let digest = latest.map(|latest| notices::digest(&latest.board));
                self.reply(incoming, "status", &digest.unwrap_or_default())?;
            }
            Command::Help(help) => self.reply(incoming, "commands", help)?,
            Command::Relay(request) => self.put_in_inbox(incoming, request)?,
        }
        self.state_dir.wake_daemon()
    }

    fn put_in_inbox(&self, incoming: &IncomingMessage, request: &Request) -> Result<()> {
        // Update ids start again at random after a quiet week, so the key also has the request.
        let digest = text::digest([serde_json::to_string(request)?]);
        let key = format!(
            "telegram {} {} {}",
            self.name,
            incoming.update,
            &digest[..16]
        );
        let relayed = Relayed {
            request: request.clone(),
            by: format!("Telegram user {}", incoming.user),
            reply_to: Some((self.name.clone(), incoming.chat)),
            seen: None,
        };
        let database = self.state_dir.create_database()?;
        let waiting_key = database.receive_unless_waiting(&key, &relayed, clock::now())?;
        if waiting_key != key {
            let text = "The daemon has that request already, and commits it once.";
            self.reply(incoming, "not committed yet", text)?;
        }
        Ok(())
    }

    fn reply(&self, incoming: &IncomingMessage, title: &str, text: &str) -> Result<()> {
        let mut message = Message::new(&self.repo_name, "reply", title, text)?;
        message.chat = Some(incoming.chat);
        let database = self.state_dir.create_database()?;
        database.add_to_outbox(&self.name, &message, clock::now())
    }
}
